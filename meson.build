# SPDX-License-Identifier: GPL-2.0-or-later
project('virtio-perf', 'c',
        version: '0.3.0',
        license: 'GPL-2.0-or-later',
        meson_version: '>=1.4',
        default_options: ['c_std=gnu23', 'warning_level=2', 'werror=true',
                          'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
if cc.get_id() == 'gcc' and cc.version().version_compare('<16') and not get_option('older_gcc')
  error('virtio-perf needs GCC 16, and this is @0@. '.format(cc.version()),
        'Set CC, or pass -Dolder_gcc=true to build with a distribution\'s GCC 14 or 15.')
endif

# As in QEMU, which compiles the device too. It does so as C11, so that part stays C11.
add_project_arguments('-D_GNU_SOURCE', '-Wno-unused-parameter',
                      '-Wno-missing-field-initializers', '-Wno-sign-compare',
                      '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wundef',
                      '-Wwrite-strings', '-Wformat-security', '-Wvla',
                      language: 'c')
add_project_arguments('-I' + meson.project_source_root() / 'include',
                      '-I' + meson.project_source_root() / 'lib',
                      language: 'c')
project_includes = include_directories('include', 'lib')

subdir('lib')
subdir('policies')
subdir('guest/agent')
subdir('tools')

if get_option('tests')
  subdir('tests/doubles')
  subdir('tests/unit')
  subdir('tests/fuzz')
  subdir('tests/system')
  subdir('bench')
endif

if get_option('kernel_headers') != ''
  custom_target('module',
                output: 'virtio_perf.ko',
                command: [find_program('scripts/build-module'),
                          get_option('kernel_headers'), '@OUTDIR@'],
                build_by_default: true,
                build_always_stale: true)
endif

if get_option('qemu_source') != ''
  run_target('qemu',
             command: [find_program('scripts/build-qemu'), get_option('qemu_source'),
                       meson.project_build_root() / 'qemu-build'])
endif
