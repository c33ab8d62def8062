# SPDX-License-Identifier: GPL-2.0-or-later

# All that reads a guest's bytes. The fuzzer links it too.
trace_readers = files('dat.c', 'dat-layout.c', 'decode.c', 'format.c', 'live.c', 'output.c',
                      'page.c', 'perfetto.c', 'source.c', 'timeline.c')
trace_sources = [trace_readers, files('links.c', 'trace.c')]
