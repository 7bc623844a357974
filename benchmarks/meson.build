executable('yardstick', 'yardstick.cpp', dependencies: [xloss_dep, dependency('benchmark', include_type: 'system')])
