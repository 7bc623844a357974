# The CUDA tests on the CPU, and what nvcc can check without a GPU. tests/cuda/run takes the tests to a GPU.

foreach name, suite : {'example': ['cuda', 'toolchain'], 'misuse': 'cuda', 'tests': 'cuda'}
  test('nvcc ' + name, find_program('nvcc_check'), args: name, suite: suite, kwargs: scripted)
endforeach

fibres_dep = dependency('boost', modules: 'context', include_type: 'system', required: false)
if not fibres_dep.found()
  test('emulated', find_program('sh'), args: ['-c', 'echo This needs Boost.Context.; exit 77'], suite: 'cuda', kwargs: scripted)
  subdir_done()
endif

# Meson would hand a .cu file to nvcc, so one C++ file includes them all, after the header that nvcc implies.
as_includes = ['printf', '#include "%s"\n']
emulated_args = ['-ffp-contract=off', '-Wno-unknown-pragmas']
emulated_unit = configure_file(
  output: 'emulated_unit.cpp',
  command: [as_includes, 'cuda_runtime.h', 'arguments.cu', 'cases.cu', 'queue.cu', 'same_bits.cu', 'solvers.cu', 'sweeps.cu'],
  capture: true,
)

emulated_cases = custom_target(
  output: 'cases.hpp',
  command: [find_program('list_cases.py'), '10'],
  depend_files: ['../data/catalogue.json', '../data/edges.json', '../data/functions.json', '../data/reductions.json', '../data/textbook.json'],
  capture: true,
)

emulator = static_library(
  'emulator',
  'emulator/grid.cpp',
  dependencies: fibres_dep,
  override_options: 'optimization=2',
  build_by_default: false,
)

emulated_tests = executable(
  'emulated_cuda_tests',
  emulated_unit,
  emulated_cases,
  cpp_args: [
    '-DXLOSS_CASES="cases.hpp"',
    emulated_args,
    # Local symbols are quicker for g++ to assemble and link.
    meson.get_compiler('cpp').get_id() == 'gcc' ? '-fwhole-program' : [],
  ],
  include_directories: ['emulator', '..'],
  dependencies: tests_dep,
  link_with: emulator,
  override_options: 'optimization=0',
  build_by_default: false,
)
test('emulated', emulated_tests, args: '~[card]', suite: 'cuda', timeout: 600)
