# SPDX-License-Identifier: GPL-2.0-or-later
doubles_dir = 'lib/virtio-perf-tests'

# Large-file and fortified builds would rename the functions that it replaces.
host_pmu_double = shared_module('host-pmu', 'host-pmu.c', 'host-pmu-groups.c',
                                name_prefix: '',
                                c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE'],
                                dependencies: dependency('dl'),
                                override_options: ['b_sanitize=none', 'b_coverage=false'],
                                install: true, install_dir: doubles_dir,
                                install_tag: 'tests')
shared_module('trim-memory', 'trim-memory.c', name_prefix: '',
              dependencies: dependency('threads'),
              install: true, install_dir: doubles_dir, install_tag: 'tests')
install_subdir('core-types', install_dir: doubles_dir, install_tag: 'tests')

broker_on_double = [broker_core, files('broker-kernel.c')]
broker_on_double_includes = [broker_includes, include_directories('.')]

frontend_double = declare_dependency(sources: files('frontend.c'), include_directories: '.',
                                     dependencies: dependency('json-glib-1.0'))
