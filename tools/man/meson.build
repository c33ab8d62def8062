# SPDX-License-Identifier: GPL-2.0-or-later
from_help = find_program('from-help.py')
pages = {'virtio-perf.1': cli, 'virtio-perf-agent.8': agent, 'virtio-perf-broker.8': broker}

foreach page, program : pages
  custom_target(input: page + '.in',
                output: page,
                command: [from_help, '@INPUT@', program, meson.project_version()],
                capture: true,
                install: true,
                install_dir: get_option('mandir') / 'man' + page.split('.')[1])
endforeach
