# Tests that start threads. The thread sanitizer runs these alone.
threaded_sources = files(
  'strategy/all_reduce.cpp',
  'strategy/mirrored.cpp',
)

unit_sources = threaded_sources + files(
  'array/from_eigen.cpp',
  'array/from_mdspan.cpp',
  'array/from_xtensor.cpp',
  'array/overlap.cpp',
  'array/staged.cpp',
  'array/view.cpp',
  'batch/shard.cpp',
  'reduction/exact_sum.cpp',
  'reduction/rules.cpp',
  'simd/columns.cpp',
  'simd/convert.cpp',
  'simd/exp.cpp',
  'simd/fold.cpp',
  'simd/lanes.cpp',
  'simd/log.cpp',
  'simd/scratch.cpp',
  'support/half.cpp',
)

catch_dep = dependency('catch2', include_type: 'system')
tests_dep = declare_dependency(
  compile_args: '-DXLOSS_TEST_DATA="@0@"'.format(meson.current_source_dir() / 'data'),
  dependencies: [
    xloss_dep,
    catch_dep,
    dependency('eigen3', include_type: 'system'),
    dependency('nlohmann_json', include_type: 'system'),
  ],
  link_whole: static_library(
    'test_main',
    'allocations.cpp',
    'main.cpp',
    dependencies: catch_dep,
    override_options: 'optimization=0',
  ),
)

test('unit', executable('unit_tests', unit_sources, cpp_pch: 'pch/tests.hpp', dependencies: tests_dep), timeout: 600)
executable('threaded_tests', threaded_sources, dependencies: tests_dep, build_by_default: false)

if get_option('examples')
  test('examples', executable('example_tests', 'examples/fashion_mnist.cpp', dependencies: [tests_dep, fashion_mnist_dep]))
endif
