/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Where a trace goes. */
#ifndef VPERF_CLI_TRACE_OUTPUT_H
#define VPERF_CLI_TRACE_OUTPUT_H

#include <stdio.h>

#include "source.h"

struct TraceOutput {
    /* Of TraceSource, the host first. Only those that start are written. */
    GPtrArray *sources;
    bool converts_times;    /* itself, as the events come */
    /* The first failure. After it, only finish() is called. */
    GError *error;

    void (*begin)(TraceOutput *output, TraceSource *source);
    /* Returns the size of the whole pages that it has kept. */
    size_t (*write)(TraceOutput *output, TraceSource *source, unsigned cpu,
                    const uint8_t *pages, size_t size);
    /* Optional. Called often. */
    void (*tick)(TraceOutput *output);
    /* Leaves every file readable. */
    void (*finish)(TraceOutput *output);
};

/* Free each with trace_output_free(), once it has finished. */
TraceOutput *trace_dat_new(GPtrArray *sources, const char *path);
TraceOutput *trace_perfetto_new(GPtrArray *sources, const char *path);
TraceOutput *trace_live_new(GPtrArray *sources, FILE *stream);
void trace_output_free(TraceOutput *output);

/* The file of one source. */
char *trace_dat_path(const char *path, const TraceSource *source);

/* For the outputs themselves. The first two note a failure, from errno. */
void trace_output_fail(TraceOutput *output, const char *path);
int trace_output_create(TraceOutput *output, const char *path);
/* Returns how much it wrote; if that is not all, errno says why. */
size_t trace_write_at(int fd, const void *data, size_t size, uint64_t offset);

#endif
