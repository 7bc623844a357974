failures = executable('mpi_failures', 'failures.cpp', dependencies: [xloss_dep, mpi_dep], override_options: unoptimised)

# The scripts start in the repository, so they need whole paths.
tests_path = built['training_tests'].full_path()
failures_path = failures.full_path()
check = find_program('check')
job = scripted + {'depends': [built['training_tests'], failures], 'suite': 'mpi'}
# A rank that waits yields its core, and beside another test would be slow to get it back.
busy_job = job + {'is_parallel': false, 'priority': -2}

selections = []
foreach source : groups['mpi'] + groups['mpi_unoptimised']
  selections += '[#@0@]~[.]'.format(fs.stem(source))
endforeach
mpi_tests = [tests_path, by_file, ','.join(selections)]

# Six ranks are the fewest that pair up more than once before their exchange.
foreach ranks : ['1', '2', '3', '4', '6']
  test(f'mpi_tests on @ranks@ ranks', check, args: ['on_ranks', '120', ranks, mpi_tests], kwargs: ranks == '1' ? job : busy_job)
endforeach
foreach ranks : ['1', '2']
  arguments = ['on_ranks', '600', ranks, tests_path, '[huge]']
  test(f'2^31 elements on @ranks@ ranks', check, args: arguments, kwargs: busy_job + {'suite': 'huge'})
endforeach
test('MPI across two network namespaces', find_program('namespaces'), args: [failures_path, mpi_tests], kwargs: busy_job + {'suite': 'namespaces'})

if get_option('examples')
  arguments = ['example_trains', train_fashion_mnist_mpi.full_path()]
  test('the example under mpirun', check, args: arguments, kwargs: busy_job + {'depends': train_fashion_mnist_mpi})
endif

test('MPI_Finalize before the destructor', check, args: ['on_ranks', '30', '2', failures_path, 'finalizes_first'], kwargs: job)
test('MPI failure bad_label', check, args: ['ends_with', 'rank 2 ends the job: .*label.* 12 .*row 3', tests_path, '[bad_label]'], kwargs: job)
foreach scenario, pattern : {
  'throws': 'rank 1 ends the job: the disk is full',
  'throws_outside_run': 'caught: the data set is damaged',
  'killed': 'rank 1 .* signal 9',
  'exits': 'exited due to process rank 1',
  'returns': 'rank 1 is in the return from run',
  'skips_run': 'rank 1 is in multi_worker\'s destructor',
  'other_collective': 'rank 1 is in reduce',
  'other_type': 'all_reduce of another type',
  'other_size': 'replica 2 has shape \\[0\\] and that of replica 0 has \\[4\\]',
  'no_threads': 'caught: .*replicas is 0, but it must be at least 1',
  'single_thread': 'caught: .*MPI_THREAD_FUNNELED',
}
  test('MPI failure ' + scenario, check, args: ['ends_with', pattern, failures_path, scenario], kwargs: job)
endforeach
