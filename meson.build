project(
  'xloss',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.1',
  default_options: ['cpp_std=c++20', 'warning_level=3', 'pkgconfig.relocatable=true'],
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

# The Estimator also reads and writes files. Without these packages this is not found, and the core still works.
storage_deps = [
  dependency('nlohmann_json', version: '>=3.9', include_type: 'system', required: false),
  dependency('zlib', version: '>=1.2.9', include_type: 'system', required: false),
]
# protozero has no pkg-config file.
has_protozero = meson.get_compiler('cpp').has_header('protozero/pbf_writer.hpp')
if has_protozero and storage_deps[0].found() and storage_deps[1].found()
  xloss_estimator_dep = declare_dependency(dependencies: [xloss_dep, storage_deps])
else
  xloss_estimator_dep = dependency('', required: false)
endif
meson.override_dependency('xloss-estimator', xloss_estimator_dep)

# Heads multiply with OpenBLAS. Likewise, without it this is not found.
openblas_dep = dependency('openblas', include_type: 'system', required: false)
if openblas_dep.found()
  xloss_linear_dep = declare_dependency(dependencies: [xloss_dep, openblas_dep])
else
  xloss_linear_dep = dependency('', required: false)
endif
meson.override_dependency('xloss-linear', xloss_linear_dep)

# The flags of each variant of a dispatched file, in the order to link them. See docs/building.md.
xloss_variants = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  foreach line : import('fs').read('scripts/packaging/variants.txt').strip().split('\n')
    xloss_variants += {line.split()[0]: ('-DXLOSS_VARIANT=' + line).split()}
  endforeach
endif

if meson.is_subproject()
  subdir_done()
endif

subdir('scripts/packaging')

add_project_arguments('-Wconversion', '-Wshadow', language: 'cpp')
# To save time, g++ collects its garbage less often, and compiles no function for std::move and its like.
quick = ['--param=ggc-min-heapsize=1048576', '-ffold-simple-inlines']
add_project_arguments(meson.get_compiler('cpp').get_supported_arguments(quick), language: 'cpp')

mpi_dep = dependency('mpi', language: 'cpp', include_type: 'system', required: get_option('mpi'))

libtorch = get_option('torch')
if libtorch != ''
  torch_dep = declare_dependency(
    dependencies: xloss_dep,
    compile_args: ['-isystem' + libtorch / 'include', '-isystem' + libtorch / 'include/torch/csrc/api/include'],
    link_args: ['-L' + libtorch / 'lib', '-Wl,-rpath,' + libtorch / 'lib', '-ltorch_cpu', '-lc10'],
  )
endif

if get_option('examples')
  subdir('examples')
endif
if get_option('benchmarks')
  subdir('benchmarks')
endif
if get_option('tests')
  subdir('tests')
endif
