# What `meson install` installs. It is the same whichever optional dependencies this machine has.

install_subdir(meson.project_source_root() / 'include/xloss', install_dir: get_option('includedir'))

pkgconfig = import('pkgconfig')
pkgconfig_dir = get_option('datadir') / 'pkgconfig'
pkgconfig.generate(
  name: 'xloss',
  description: 'Training losses for C++20',
  requires: ['xsimd >= 8.1', 'xtensor >= 0.24.3'],
  extra_cflags: '-pthread',
  libraries: '-pthread',
  install_dir: pkgconfig_dir,
)
pkgconfig.generate(
  name: 'xloss-estimator',
  description: 'The training loop of xloss, with its checkpoints and logs',
  requires: ['xloss = ' + meson.project_version(), 'nlohmann_json >= 3.9', 'zlib >= 1.2.9'],
  install_dir: pkgconfig_dir,
)
pkgconfig.generate(
  name: 'xloss-linear',
  description: 'Losses of xloss on a linear layer or on all pairs',
  requires: ['xloss = ' + meson.project_version(), 'openblas'],
  install_dir: pkgconfig_dir,
)

cmake_dir = get_option('datadir') / 'cmake/xloss'
import('cmake').configure_package_config_file(
  name: 'xloss',
  input: 'xlossConfig.cmake.in',
  configuration: {'includedir': get_option('includedir')},
  install_dir: cmake_dir,
)
configure_file(
  input: 'xlossConfigVersion.cmake.in',
  output: '@BASENAME@',
  configuration: {'version': meson.project_version()},
  install_dir: cmake_dir,
)
install_data('dispatch.cmake', 'targets.cmake', 'variants.txt', install_dir: cmake_dir)
