torch_sources = ['heads.cpp', 'loss.cpp', 'model.cpp', 'replicas.cpp'] + (mpi_dep.found() ? ['ranks.cpp'] : [])
# The unit tests cover the optimised kernels, which would only slow this build.
torch_tests = executable(
  'torch_tests',
  custom_target(input: torch_sources, output: 'torch_unit.cpp', kwargs: unite),
  dependencies: [tests_dep, torch_dep, xloss_estimator_dep, mpi_dep],
  override_options: unoptimised,
)
settings = scripted + {'suite': 'torch'}
check = find_program('check')

test('torch_tests', torch_tests, args: ['--order', 'decl'], kwargs: settings)
if mpi_dep.found()
  arguments = ['on_ranks', '120', '2', torch_tests.full_path(), '[ranks]']
  test('LibTorch on 2 ranks', find_program('../mpi/check'), args: arguments, kwargs: settings + {'depends': torch_tests})
endif
test('the LibTorch example trains', check, args: ['example_trains', libtorch], kwargs: settings, priority: 1)
load_resnet = executable('load_resnet', 'load_resnet.cpp', dependencies: [torch_dep, xloss_estimator_dep], override_options: unoptimised)
arguments = ['in_python', 'tests/torch/pretrained.py', load_resnet.full_path()]
test('a pretrained ResNet loads', check, args: arguments, kwargs: settings + {'depends': load_resnet})

operators = shared_module('operators', 'operators.cpp', dependencies: torch_dep, override_options: unoptimised)
test('the operators from Python', check, args: ['operators_work', operators.full_path()], kwargs: settings + {'depends': operators}, priority: 1)
test('the PyTorch extension fine-tunes', check, args: 'extension_trains', kwargs: settings, priority: 1)

test('the operators build for CUDA', check, args: 'builds_for_cuda', kwargs: settings + {'timeout': 3000}, priority: 2)
emulated_operators = shared_module(
  'emulated_operators',
  configure_file(output: 'emulated_operators.cpp', command: [as_includes, 'cuda_runtime.h', 'operators.cu'], capture: true),
  cpp_args: emulated_args,
  include_directories: '../cuda/emulator',
  dependencies: torch_dep,
  link_with: emulator,
  override_options: unoptimised,
)
arguments = ['operators_work', emulated_operators.full_path(), 'tests/torch/on_cuda.py']
test('the operators on an emulated GPU', check, args: arguments, kwargs: settings + {'depends': emulated_operators})

# The flags that docs/torch.md gives. Here the libraries come before the source, so the linker must keep them.
flags = ['-isystem', libtorch / 'include', '-isystem', libtorch / 'include/torch/csrc/api/include']
link = ['-L' + libtorch / 'lib', '-Wl,-rpath,' + libtorch / 'lib', '-Wl,--no-as-needed', '-ltorch_cpu', '-lc10']
compiler = [compilers['g++'], flags, warnings]

test('misuse with tensors', check, args: ['misuse_is_refused', compiler], kwargs: settings)
foreach block : run_command(find_blocks, '```c++', check: true).stdout().split()
  test(block.replace(':', ' line '), snippets, args: ['runs', block.split(':'), compiler, link], kwargs: settings)
endforeach
emulated = ['-I' + meson.project_source_root() / 'tests/cuda/emulator', '-include', 'cuda_runtime.h', '-Wno-unknown-pragmas']
foreach header : run_command('find', meson.project_source_root() / 'include/xloss/torch', '-type', 'f', '-printf', '%P ', check: true).stdout().split()
  arguments = ['env', 'g++', header.startswith('cuda/') ? emulated : [], language, flags, warnings, '-include', 'xloss/torch' / header, '-fsyntax-only', '-xc++', '/dev/null']
  test(f'xloss/torch/@header@ alone', env, args: arguments, kwargs: settings)
endforeach
linted = ['tests/torch/heads.cpp', 'tests/torch/loss.cpp', 'tests/torch/replicas.cpp', 'tests/torch/ranks.cpp', 'examples/torch/main.cpp', 'benchmarks/torch.cpp', 'benchmarks/sweep/sweep_torch.cpp']
linted += ['tests/torch/operators.cpp', 'examples/pytorch/losses.cpp', 'benchmarks/pytorch/timed_ops.cpp']
linted += ['tests/torch/model.cpp', 'tests/torch/load_resnet.cpp', 'benchmarks/estimator_torch.cpp']
foreach source : linted
  test('clang-tidy on ' + source, lint, args: ['tidy', source, flags], kwargs: settings)
endforeach
