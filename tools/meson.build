# SPDX-License-Identifier: GPL-2.0-or-later
libbpf = dependency('libbpf', version: '>=1.0')

# clang does not look for <asm/types.h> where Debian keeps it.
multiarch = host_machine.cpu_family() + '-linux-gnu'
bpf_skeleton = generator(
  find_program('../scripts/bpf-skeleton'),
  output: '@BASENAME@.skel.h',
  depfile: '@BASENAME@.d',
  arguments: ['@INPUT@', '@OUTPUT@',
              find_program('bpftool', '/usr/sbin/bpftool', native: true).full_path(),
              find_program('clang', native: true).full_path(),
              '--target=bpf', '-mcpu=v3', '-O2', '-g', '-Wall', '-Werror',
              '-I', meson.project_source_root() / 'include',
              '-I', meson.project_source_root() / 'lib',
              '-idirafter', libbpf.get_variable('includedir'),
              '-idirafter', '/usr/include' / multiarch,
              '-MD', '-MF', '@DEPFILE@'])

subdir('broker')
subdir('libvirt')
subdir('cli')

install_data('cli/completion.bash', rename: 'virtio-perf',
             install_dir: get_option('datadir') / 'bash-completion/completions')
# The pages quote each program's --help.
if meson.can_run_host_binaries()
  subdir('man')
endif
