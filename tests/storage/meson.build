interop = find_program('interop')
tool = executable('interop_tool', 'interop_tool.cpp', dependencies: xloss_estimator_dep, override_options: unoptimised)
settings = scripted + {'depends': tool, 'suite': 'interop'}

foreach name : [
  'python_reads_ours',
  'we_read_pythons',
  'python_saves_ours_again',
  'both_find_damage',
  'tensorboard_reads_ours',
  'tensorboard_follows_a_resume',
  'tensorboard_passes_a_torn_record',
]
  test(name, interop, args: ['tests/storage/interop.py', name, tool.full_path()], kwargs: settings)
endforeach

# This one starts early, so that it installs the readers while no other test waits for them.
if get_option('examples')
  arguments = ['tests/examples/train_mlp.py', train_mlp.full_path()]
  test('examples/run train', interop, args: arguments, kwargs: settings + {'depends': train_mlp, 'priority': 2})
endif
