# SPDX-License-Identifier: GPL-2.0-or-later
libbpf = dependency('libbpf', version: '>=1.0')
clang = find_program('clang', native: true)
bpftool = find_program('bpftool', '/usr/sbin/bpftool', native: true)

# clang does not look for <asm/types.h> where Debian keeps it.
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
filler_object = custom_target(
  input: 'filler.bpf.c',
  output: 'filler.bpf.o',
  depfile: 'filler.bpf.d',
  command: [clang, '--target=bpf', '-mcpu=v3', '-O2', '-g', '-Wall', '-Werror',
            '-I', meson.project_source_root() / 'include',
            '-I', meson.project_source_root() / 'lib',
            '-idirafter', libbpf.get_variable('includedir'),
            '-idirafter', '/usr/include' / multiarch,
            '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
# Linking drops the DWARF.
filler_linked = custom_target(
  input: filler_object,
  output: 'filler.linked.o',
  command: [bpftool, 'gen', 'object', '@OUTPUT@', '@INPUT@'])
filler_skeleton = custom_target(
  input: filler_linked,
  output: 'filler.skel.h',
  command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', 'filler_bpf'],
  capture: true)

# Tests link these with a double of the filler.
broker_core = files('ceiling.c', 'client.c', 'connection.c', 'peer.c')
broker_includes = include_directories('.')

executable('virtio-perf-broker',
           broker_core, filler_skeleton,
           files('filler.c', 'listener.c', 'main.c', 'sandbox.c'),
           c_args: '-DVPERF_VERSION="@0@"'.format(meson.project_version()),
           dependencies: [vperf, libbpf, dependency('libcap-ng'), dependency('libseccomp'),
                          dependency('libsystemd'), dependency('threads')],
           install: true, install_dir: get_option('sbindir'))

configure_file(input: 'virtio-perf-broker.service.in',
               output: 'virtio-perf-broker.service',
               configuration: {'sbindir': get_option('prefix') / get_option('sbindir')},
               install_dir: 'lib/systemd/system')
install_data('virtio-perf-broker.socket', install_dir: 'lib/systemd/system')
install_data('virtio-perf.sysusers', rename: 'virtio-perf.conf', install_dir: 'lib/sysusers.d')
