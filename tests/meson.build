# Nearly all of the tests' time is compilation, and much of that goes on the headers and the templates that all
# tests use. So the sources are compiled in a few large units (scripts/unite.py), and only those that test
# arithmetic or threads are optimised.

fs = import('fs')
sanitized = get_option('b_sanitize') != 'none'
unoptimised = ['optimization=0']

groups = {
  'catalogue': [
    'catalogue/binary.cpp',
    'catalogue/categorical.cpp',
    'catalogue/composed.cpp',
    'catalogue/divergence.cpp',
    'catalogue/margin.cpp',
    'catalogue/regression.cpp',
    'catalogue/textbook.cpp',
    'formula/elementwise.cpp',
    'harness/cases.cpp',
  ],
  'axes': ['catalogue/axes.cpp', 'catalogue/peers.cpp', 'catalogue/statistical.cpp', 'program/hessian.cpp'],
  'formulas': ['catalogue/overlap.cpp', 'formula/define.cpp', 'formula/rows.cpp', 'program/rewrite.cpp'],
  'calls': [
    'catalogue/checks.cpp',
    'formula/mixed.cpp',
    'loss/any_loss.cpp',
    'loss/arrays.cpp',
    'loss/check_gradient.cpp',
    'loss/hessian.cpp',
    'call/geometry.cpp',
    'cpu/ctc.cpp',
    'cpu/feeder.cpp',
    'cpu/sweeps.cpp',
    'cpu/weigh.cpp',
    'reduction/rules.cpp',
    'strategy/fork.cpp',
  ],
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
    'reduction/column_totals.cpp',
    'reduction/exact_sum.cpp',
    'simd/columns.cpp',
    'simd/convert.cpp',
    'simd/exp.cpp',
    'simd/fold.cpp',
    'simd/lanes.cpp',
    'simd/log.cpp',
    'simd/rows.cpp',
    'simd/special.cpp',
    'support/half.cpp',
  ],
  'structure': [
    'array/from_eigen.cpp',
    'array/from_standard.cpp',
    'array/from_xtensor.cpp',
    'array/overlap.cpp',
    'array/random_views.cpp',
    'array/staged.cpp',
    'array/view.cpp',
    'batch/plan.cpp',
    'batch/sampler.cpp',
    'batch/shard.cpp',
    'call/statistics.cpp',
    'formula/beside_xtensor.cpp',
    'formula/kind.cpp',
    'formula/print.cpp',
    'program/program.cpp',
    'program/sweeps.cpp',
  ],
  'mdspan': ['array/from_mdspan.cpp'],
  'heads': ['head/linear.cpp', 'head/pairwise.cpp'],
  # The estimator that its tests drive, behind an interface that needs no optimisation of its callers.
  'rig': ['estimator/rig.cpp', 'estimator/tiny_net.cpp'],
  'training': ['estimator/training.cpp'],
  'estimator': [
    'estimator/checkpoints.cpp',
    'estimator/hooks.cpp',
    'estimator/objectives.cpp',
    'estimator/parts.cpp',
    'estimator/shared_inputs.cpp',
    'estimator/warm_start.cpp',
    'storage/checkpoint_folder.cpp',
    'storage/event_writer.cpp',
    'storage/safetensors.cpp',
  ],
  'examples': ['examples/configured.cpp', 'examples/fashion_mnist.cpp', 'examples/models.cpp'],
  'mpi': ['mpi/loss.cpp', 'mpi/multi_worker.cpp'],
  'mpi_unoptimised': ['mpi/estimator.cpp', 'mpi/heads.cpp', 'mpi/sweeps.cpp'],
}

# With sanitizers the catalogue takes minutes to compile, and it differs from the other formulas in arithmetic alone.
left_out = sanitized ? ['catalogue', 'axes'] : []
left_out += sanitized or not get_option('examples') ? ['examples'] : []
left_out += sanitized or not mpi_dep.found() ? ['mpi', 'mpi_unoptimised'] : []
chosen = get_option('test_sources')
foreach name, all : groups
  sources = []
  foreach source : name in left_out ? [] : all
    sources += chosen == [] or source in chosen ? source : []
  endforeach
  groups += {name: sources}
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
training_deps = [
  xloss_estimator_dep,
  xloss_linear_dep,
  groups['examples'] == [] ? [] : [fashion_mnist_dep, layers_dep, declare_dependency(link_with: [configured_losses, gan])],
  groups['mpi'] + groups['mpi_unoptimised'] == [] ? [] : mpi_dep,
]

# Each program's units, with their groups and options. The linker keeps the first copy of a template, so the
# optimised units come first.
estimator_groups = ['training', 'estimator', 'examples', 'heads', 'mpi_unoptimised']
programs = {
  'unit_tests': {
    'catalogue': [['catalogue'], []],
    'formulas': [['formulas', 'sweeps', 'simd'], []],
    'calls': [['calls', 'threads'], []],
    'structure': [['axes', 'structure'], unoptimised],
    'mdspan': [['mdspan'], unoptimised],
  },
  'training_tests': sanitized ? {'estimator': [['rig'] + estimator_groups, []]} : {
    'rig': [['rig', 'mpi'], []],
    'estimator': [estimator_groups, unoptimised],
  },
}

unite = {'command': [find_program('../scripts/unite.py'), '@OUTPUT@', '@INPUT@']}
by_file = ['--order', 'decl', '--filenames-as-tags']
built = {}
foreach program, units : programs
  dependencies = [tests_dep, program == 'training_tests' ? training_deps : []]
  headers = declare_dependency(dependencies: dependencies).partial_dependency(compile_args: true, includes: true)
  libraries = []
  # Each file of test cases is one test. Catch2 selects a file by its name alone, so namesakes run together.
  namesakes = {}
  foreach name, unit : units
    sources = []
    foreach group : unit[0]
      sources += groups[group]
    endforeach
    if sources == []
      continue
    endif
    libraries += static_library(
      name,
      custom_target(input: sources, output: name + '_unit.cpp', kwargs: unite),
      cpp_args: name == 'mdspan' ? '-std=c++2b' : [],
      dependencies: headers,
      override_options: unit[1],
      pic: false,
    )
    foreach source : sources
      if fs.read(source).contains('TEST_CASE') and not source.startswith('mpi/')
        namesakes += {fs.stem(source): namesakes.get(fs.stem(source), []) + source}
      endif
    endforeach
  endforeach
  if libraries == []
    continue
  endif

  built += {program: executable(program, dependencies: dependencies, link_whole: libraries)}
  foreach stem, sources : namesakes
    is_example = sources[0] in groups['examples']
    test(
      ' and '.join(sources),
      built[program],
      args: [by_file, f'[#@stem@]~[.]' + (sanitized or meson.is_cross_build() ? '~[long]' : '')],
      depends: is_example ? [configured_fit, train_fashion_mnist, train_gan] : [],
      priority: program == 'training_tests' ? 1 : 0,  # they take the longest
      suite: is_example ? 'examples' : 'unit',
      timeout: 600,
    )
  endforeach
endforeach

# Meson would have malloc fill all memory, which slows the compilers that most tests run.
setup = {'env': {'MALLOC_PERTURB_': '0', 'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1'}}
on_request = ['clang', 'dispatch', 'huge', 'namespaces']
# A test is in `toolchain`, besides its own suite, if it checks a second compiler or a way to build, and no result.
add_test_setup('default', exclude_suites: on_request + ['cuda', 'lint', 'tsan'], is_default: true, kwargs: setup)
add_test_setup('ci', exclude_suites: on_request + ['toolchain', 'tsan'], kwargs: setup)

# The settings of a test that is a script. Meson 1.0 would build everything for one that depends on nothing.
nothing = custom_target(output: 'nothing', command: ['touch', '@OUTPUT@'])
scripted = {'depends': nothing, 'env': {'XLOSS_BUILD': meson.current_build_dir()}, 'timeout': 1200}
env = find_program('env')

if get_option('test_prefixes') != []
  subdir('versions')
endif
if sanitized or chosen != []
  subdir_done()
endif

# The thread sanitizer needs one unit alone, so it has no build of its own.
threaded = groups['threads'] + groups['training']
tsan_tests = executable(
  'tsan_tests',
  custom_target(input: threaded + groups['rig'], output: 'tsan_unit.cpp', kwargs: unite),
  build_by_default: false,
  cpp_args: '-fsanitize=thread',
  dependencies: [tests_dep, xloss_estimator_dep],
  link_args: '-fsanitize=thread',
  override_options: unoptimised,
)
foreach source : threaded
  selection = '[#@0@]~[.]~[long]'.format(fs.stem(source))
  test(source + ' under TSan', tsan_tests, args: [by_file, selection], suite: 'tsan', timeout: 600)
endforeach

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
