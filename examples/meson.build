eigen_dep = dependency('eigen3', include_type: 'system')

fashion_mnist_dep = declare_dependency(
  include_directories: '.',
  dependencies: [xloss_dep, eigen_dep],
  link_with: static_library(
    'fashion_mnist',
    'fashion_mnist/classifier.cpp',
    'fashion_mnist/dataset.cpp',
    dependencies: [xloss_dep, eigen_dep, dependency('zlib')],
  ),
)

executable('train_fashion_mnist', 'fashion_mnist/main.cpp', dependencies: fashion_mnist_dep)

# Each trains on 1 and on 8 replicas, and fails unless the runs agree.
foreach recipe : ['language_model', 'segmentation', 'two_heads']
  test(recipe, executable(recipe, 'recipes' / recipe + '.cpp', dependencies: xloss_dep, build_by_default: get_option('tests')))
endforeach

if mpi_dep.found()
  executable(
    'train_fashion_mnist_mpi',
    'fashion_mnist/main_mpi.cpp',
    dependencies: [fashion_mnist_dep, mpi_dep],
    build_by_default: false,
  )
endif
