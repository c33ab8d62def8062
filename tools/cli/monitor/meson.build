# SPDX-License-Identifier: GPL-2.0-or-later

# A unit test links these too.
monitor_figures = files('columns.c', 'events.c', 'report.c')
monitor_sources = [
  monitor_figures,
  bpf_skeleton.process('tally.bpf.c'),
  files(
    'counters.c',
    'csv.c',
    'export.c',
    'json.c',
    'metrics.c',
    'peer.c',
    'programs.c',
    'stat.c',
    'table.c',
    'tally.c',
    'top.c',
    'watcher.c',
    'write.c',
  ),
]
monitor_libraries = [dependency('gio-2.0'), dependency('libmicrohttpd'), dependency('ncursesw')]

configure_file(input: 'virtio-perf-export.service.in',
               output: 'virtio-perf-export.service',
               configuration: {'bindir': get_option('prefix') / get_option('bindir'),
                               'sysconfdir': get_option('prefix') / get_option('sysconfdir')},
               install_dir: 'lib/systemd/system')
