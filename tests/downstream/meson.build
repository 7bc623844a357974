route = find_program('run')
test('one_command', route, args: 'one_command', kwargs: scripted, priority: 1, suite: 'downstream')
foreach name : ['meson_wrap', 'fetch_content', 'find_package', 'pkg_config', 'version_requests']
  test(name, route, args: name, kwargs: scripted, priority: 1, suite: ['downstream', 'toolchain'])
endforeach

hidden = {'dependencies': xloss_dep, 'gnu_symbol_visibility': 'inlineshidden', 'override_options': unoptimised}
library = shared_library('hidden', 'hidden_library.cpp', kwargs: hidden)
test(
  'a shared library with hidden symbols',
  executable('hidden_program', 'hidden_library.cpp', cpp_args: '-DPROGRAM', link_with: library, kwargs: hidden),
  suite: 'downstream',
  timeout: 60,
)
