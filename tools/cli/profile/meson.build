# SPDX-License-Identifier: GPL-2.0-or-later
embed = generator(find_program('../../../scripts/embed'),
                  output: '@PLAINNAME@.inc', arguments: '@INPUT@', capture: true)
zlib = dependency('zlib')

# Tests and benchmarks write and read recordings with these.
profile_sources = files('../common/print.c', 'model.c', 'profile-read.c', 'profile-write.c')
joiner_source = files('joiner.c')
profile_includes = include_directories('.', '..')
profile_format = declare_dependency(
  link_with: static_library('profile', profile_sources, include_directories: profile_includes,
                            dependencies: [vperf, zlib]),
  include_directories: profile_includes,
  dependencies: [vperf, zlib])

profile_commands = declare_dependency(
  sources: [
    files(
      'active.c',
      'joiner.c',
      'record.c',
      'recording.c',
      'report.c',
      'report-folded.c',
      'report-html.c',
      'report-pprof.c',
      'report-table.c',
      'sampler.c',
      'sharing.c',
      'stack-tree.c',
      'subjects.c',
    ),
    embed.process('flame-graph.html', 'flame-graph.js', get_option('d3')),
  ],
  dependencies: [profile_format, vperf_symbols])
