/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A guest's time as the host's. Between two clock samples, both clocks are
 * taken to run at a steady rate, unless they differ too much for that.
 */
#ifndef VPERF_CLI_TRACE_TIMELINE_H
#define VPERF_CLI_TRACE_TIMELINE_H

#include "agent/agent.h"

typedef struct TimelinePoint {
    int64_t guest_ns;
    int64_t offset_ns;      /* the host's time less the guest's */
} TimelinePoint;

/* Starts zeroed. Without a point, it leaves times as they are. */
typedef struct Timeline {
    TimelinePoint *points;
    unsigned count;
    /* Each is the worst so far. */
    uint64_t sample_error_ns;
    uint64_t thinning_error_ns;
    uint64_t jump_ns;
    uint64_t step_ns;       /* between neighbouring offsets */
} Timeline;

bool timeline_add(Timeline *timeline, const VPerfClockFrame *sample,
                  GError **error);
void timeline_clear(Timeline *timeline);

/* Keeps at most that many points, at least 2, and widens the bound to match. */
void timeline_thin(Timeline *timeline, unsigned limit);

uint64_t timeline_convert(const Timeline *timeline, uint64_t guest_ns);

/* The bound is wider for times that were converted before the next sample. */
uint64_t timeline_error_ns(const Timeline *timeline, bool as_they_came);

#endif
