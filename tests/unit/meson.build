# SPDX-License-Identifier: GPL-2.0-or-later

foreach name : ['event', 'policy', 'policy-cli', 'policy-file', 'policy-properties', 'policy-raw']
  test(name, executable('test-' + name, 'test-' + name + '.c', dependencies: vperf),
       env: {'POLICIES': meson.project_source_root() / 'policies', 'CLI': cli.full_path()},
       depends: cli, protocol: 'tap', timeout: 300)
endforeach

test('spec', files('test-spec.py'), env: {'CC': ' '.join(cc.cmd_array())})

foreach name : ['rate', 'ring', 'switch-log', 'uring']
  test(name, executable('test-' + name, 'test-' + name + '.c', dependencies: vperf),
       protocol: 'tap')
endforeach

test('agent-client', executable('test-agent-client', 'test-agent-client.c', control_sources,
                                objects: cli.extract_objects('common/print.c'),
                                include_directories: '../../tools/cli',
                                dependencies: [vperf, dependency('json-glib-1.0')]),
     protocol: 'tap')
test('domain-xml', executable('test-domain-xml', 'test-domain-xml.c', dependencies: domain_xml),
     protocol: 'tap')
test('host', executable('test-host', 'test-host.c', dependencies: vperf), protocol: 'tap')
test('saved-state', executable('test-saved-state', 'test-saved-state.c',
                               dependencies: [vperf, frontend_double]),
     env: {'LD_PRELOAD': host_pmu_double.full_path(), 'HOST_PMU_SLOTS': '4'},
     depends: host_pmu_double, protocol: 'tap', timeout: 300)
test('host-refusals', executable('test-host-refusals', 'test-host-refusals.c',
                                 link_args: '-Wl,--wrap=syscall', dependencies: vperf),
     protocol: 'tap')
test('broker', executable('test-broker', 'test-broker.c', broker_on_double,
                          include_directories: broker_on_double_includes,
                          dependencies: [vperf, broker_core_dependencies]),
     protocol: 'tap', timeout: 300)
test('joiner', executable('test-joiner', 'test-joiner.c', joiner_source,
                          dependencies: profile_format),
     protocol: 'tap', timeout: 300)
test('report', executable('test-report', 'test-report.c', dependencies: profile_format),
     env: {'CLI': cli.full_path()}, depends: cli, protocol: 'tap', timeout: 300)
test('symbols', executable('test-symbols', 'test-symbols.c', dependencies: vperf_symbols),
     protocol: 'tap', timeout: 300)
test('monitor', executable('test-monitor', 'test-monitor.c',
                           objects: cli.extract_objects('common/event-syntax.c', 'common/print.c',
                                                        monitor_figures),
                           include_directories: '../../tools/cli', dependencies: vperf),
     protocol: 'tap')
test('tracepoint', executable('test-tracepoint', 'test-tracepoint.c', broker_encoder,
                              include_directories: broker_includes,
                              dependencies: [vperf, broker_core_dependencies]),
     protocol: 'tap')

test('trace', executable('test-trace', 'test-trace.c', '../../tools/cli/trace/page.c',
                         '../../tools/cli/trace/timeline.c',
                         include_directories: '../../tools/cli',
                         dependencies: [vperf, cc.find_library('m')]),
     protocol: 'tap')
