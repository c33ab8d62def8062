/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The bytes of a trace.dat file, as in trace-cmd.dat.v7(5): a head, each CPU's
 * pages, and a tail. libtracecmd exports no way to write one.
 */
#ifndef VPERF_CLI_TRACE_DAT_LAYOUT_H
#define VPERF_CLI_TRACE_DAT_LAYOUT_H

#include "source.h"

typedef struct DatExtent {
    uint64_t offset;
    uint64_t size;
} DatExtent;

typedef struct DatLayout {
    uint64_t trace_id;      /* a source's ID is this plus its index */
    DatExtent *cpus;

    /* From dat_head(). */
    GByteArray *options;
    uint64_t options_link;  /* where the tail's offset goes */
    uint64_t data_section;
    uint64_t data_size_link;
} DatLayout;

/* Ends at the boundary of a page. */
GByteArray *dat_head(DatLayout *layout, const TraceSource *source);

/* For that offset, where the pages end. It thins the source's timeline. */
GByteArray *dat_tail(const DatLayout *layout, TraceSource *source,
                     const GPtrArray *sources, uint64_t offset,
                     bool with_tasks);

/* A bound on the tail's size, without the tasks and the guests. */
size_t dat_tail_room(const TraceSource *source);

#endif
