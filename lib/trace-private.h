/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What session-trace.c and session-source.c share. */
#ifndef VPERF_TRACE_PRIVATE_H
#define VPERF_TRACE_PRIVATE_H

#include "session-private.h"
#include "session-trace.h"

typedef struct VPerfTracedVcpu {
    int pair;
    pid_t thread;           /* the one that the sources are on, or 0 */
    VPerfSwitchLog switches;
    uint64_t lost;          /* since the last record that the guest got */

    uint64_t announced_at;  /* times are on CLOCK_MONOTONIC */
    uint64_t echo_at;       /* the first event after that */
    unsigned unannounced;
    bool needs_interrupt;
} VPerfTracedVcpu;

struct VPerfTrace {
    /* Guards all. What only slow functions change, they may read without it. */
    GMutex lock;
    uint64_t running;
    /* By source: a tracepoint's name, then those of its fields. */
    GStrv selections[VIRTIO_PERF_TRACE_SOURCES];
    uint64_t started_at[VIRTIO_PERF_TRACE_SOURCES];
    bool has_pipe;
    int new_pipe;
    bool has_news;
    uint64_t records;
    uint64_t lost;
    VPerfTracedVcpu vcpus[];
};

#endif
