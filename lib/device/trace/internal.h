/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef VPERF_TRACE_INTERNAL_H
#define VPERF_TRACE_INTERNAL_H

#include "trace.h"

typedef struct VPerfTracedVcpu {
    /* Under the setup lock: the thread that the sources are on, or 0. */
    pid_t thread;
    /* Under the vCPU's lock: */
    VPerfSwitchLog switches;

    /* Under the front end's lock. Times are on CLOCK_MONOTONIC. */
    GByteArray *backlog;    /* records that wait for buffers, back to back */
    size_t sent;            /* bytes of the backlog, during a flush */
    uint64_t lost;          /* since the last record that the guest got */
    uint64_t announced_at;  /* the last interrupt */
    uint64_t echo_at;       /* the first event after that */
    unsigned unannounced;
    bool needs_interrupt;
} VPerfTracedVcpu;

struct VPerfTrace {
    VPerfVm *vm;
    VPerfLink *link;
    _Atomic uint64_t running;
    _Atomic uint64_t awaited;   /* their records come before the response */
    _Atomic uint64_t started_at[VIRTIO_PERF_TRACE_SOURCES];

    /* Under the setup lock: */
    /* By source: a tracepoint's name, then those of its fields. */
    GStrv selections[VIRTIO_PERF_TRACE_SOURCES];
    bool broker_is_tracing;
    int new_pipe;           /* until the main loop takes it, or -1 */
    bool has_news;

    /* Under the front end's lock: the broker's records come through this. */
    int pipe;
    unsigned pipe_watch;

    VPerfTracedVcpu vcpus[];
};

/* record.c */

/* Makes a record ready for its vCPU, or returns false to skip it. */
bool vperf_trace_admit(VPerfTrace *trace, VPerfBrokerRecord *record);

#endif
