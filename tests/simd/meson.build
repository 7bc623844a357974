foreach compiler : compilers.keys()
  test(f'fast math (@compiler@)', find_program('fast_math'), args: compiler, kwargs: scripted, priority: 1, suite: 'fast_math')
endforeach
