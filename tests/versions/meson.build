check = find_program('check')
prefixes = get_option('test_prefixes')
test('CMake finds the newest versions', check, args: ['cmake_finds_them', prefixes], kwargs: scripted, suite: 'versions')
if find_program('nvcc', required: false).found()
  test('nvcc takes the newest xsimd', check, args: ['nvcc_takes_them', prefixes], kwargs: scripted, suite: 'versions')
endif
