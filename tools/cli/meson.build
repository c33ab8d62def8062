# SPDX-License-Identifier: GPL-2.0-or-later
subdir('doctor')
subdir('guests')
subdir('monitor')
subdir('profile')
subdir('trace')

cli = executable('virtio-perf',
                 doctor_sources,
                 guests_sources,
                 monitor_sources,
                 files(
                   'common/arguments.c',
                   'common/event-syntax.c',
                   'common/print.c',
                   'common/run.c',
                   'main.c',
                   'manage/libvirt.c',
                   'manage/list.c',
                   'manage/policy.c',
                   'manage/reload.c',
                 ),
                 trace_sources,
                 c_args: '-DVPERF_VERSION="@0@"'.format(meson.project_version()),
                 dependencies: [
                   vperf,
                   vperf_services,
                   libbpf,
                   dependency('json-glib-1.0', version: '>=1.6'),
                   monitor_libraries,
                   profile_commands,
                 ],
                 build_rpath: '$ORIGIN/../libvirt',
                 install_rpath: '$ORIGIN' / import('fs').relative_to(
                   get_option('prefix') / plugin_dir, get_option('prefix') / get_option('bindir')),
                 install: true)
