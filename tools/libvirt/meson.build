# SPDX-License-Identifier: GPL-2.0-or-later
libvirt = dependency('libvirt', required: get_option('libvirt'))
libxml = dependency('libxml-2.0', required: get_option('libvirt'))
plugin_dir = 'lib/virtio-perf'

if libvirt.found() and libxml.found()
  domain_xml = declare_dependency(sources: files('domain-xml.c'),
                                  include_directories: '.',
                                  dependencies: [libxml, dependency('json-glib-1.0')])
  shared_module('virtio-perf-libvirt', 'plugin.c',
                name_prefix: '',
                dependencies: [domain_xml, libvirt, vperf],
                install: true,
                install_dir: plugin_dir)
else
  domain_xml = disabler()
endif
