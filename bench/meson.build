# SPDX-License-Identifier: GPL-2.0-or-later
executable('virtio-perf-bench',
           'counting.c', 'events.c', 'main.c', 'sampling.c', 'switching.c',
           c_args: '-fno-omit-frame-pointer',
           dependencies: dependency('threads'),
           install: true, install_tag: 'tests')

executable('virtio-perf-bench-exits', 'exits.c',
           install: true, install_tag: 'tests')

foreach name : ['bystander', 'vcpus']
  executable('virtio-perf-bench-' + name, name + '.c', 'vmm.c',
             dependencies: [vperf, frontend_double, dependency('threads')],
             install: true, install_tag: 'tests')
endforeach

executable('virtio-perf-bench-samples', 'samples.c', dependencies: profile_format,
           install: true, install_tag: 'tests')

executable('virtio-perf-bench-interfaces', 'interfaces.c',
           objects: cli.extract_objects(control_sources, 'common/print.c'),
           include_directories: '../tools/cli',
           dependencies: [vperf, dependency('json-glib-1.0')],
           install: true, install_tag: 'tests')
