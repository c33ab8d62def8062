# SPDX-License-Identifier: GPL-2.0-or-later
# Tests link these with a double of the filler and the supervisor.
broker_encoder = files('encoder.c')
broker_core = files('ceiling.c', 'client.c', 'connection.c', 'peer.c', 'tracer.c') + broker_encoder
broker_core_dependencies = dependency('libtraceevent', version: '>=1.6', include_type: 'system')
broker_includes = include_directories('.')

broker = executable(
  'virtio-perf-broker',
  broker_core, bpf_skeleton.process('filler.bpf.c'),
  files('filler.c', 'listener.c', 'main.c', 'sandbox.c', 'supervisor.c', 'workers.c'),
  c_args: '-DVPERF_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [vperf, libbpf, dependency('libcap-ng'), dependency('libseccomp'),
                 dependency('libsystemd'), dependency('threads'),
                 broker_core_dependencies],
  install: true, install_dir: get_option('sbindir'))

configure_file(input: 'virtio-perf-broker.service.in',
               output: 'virtio-perf-broker.service',
               configuration: {'sbindir': get_option('prefix') / get_option('sbindir')},
               install_dir: 'lib/systemd/system')
install_data('virtio-perf-broker.socket', install_dir: 'lib/systemd/system')
install_data('virtio-perf.sysusers', rename: 'virtio-perf.conf', install_dir: 'lib/sysusers.d')
