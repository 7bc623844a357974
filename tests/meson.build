# Nearly all of the tests' time is compilation. So their sources are compiled in units of several files
# (scripts/unite.py), and only those that test arithmetic or threads are optimised.

fs = import('fs')
sanitizer = get_option('b_sanitize')
unoptimised = ['optimization=0']

units = {
  # With sanitizers these two take minutes to compile, and differ from the other formulas in arithmetic alone.
  'classification': ['catalogue/binary.cpp', 'catalogue/categorical.cpp', 'catalogue/divergence.cpp', 'catalogue/textbook.cpp'],
  'regression': ['catalogue/composed.cpp', 'catalogue/margin.cpp', 'catalogue/regression.cpp', 'formula/elementwise.cpp', 'harness/cases.cpp'],
  'formulas': ['catalogue/overlap.cpp', 'formula/define.cpp', 'formula/rows.cpp', 'program/rewrite.cpp'],
  'calls': [
    'catalogue/checks.cpp',
    'formula/mixed.cpp',
    'loss/any_loss.cpp',
    'loss/arrays.cpp',
    'loss/check_gradient.cpp',
    'call/geometry.cpp',
    'cpu/weigh.cpp',
    'reduction/rules.cpp',
    'strategy/fork.cpp',
  ],
  # The thread sanitizer runs this one alone.
  'threads': [
    'batch/feed.cpp',
    'loss/count.cpp',
    'simd/scratch.cpp',
    'strategy/all_reduce.cpp',
    'strategy/any_topology.cpp',
    'strategy/communicator.cpp',
    'strategy/external.cpp',
    'strategy/mirrored.cpp',
  ],
  'sweeps': [
    'harness/accuracy.cpp',
    'harness/faults.cpp',
    'harness/run.cpp',
    'harness/same_bits.cpp',
    'harness/spot.cpp',
    'harness/weights.cpp',
    'kernel/runtime.cpp',
  ],
  'simd': [
    'reduction/exact_sum.cpp',
    'simd/columns.cpp',
    'simd/convert.cpp',
    'simd/exp.cpp',
    'simd/fold.cpp',
    'simd/lanes.cpp',
    'simd/log.cpp',
    'simd/rows.cpp',
    'support/half.cpp',
  ],
  'structure': [
    'array/from_eigen.cpp',
    'array/from_standard.cpp',
    'array/from_xtensor.cpp',
    'array/overlap.cpp',
    'array/staged.cpp',
    'array/view.cpp',
    'batch/plan.cpp',
    'batch/sampler.cpp',
    'batch/shard.cpp',
    'formula/beside_xtensor.cpp',
    'formula/kind.cpp',
    'formula/print.cpp',
    'program/program.cpp',
  ],
  # std::mdspan needs C++23.
  'views': ['array/from_mdspan.cpp', 'array/random_views.cpp'],
  'rig': ['estimator/rig.cpp', 'estimator/tiny_net.cpp'],
  'estimator': sanitizer == 'thread' ? ['estimator/training.cpp'] : [
    'estimator/checkpoints.cpp',
    'estimator/hooks.cpp',
    'estimator/parts.cpp',
    'estimator/training.cpp',
    'storage/checkpoint_folder.cpp',
    'storage/event_writer.cpp',
    'storage/safetensors.cpp',
  ],
  'examples': ['examples/configured.cpp', 'examples/estimator.cpp', 'examples/fashion_mnist.cpp'],
  'mpi': ['mpi/loss.cpp', 'mpi/multi_worker.cpp'],
  'torch': ['torch/loss.cpp', 'torch/replicas.cpp'] + (mpi_dep.found() ? ['torch/ranks.cpp'] : []),
}

# A unit that -Dtest_sources leaves empty is left out.
chosen = get_option('test_sources')
unite = find_program('../scripts/unite.py')
unit = {}
foreach name, all : units
  sources = []
  foreach source : all
    sources += chosen == [] or source in chosen ? source : []
  endforeach
  units += {name: sources}
  if sources != []
    unit += {name: custom_target(input: sources, output: name + '_unit.cpp', command: [unite, '@OUTPUT@', '@INPUT@'])}
  endif
endforeach

catch_dep = declare_dependency(
  compile_args: '-DCATCH_CONFIG_FAST_COMPILE',
  dependencies: dependency('catch2', include_type: 'system'),
)
tests_dep = declare_dependency(
  compile_args: [
    '-DXLOSS_TEST_DATA="@0@"'.format(meson.current_source_dir() / 'data'),
    # g++ takes a source that a unit includes for a header.
    meson.get_compiler('cpp').get_supported_arguments('-Wno-subobject-linkage'),
  ],
  include_directories: '.',
  dependencies: [
    xloss_dep,
    chosen == [] ? xloss_estimator_dep : [],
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
    override_options: unoptimised,
  ),
)
tests_headers = tests_dep.partial_dependency(compile_args: true, includes: true)

if sanitizer == 'thread'
  unit_names = ['threads']
else
  unit_names = sanitizer == 'none' ? ['classification', 'regression'] : []
  unit_names += ['formulas', 'calls', 'threads', 'sweeps', 'simd', 'structure', 'views']
endif

# The linker keeps the first copy of a template, so the libraries replace no optimised code.
as_library = {'structure': [], 'views': '-std=c++2b'}
sources = []
libraries = []
foreach name : unit_names
  if name in unit and name in as_library
    libraries += static_library(name, unit[name], cpp_args: as_library[name], dependencies: tests_headers, override_options: unoptimised)
  else
    sources += unit.get(name, [])
  endif
endforeach
unit_tests = executable(
  'unit_tests',
  sources,
  cpp_pch: sources.length() > 1 ? 'pch/tests.hpp' : [],
  dependencies: tests_dep,
  link_whole: libraries,
)

# Each program, with its suite and its units.
programs = [[unit_tests, 'unit', unit_names]]

if chosen == []
  # The estimator that the tests drive is compiled once, with the build's optimisation. They need none themselves.
  rig = static_library('rig', unit['rig'], dependencies: tests_headers)
  estimator_tests = executable(
    'estimator_tests',
    unit['estimator'],
    dependencies: tests_dep,
    objects: rig.extract_all_objects(recursive: false),
    override_options: unoptimised,
  )
  programs += [[estimator_tests, 'unit', ['estimator']]]
endif

if chosen == [] and get_option('examples')
  example_tests = executable(
    'example_tests',
    unit['examples'],
    dependencies: [tests_dep, fashion_mnist_dep, layers_dep],
    link_with: [configured_losses, gan],
    override_options: unoptimised,
  )
  programs += [[example_tests, 'examples', ['examples']]]
endif

is_slow = sanitizer != 'none' or meson.is_cross_build()

# Each file of test cases is one test. Catch2 selects a file by its name alone, so namesakes run together.
foreach program : programs
  namesakes = {}
  foreach name : program[2]
    foreach source : units[name]
      if fs.read(source).contains('TEST_CASE')
        namesakes += {fs.stem(source): namesakes.get(fs.stem(source), []) + source}
      endif
    endforeach
  endforeach
  foreach stem, sources : namesakes
    test(
      ' and '.join(sources),
      program[0],
      args: ['--order', 'decl', '--filenames-as-tags', f'[#@stem@]~[.]' + (is_slow ? '~[long]' : '')],
      depends: program[1] == 'examples' ? [configured_fit, train_fashion_mnist, train_gan] : [],
      priority: program[2] == ['estimator'] ? 1 : 0,  # they take the longest
      suite: program[1],
      timeout: 600,
    )
  endforeach
endforeach

# Meson would have malloc fill all memory, which slows the compilers that most tests run.
setup = {'env': {'MALLOC_PERTURB_': '0', 'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1'}}
on_request = ['dispatch', 'huge', 'namespaces']
add_test_setup('default', exclude_suites: on_request + ['cuda', 'lint'], is_default: true, kwargs: setup)
add_test_setup('ci', exclude_suites: on_request, kwargs: setup)

# The settings of a test that is a script. Meson 1.0 would build everything for one that depends on nothing.
nothing = custom_target(output: 'nothing', command: ['touch', '@OUTPUT@'])
scripted = {'depends': nothing, 'env': {'XLOSS_BUILD': meson.current_build_dir()}, 'timeout': 1200}
env = find_program('env')

if get_option('test_prefixes') != []
  subdir('versions')
endif
if sanitizer != 'none' or chosen != []
  subdir_done()
endif

subdir('pch')
subdir('cuda')
subdir('downstream')
subdir('isa')
subdir('lint')
subdir('misuse')
subdir('project')
subdir('simd')
subdir('storage')
if mpi_dep.found()
  subdir('mpi')
endif
if libtorch != ''
  subdir('torch')
endif
