# Tests that start threads. The thread sanitizer runs these alone.
threaded_sources = files(
  'batch/feed.cpp',
  'batch/stream.cpp',
  'loss/count.cpp',
  'simd/scratch.cpp',
  'strategy/all_reduce.cpp',
  'strategy/external.cpp',
  'strategy/any_topology.cpp',
  'strategy/mirrored.cpp',
)

estimator_sources = files(
  'estimator/checkpoints.cpp',
  'estimator/hooks.cpp',
  'estimator/parts.cpp',
  'estimator/training.cpp',
  'storage/checkpoint_folder.cpp',
  'storage/event_writer.cpp',
  'storage/safetensors.cpp',
)

unit_sources = threaded_sources + files(
  'array/from_eigen.cpp',
  'array/from_standard.cpp',
  'array/from_xtensor.cpp',
  'array/overlap.cpp',
  'array/staged.cpp',
  'array/view.cpp',
  'batch/permutation.cpp',
  'batch/plan.cpp',
  'batch/shard.cpp',
  'catalogue/checks.cpp',
  'catalogue/overlap.cpp',
  'formula/beside_xtensor.cpp',
  'formula/define.cpp',
  'formula/kind.cpp',
  'formula/mixed.cpp',
  'formula/rows.cpp',
  'harness/accuracy.cpp',
  'harness/faults.cpp',
  'harness/run.cpp',
  'harness/same_bits.cpp',
  'harness/spot.cpp',
  'harness/weights.cpp',
  'kernel/runtime.cpp',
  'loss/arrays.cpp',
  'loss/check_gradient.cpp',
  'loss/geometry.cpp',
  'loss/weigh.cpp',
  'program/program.cpp',
  'program/rewrite.cpp',
  'reduction/exact_sum.cpp',
  'reduction/rules.cpp',
  'simd/columns.cpp',
  'simd/convert.cpp',
  'simd/exp.cpp',
  'simd/fold.cpp',
  'simd/lanes.cpp',
  'simd/log.cpp',
  'simd/rows.cpp',
  'strategy/fork.cpp',
  'support/half.cpp',
)

# With sanitizers these take minutes to compile, and differ from the formulas above in arithmetic alone.
if get_option('b_sanitize') == 'none'
  unit_sources += files(
    'catalogue/binary.cpp',
    'catalogue/categorical.cpp',
    'catalogue/composed.cpp',
    'catalogue/divergence.cpp',
    'catalogue/margin.cpp',
    'catalogue/regression.cpp',
    'catalogue/textbook.cpp',
    'formula/elementwise.cpp',
    'harness/cases.cpp',
  )
endif

# Tests that every rank runs, under tests/mpi/run.
mpi_sources = files(
  'mpi/loss.cpp',
  'mpi/multi_worker.cpp',
)

catch_dep = dependency('catch2', include_type: 'system')
tests_dep = declare_dependency(
  compile_args: '-DXLOSS_TEST_DATA="@0@"'.format(meson.current_source_dir() / 'data'),
  dependencies: [
    xloss_dep,
    xloss_estimator_dep,
    catch_dep,
    dependency('eigen3', include_type: 'system'),
    dependency('nlohmann_json', include_type: 'system'),
  ],
  link_whole: static_library(
    'test_main',
    'allocations.cpp',
    'main.cpp',
    dependencies: catch_dep,
    cpp_args: '-fno-sanitize=all',
    override_options: 'optimization=0',
  ),
)

tests_headers = tests_dep.partial_dependency(compile_args: true, includes: true)

# These gain nothing from optimisation, and std::mdspan needs C++23.
views = static_library(
  'views',
  'array/from_mdspan.cpp',
  'array/random_views.cpp',
  cpp_args: '-std=c++2b',
  dependencies: tests_headers,
  override_options: 'optimization=0',
)

unit_tests = executable('unit_tests', unit_sources, cpp_pch: 'pch/tests.hpp', dependencies: tests_dep, link_whole: views)
test('unit', unit_tests, timeout: 600)

# The estimator that the tests drive is compiled once, with the build's optimisation. They need none themselves.
rig = static_library('rig', 'estimator/rig.cpp', 'estimator/tiny_net.cpp', dependencies: tests_headers)
estimator_tests = executable(
  'estimator_tests',
  estimator_sources,
  dependencies: tests_dep,
  objects: rig.extract_all_objects(recursive: false),
  override_options: ['optimization=0', 'unity=on', 'unity_size=9'],
)
test('estimator', estimator_tests, timeout: 600)

executable(
  'threaded_tests',
  threaded_sources + 'estimator/training.cpp',
  dependencies: tests_dep,
  link_with: rig,
  build_by_default: false,
)

if mpi_dep.found()
  on_ranks = static_library('on_ranks', 'mpi/estimator.cpp', dependencies: [tests_headers, mpi_dep], override_options: 'optimization=0')
  executable('mpi_tests', mpi_sources, dependencies: [tests_dep, mpi_dep], link_whole: [rig, on_ranks])
  executable('mpi_failures', 'mpi/failures.cpp', dependencies: [xloss_dep, mpi_dep], override_options: 'optimization=0')
endif

if get_option('examples')
  example_tests = executable(
    'example_tests',
    'examples/estimator.cpp',
    'examples/fashion_mnist.cpp',
    dependencies: [tests_dep, fashion_mnist_dep, layers_dep],
    link_with: gan,
    override_options: ['optimization=0', 'unity=on'],
  )
  test('examples', example_tests, timeout: 600)
endif

# Under tests/torch/run. The unit tests cover the optimised kernels, which would only slow this build.
if libtorch != ''
  executable(
    'torch_tests',
    ['torch/loss.cpp', 'torch/replicas.cpp'] + (mpi_dep.found() ? ['torch/ranks.cpp'] : []),
    cpp_pch: 'torch/pch/torch_tests.hpp',
    dependencies: [tests_dep, torch_dep, mpi_dep],
    override_options: 'optimization=0',
  )
endif
