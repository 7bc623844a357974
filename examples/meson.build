# Before 12.3, g++ 12 takes the AVX-512 intrinsics in Eigen's products for reads of uninitialised registers.
cpp = meson.get_compiler('cpp')
is_mistaken = cpp.get_id() == 'gcc' and cpp.version().version_compare('>=12') and cpp.version().version_compare('<12.3')
eigen_dep = declare_dependency(
  compile_args: is_mistaken ? ['-Wno-uninitialized', '-Wno-maybe-uninitialized'] : [],
  dependencies: dependency('eigen3', include_type: 'system'),
)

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

train_fashion_mnist = executable('train_fashion_mnist', 'fashion_mnist/main.cpp', dependencies: fashion_mnist_dep)

layers_dep = declare_dependency(
  include_directories: '.',
  dependencies: [xloss_estimator_dep, eigen_dep],
  link_with: static_library('layers', 'layers/dense.cpp', dependencies: [xloss_estimator_dep, eigen_dep]),
)

train_options = static_library(
  'train_options',
  'fashion_mnist/train_options.cpp',
  dependencies: [eigen_dep, dependency('CLI11', include_type: 'system')],
  override_options: 'optimization=0',
)

train_mlp = executable(
  'train_mlp',
  'fashion_mnist/train.cpp',
  dependencies: [fashion_mnist_dep, layers_dep],
  link_with: train_options,
)

# The layers do its arithmetic, and are optimised.
gan = static_library('gan', 'gan/gan.cpp', dependencies: layers_dep, override_options: 'optimization=0')
train_gan = executable('train_gan', 'gan/main.cpp', dependencies: layers_dep, link_with: gan, override_options: 'optimization=0')

configured = {'dependencies': xloss_dep, 'gnu_symbol_visibility': 'inlineshidden', 'override_options': 'optimization=0'}
configured_losses = shared_library('configured_losses', 'configured/losses.cpp', kwargs: configured)
configured_fit = executable('configured_fit', 'configured/main.cpp', link_with: configured_losses, kwargs: configured)

# Each trains on 1 and on 8 replicas, and fails unless the runs agree.
foreach recipe : ['language_model', 'segmentation', 'two_heads']
  program = executable(recipe, 'recipes' / recipe + '.cpp', dependencies: xloss_dep, build_by_default: false)
  test(recipe, program, suite: 'examples', timeout: 60)
endforeach

# Each computes one batch on several splits, and fails unless all give the same bits.
foreach recipe : ['batch_dice', 'dpo', 'grpo']
  program = executable(
    recipe,
    'recipes' / recipe + '.cpp',
    build_by_default: false,
    dependencies: xloss_dep,
    override_options: 'optimization=0',
  )
  test(recipe, program, suite: 'examples', timeout: 60)
endforeach

if xloss_linear_dep.found()
  contrastive = {'build_by_default': false, 'dependencies': xloss_linear_dep, 'override_options': 'optimization=0'}
  test('contrastive', executable('contrastive', 'recipes/contrastive.cpp', kwargs: contrastive), suite: 'examples')
endif

xgboost_dep = dependency('xgboost', required: false)
if xgboost_dep.found()
  boosted = {'build_by_default': false, 'dependencies': [xloss_dep, xgboost_dep], 'override_options': 'optimization=0'}
  test('xgboost', executable('train_xgboost', 'xgboost/main.cpp', kwargs: boosted), suite: 'examples')
endif

if mpi_dep.found()
  train_fashion_mnist_mpi = executable(
    'train_fashion_mnist_mpi',
    'fashion_mnist/main_mpi.cpp',
    dependencies: [fashion_mnist_dep, mpi_dep],
    build_by_default: false,
  )
endif

if libtorch != ''
  executable(
    'train_convnet',
    'torch/main.cpp',
    'fashion_mnist/dataset.cpp',
    dependencies: [torch_dep, xloss_estimator_dep, eigen_dep],
    link_with: train_options,
  )
endif
