# SPDX-License-Identifier: GPL-2.0-or-later
consent_directory = get_option('prefix') / get_option('sysconfdir') / 'virtio-perf'
agent = executable('virtio-perf-agent',
                   files(
                     'count.c',
                     'count-cpu.c',
                     'main.c',
                     'profile.c',
                     'services.c',
                   ),
                   c_args: ['-DVPERF_VERSION="@0@"'.format(meson.project_version()),
                            '-DCONSENT_PATH="@0@"'.format(consent_directory / 'agent.conf')],
                   dependencies: [vperf_services, libtracefs, vperf_symbols],
                   install: true, install_dir: get_option('sbindir'))

configure_file(input: 'virtio-perf-agent.service.in',
               output: 'virtio-perf-agent.service',
               configuration: {'sbindir': get_option('prefix') / get_option('sbindir')},
               install_dir: 'lib/systemd/system')
install_data('agent.conf', install_dir: consent_directory)
install_data('allow-all.conf', install_dir: get_option('datadir') / 'virtio-perf/agent')
