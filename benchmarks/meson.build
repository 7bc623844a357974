timed_deps = [xloss_dep, dependency('benchmark', include_type: 'system')]
foreach name : ['replicas', 'rewrites', 'yardstick']
  executable(name, name + '.cpp', dependencies: timed_deps)
endforeach
shared_module('timed_catalogue', 'catalogue/timed_catalogue.cpp', dependencies: xloss_dep)
if mpi_dep.found()
  executable('replicas_mpi', 'replicas_mpi.cpp', dependencies: [timed_deps, mpi_dep])
endif

if libtorch != ''
  executable('torch', 'torch.cpp', dependencies: [torch_dep, dependency('benchmark', include_type: 'system')])
  shared_module('timed_ops', 'pytorch/timed_ops.cpp', dependencies: torch_dep)
endif

if xloss_linear_dep.found()
  shared_module('timed_heads', 'heads/on_arrays.cpp', dependencies: xloss_linear_dep)
endif

if xloss_estimator_dep.found()
  checkpoint_deps = [xloss_estimator_dep, dependency('benchmark', include_type: 'system')]
  executable('checkpoint', 'checkpoint.cpp', dependencies: checkpoint_deps)
endif

if libtorch != '' and xloss_estimator_dep.found()
  executable(
    'random_sweep',
    ['sweep/sweep_main.cpp', 'sweep/sweep_estimator.cpp', 'sweep/sweep_torch.cpp'],
    dependencies: [torch_dep, xloss_estimator_dep, dependency('CLI11', include_type: 'system')],
  )
endif

if get_option('examples')
  executable('estimator', 'estimator.cpp', dependencies: [fashion_mnist_dep, layers_dep])
endif

if get_option('examples') and libtorch != ''
  executable(
    'estimator_torch',
    ['estimator_torch.cpp', '../examples/fashion_mnist/dataset.cpp'],
    include_directories: '../examples',
    dependencies: [torch_dep, xloss_estimator_dep, eigen_dep],
  )
endif
