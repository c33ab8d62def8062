# SPDX-License-Identifier: GPL-2.0-or-later
executable('virtio-perf',
           files(
             'ask.c',
             'doctor.c',
             'doctor-guest.c',
             'doctor-host.c',
             'doctor-verify.c',
             'guests.c',
             'list.c',
             'main.c',
             'member.c',
             'print.c',
             'reload.c',
           ),
           c_args: '-DVPERF_VERSION="@0@"'.format(meson.project_version()),
           dependencies: [vperf, dependency('json-glib-1.0', version: '>=1.6')],
           install: true)
