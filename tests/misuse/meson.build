# Each case is compiled alone, as a user's mistake would be. In a batch, an error that two cases share shows only once.
check = find_program('check')
foreach file : run_command('sh', '-c', 'cd "$0" && ls *.cases', meson.current_source_dir(), check: true).stdout().split()
  group = fs.stem(file)
  prelude = meson.current_source_dir() / (fs.exists(group + '.hpp') ? group + '.hpp' : 'prelude.hpp')
  cases = run_command('sed', '-n', 's/^case://p', files(file), check: true).stdout().split()
  foreach compiler, command : compilers
    header = precompiled[compiler][group == 'estimator' ? 'estimator' : 'xloss']
    parse = [command, '-include', fs.replace_suffix(header.full_path(), ''), '-include', prelude]
    settings = scripted + {'depends': header, 'suite': 'misuse'}
    # A header that g++ has precompiled forgets its pragmas, which keep -Wshadow quiet beside the prelude's globals.
    twins = compiler == 'g++' ? [command, '-include', prelude] : parse
    test(f'twins of @group@ (@compiler@)', check, args: ['twins_compile', group, twins], kwargs: settings)
    foreach name : cases
      test(f'@name@ (@compiler@)', check, args: ['is_refused', name, parse], kwargs: settings, priority: -1)
    endforeach
  endforeach
endforeach
