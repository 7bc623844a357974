lint = find_program('check')
foreach name, arguments : {
  'clang-tidy': ['on_all', 'tidy'],
  'clang-tidy on main.cpp': ['tidy', 'tests/main.cpp'],
  'clang-tidy on allocations.cpp': ['tidy', 'tests/allocations.cpp'],
  'clang-format': ['layout'],
  'shellcheck': ['shell'],
  'ruff and mypy': ['python'],
}
  test(name, lint, args: arguments, kwargs: scripted, priority: 3, suite: 'lint')
endforeach
test('every source under clang', lint, args: ['on_all', 'parse'], kwargs: scripted, priority: 3, suite: ['clang', 'toolchain'])
