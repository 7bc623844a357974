project(
  'xloss',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.1',
  default_options: ['cpp_std=c++20', 'warning_level=3'],
)

xloss_dep = declare_dependency(
  include_directories: 'include',
  dependencies: [
    dependency('boost', version: '>=1.74', include_type: 'system'),
    dependency('threads'),
    dependency('xsimd', version: '>=8.1', include_type: 'system'),
    dependency('xtensor', version: '>=0.24.3', include_type: 'system'),
  ],
)
meson.override_dependency('xloss', xloss_dep)

# The flags of each variant of a dispatched file, in the order to link them. See docs/building.md.
xloss_variants = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c']
  avx512 = avx2 + ['-mavx512f', '-mavx512cd', '-mavx512dq', '-mavx512bw', '-mavx512vl']
  xloss_variants += {'avx2': avx2 + '-DXLOSS_VARIANT=avx2', 'avx512': avx512 + '-DXLOSS_VARIANT=avx512'}
endif

if meson.is_subproject()
  subdir_done()
endif

add_project_arguments('-Wconversion', '-Wshadow', language: 'cpp')

mpi_dep = dependency('mpi', language: 'cpp', include_type: 'system', required: get_option('mpi'))

if get_option('benchmarks')
  subdir('benchmarks')
endif
if get_option('examples')
  subdir('examples')
endif
if get_option('tests')
  subdir('tests')
endif
