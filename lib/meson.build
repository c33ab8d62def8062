# SPDX-License-Identifier: GPL-2.0-or-later
glib = dependency('glib-2.0', version: '>=2.66')
libpfm = cc.find_library('pfm', has_headers: 'perfmon/pfmlib.h')

# QEMU's build reads the same list.
vperf_sources = files(import('fs').read('sources.txt').split())
vperf_lib = static_library('vperf', vperf_sources, dependencies: [glib, libpfm])
vperf = declare_dependency(link_with: vperf_lib, dependencies: [glib, libpfm])
