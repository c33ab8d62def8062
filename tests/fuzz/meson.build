# SPDX-License-Identifier: GPL-2.0-or-later

# The target NAME is fuzz-NAME.c, with its inputs in corpus/NAME/. It links lib/,
# and may add 'sources', 'dependencies', 'include_directories' and 'link_args'.
fuzz_targets = {
  'broker': {'sources': broker_on_double, 'include_directories': broker_on_double_includes,
             'dependencies': broker_core_dependencies},
  'policy': {},
  'recording': {'sources': [profile_sources, joiner_source], 'dependencies': zlib,
                'include_directories': profile_includes},
  'requests': {'dependencies': frontend_double,
               'link_args': ['-Wl,--wrap=vperf_host_open,--wrap=vperf_host_probe',
                             '-Wl,--wrap=vperf_host_fit,--wrap=vperf_host_room']},
  'trace': {
    'sources': [trace_readers, agent_client_sources, files('../../tools/cli/common/print.c')],
    'include_directories': include_directories('../../tools/cli'),
    'dependencies': dependency('json-glib-1.0'),
  },
}

sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
fuzz_c_args = sanitizers + ['-O1']
fuzz_link_args = sanitizers
fuzz_main = files('replay.c')
if get_option('libfuzzer')
  fuzz_c_args += '-fsanitize=fuzzer-no-link'
  fuzz_link_args += '-fsanitize=fuzzer'
  fuzz_main = []
endif

vperf_sanitized = static_library('vperf-sanitized', vperf_sources,
                                 c_args: fuzz_c_args,
                                 dependencies: vperf_libraries,
                                 build_by_default: false)

foreach name, extra : meson.is_cross_build() ? {} : fuzz_targets
  fuzzer = executable('fuzz-' + name, 'fuzz-' + name + '.c', fuzz_main,
                      extra.get('sources', []),
                      include_directories: extra.get('include_directories', []),
                      c_args: fuzz_c_args,
                      link_args: fuzz_link_args + extra.get('link_args', []),
                      link_with: vperf_sanitized,
                      dependencies: [vperf_libraries, extra.get('dependencies', [])],
                      build_by_default: false)
  if not get_option('libfuzzer')
    test('fuzz-' + name, fuzzer,
         args: meson.current_source_dir() / 'corpus' / name,
         env: {'G_DEBUG': 'fatal-warnings'},
         protocol: 'tap', suite: 'fuzz', timeout: 300)
  endif
endforeach
