# The misuse cases and the snippets are compiled by these commands, whatever the build's own compiler.
# `env` puts off looking for them until a test needs them. clang 14 has no -march=native on Arm.
language = ['-std=c++20', '-pthread', '-I' + meson.project_source_root() / 'include']
compilers = {
  'g++': ['env', 'g++', language, '-march=native', quick],
  'clang++': [
    'env',
    'clang++',
    language,
    host_machine.cpu_family() == 'x86_64' ? '-march=native' : '-march=armv8-a',
    '-fpch-instantiate-templates',
  ],
}
# clang starts from a precompiled header in a fraction of g++'s time, so it is the one that checks every change.
extra_suites = {'g++': ['toolchain'], 'clang++': []}
warnings = ['-Wall', '-Wextra', '-Wpedantic', '-Wconversion', '-Wshadow', '-Werror']

# Both compilers take NAME.gch for `-include NAME`.
precompile = ['-xc++-header', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@']
precompiled = {}
foreach compiler, command : compilers
  headers = {}
  foreach name : ['xloss', 'estimator']
    headers += {
      name: custom_target(
        input: name + '.hpp',
        output: f'@compiler@_@name@.gch',
        depfile: f'@compiler@_@name@.d',
        command: [command, warnings, precompile],
      ),
    }
  endforeach
  precompiled += {compiler: headers}
endforeach
