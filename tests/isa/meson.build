mixing = find_program('mixing')
test('no symbol is shared between instruction sets', mixing, args: 'symbols', kwargs: scripted, priority: 2, suite: 'mixing')
test('each variant runs its own kernel', mixing, args: 'helpers', kwargs: scripted, priority: 3, suite: ['mixing', 'toolchain'])
test('dispatch on emulated processors', find_program('dispatch'), args: 'dispatches', kwargs: scripted, is_parallel: false, suite: 'dispatch')
