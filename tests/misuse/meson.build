# Each case is compiled alone, as a user's mistake would be. In a batch, an error that two cases share shows only once.
check = find_program('check')
by_prelude = {}
foreach file : run_command('sh', '-c', 'cd "$0" && ls *.cases', meson.current_source_dir(), check: true).stdout().split()
  prelude = fs.exists(fs.stem(file) + '.hpp') ? fs.stem(file) + '.hpp' : 'prelude.hpp'
  by_prelude += {prelude: by_prelude.get(prelude, []) + file}
endforeach

foreach prelude, names : by_prelude
  cases = run_command('sed', '-n', 's/^case://p', files(names), check: true).stdout().split()
  include = ['-include', meson.current_source_dir() / prelude]
  foreach compiler, command : compilers
    header = precompiled[compiler][prelude == 'prelude.hpp' ? 'xloss' : 'estimator']
    parse = [command, '-include', fs.replace_suffix(header.full_path(), ''), include]
    settings = scripted + {'depends': header, 'suite': ['misuse'] + extra_suites[compiler]}
    # A header that g++ has precompiled forgets its pragmas, which keep -Wshadow quiet beside the prelude's globals.
    twins = compiler == 'g++' ? [command, include] : parse
    test(f'twins after @prelude@ (@compiler@)', check, args: ['twins_compile', ' '.join(names), twins], kwargs: settings)
    foreach name : cases
      test(f'@name@ (@compiler@)', check, args: ['is_refused', name, parse], kwargs: settings, priority: -1)
    endforeach
  endforeach
endforeach
