/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * When the host took a thread off its CPU, and when it put it back.
 *
 * The kernel's switch records hold a time and nothing of the other task. They
 * overwrite each other, so a thread that only sleeps needs nobody to read them.
 */
#ifndef VPERF_SWITCH_LOG_H
#define VPERF_SWITCH_LOG_H

#include <glib.h>
#include <sys/types.h>

#include "ring.h"

typedef struct VPerfSwitchLog {
    VPerfRing *ring;    /* NULL while closed */
    uint64_t seen;      /* the ring's head at the last reading */
} VPerfSwitchLog;

typedef struct VPerfPreemption {
    uint64_t start;     /* on CLOCK_MONOTONIC */
    uint64_t length;
} VPerfPreemption;

#define VPERF_MAX_PREEMPTIONS 128

/* The event to open on the thread. */
struct perf_event_attr vperf_switch_log_attr(void);

/* The log keeps the event alive, so fd can be closed. Sets errno. */
bool vperf_switch_log_open(VPerfSwitchLog *log, int fd);
void vperf_switch_log_close(VPerfSwitchLog *log);

/*
 * Only on the thread itself. Gives the preemptions since the last call, the
 * latest first, and returns their number. Sets *overrun if some are gone.
 */
unsigned vperf_switch_log_read(VPerfSwitchLog *log,
                               VPerfPreemption found[VPERF_MAX_PREEMPTIONS],
                               bool *overrun);

#endif
