# SPDX-License-Identifier: GPL-2.0-or-later
executable('virtio-perf',
           files(
             'main.c',
             'print.c',
           ),
           c_args: '-DVPERF_VERSION="@0@"'.format(meson.project_version()),
           dependencies: [vperf, dependency('json-glib-1.0', version: '>=1.6')],
           install: true)
