executable('yardstick', 'yardstick.cpp', dependencies: [xloss_dep, dependency('benchmark', include_type: 'system')])

replicas_deps = [xloss_dep, dependency('benchmark', include_type: 'system')]
executable('replicas', 'replicas.cpp', dependencies: replicas_deps)
if mpi_dep.found()
  executable('replicas_mpi', 'replicas_mpi.cpp', dependencies: [replicas_deps, mpi_dep])
endif
