# SPDX-License-Identifier: GPL-2.0-or-later
install_data('default.conf', 'cache-studies.conf', 'developer.conf',
             install_dir: get_option('datadir') / 'virtio-perf/policies')
