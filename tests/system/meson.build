# SPDX-License-Identifier: GPL-2.0-or-later

# Static, so that starting it adds only a few thousand instructions.
executable('virtio-perf-workload', 'programs/workload.c',
           c_args: ['-fno-omit-frame-pointer', '-mno-omit-leaf-frame-pointer',
                    '-fno-optimize-sibling-calls'],
           link_args: '-static-pie',
           install: true, install_tag: 'tests')

executable('virtio-perf-api', 'programs/api.c',
           install: true, install_tag: 'tests')

executable('virtio-perf-broker-peer', 'programs/broker-peer.c',
           dependencies: vperf,
           install: true, install_tag: 'tests')

executable('virtio-perf-snapshots', 'programs/snapshots.c',
           install: true, install_tag: 'tests')

executable('virtio-perf-rogue', 'programs/rogue.c', 'programs/bare-driver.c',
           link_args: '-static', install: true, install_tag: 'tests')

# The name makes the CLI take it for a QEMU.
executable('qemu-system-simulated', 'programs/simulated-qemu.c',
           dependencies: dependency('threads'), link_args: '-static',
           install: true, install_dir: doubles_dir, install_tag: 'tests')
executable('virtio-perf-soak', 'programs/soak.c',
           link_args: '-static', install: true, install_tag: 'tests')

executable('virtio-perf-kexec', 'programs/kexec.c',
           install: true, install_tag: 'tests')
