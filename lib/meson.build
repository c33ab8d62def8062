# SPDX-License-Identifier: GPL-2.0-or-later
glib = dependency('glib-2.0', version: '>=2.66')
# event/raw-names.c loads the library itself.
cc.has_header('perfmon/pfmlib.h', required: true)

# The list has what the device links. QEMU's build reads it too, and gets no other file.
vperf_sources = files(import('fs').read('device-sources.txt').split(),
                      'agent/frames.c', 'policy/describe.c')
vperf_libraries = [glib, dependency('liburing', version: '>=2.2')]
vperf = declare_dependency(
  link_with: static_library('vperf', vperf_sources, dependencies: vperf_libraries),
  dependencies: vperf_libraries)

# The agent serves a guest's ftrace with these, and "virtio-perf trace" the host's.
libtracefs = dependency('libtracefs', version: '>=1.6', include_type: 'system')
vperf_services = declare_dependency(
  link_with: static_library('vperf-services',
                            files('ftrace/instance.c', 'ftrace/stream.c',
                                  'service/consent.c', 'service/session.c'),
                            dependencies: [vperf, libtracefs]),
  dependencies: vperf)

# The agent names a guest's samples with these, and "virtio-perf record" the host's.
symbols_dependencies = [vperf, dependency('libelf'),
                        cc.find_library('iberty', has_headers: 'libiberty/demangle.h')]
vperf_symbols = declare_dependency(
  link_with: static_library('vperf-symbols',
                            files('symbols/rings.c', 'symbols/symtab.c', 'symbols/tasks.c'),
                            dependencies: symbols_dependencies),
  dependencies: symbols_dependencies)
