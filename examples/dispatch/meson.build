# A project of its own, with xloss in subprojects/xloss.
project('dispatch', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=release'])

xloss = subproject('xloss')
xloss_dep = xloss.get_variable('xloss_dep')

steps = []
foreach variant, flags : xloss.get_variable('xloss_variants')
  steps += static_library('step_' + variant, 'step.cpp', cpp_args: flags, dependencies: xloss_dep)
endforeach

executable('dispatch', 'main.cpp', dependencies: xloss_dep, link_with: steps)
