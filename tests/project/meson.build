test('every test is listed', find_program('listed'), kwargs: scripted, suite: 'unit')

headers = find_program('headers')
listing = {'check': true, 'env': scripted['env']}

foreach layer : run_command(headers, 'layers', kwargs: listing).stdout().split()
  test('includes of ' + layer, headers, args: ['includes_point_down', layer], kwargs: scripted, suite: 'headers')
endforeach
test('only simd names xsimd', headers, args: ['only_in', 'simd', '<xsimd/|\\bxsimd::'], kwargs: scripted, suite: 'headers')
test('only array names xtensor', headers, args: ['only_in', 'array', '<xtensor/|\\bxt::'], kwargs: scripted, suite: 'headers')

mpi_flags = run_command('pkg-config', '--cflags', 'mpi-c', check: false).stdout().replace('-I', '-isystem').split()
test('two translation units link', headers, args: ['links_twice', mpi_flags], kwargs: scripted, priority: 1, suite: 'headers')

# clang reads a precompiled header in a fraction of g++'s time. The other tests give g++'s warnings.
parse = [compilers['clang++'], mpi_flags, warnings]

# Most of the time goes on a few headers. One that includes such a base starts from a precompiled copy of it,
# which shows it nothing that it would not see anyway. A later base replaces an earlier one.
base_of = {}
foreach base : [
  'support/fail',
  'formula/node',
  'array/shape',
  'formula/scores',
  'storage/file',
  'program/program',
  'simd/target',
  'simd/native',
  'array/xtensor',
  'storage/utf8',
  'array/array',
  'kernel/pass',
  'call/call',
  'estimator/variables',
  'cpu/kernels',
  'estimator/run/replicas',
  'estimator/hooks/hook',
  'estimator/metrics/metric',
  'estimator/run/step',
]
  name = base.underscorify()
  header = f'xloss/@base@.hpp'
  copy = custom_target(
    input: configure_file(output: name + '.hpp', command: ['echo', f'#include <@header@>'], capture: true),
    output: name + '.gch',
    depfile: name + '.d',
    command: [parse, precompile],
  )
  foreach includer : run_command(headers, 'includers', header, kwargs: listing).stdout().split() + header
    base_of += {includer: copy}
  endforeach
endforeach

foreach header : run_command(headers, 'headers', kwargs: listing).stdout().split()
  test(
    header + ' alone',
    env,
    args: [parse, header in base_of ? ['-include-pch', base_of[header].full_path()] : [], '-include', header, '-fsyntax-only', '-xc++', '/dev/null'],
    depends: base_of.get(header, nothing),
    priority: -1,
    suite: ['headers', 'toolchain'],
    timeout: 600,
  )
endforeach

snippets = find_program('snippets')
# Given an opening fence, this lists each block as PAGE:LINE.
find_blocks = ['sh', '-c', 'cd "$0" && grep -rn --include=*.md "^ *$1$" README.md docs | cut -d: -f1,2', meson.project_source_root()]
blocks = run_command(find_blocks, '```cpp', check: true).stdout().split()
foreach compiler, command : compilers
  settings = scripted + {
    'depends': [precompiled[compiler]['xloss'], precompiled[compiler]['estimator']],
    'env': scripted['env'] + {'XLOSS_PRECOMPILED': fs.parent(precompiled[compiler]['xloss'].full_path()) / compiler},
    'suite': ['docs'] + extra_suites[compiler],
  }
  foreach block : blocks
    test(block.replace(':', ' line ') + f' (@compiler@)', snippets, args: ['runs', block.split(':'), command], kwargs: settings)
  endforeach
  if compiler == 'g++'  # whose wording it shows
    test('the compile error in README.md', snippets, args: ['gives_the_error', blocks[0].split(':'), command], kwargs: settings)
  endif
endforeach
