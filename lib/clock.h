/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The clock that a guest reads: CLOCK_MONOTONIC, but from the device's start,
 * so that the guest does not learn the host's uptime.
 */
#ifndef VPERF_CLOCK_H
#define VPERF_CLOCK_H

#include <stdint.h>

typedef struct VPerfClock {
    uint32_t id;        /* random, and never 0 */
    uint64_t epoch;     /* CLOCK_MONOTONIC at this clock's 0 */
} VPerfClock;

/* All times are in nanoseconds. */
uint64_t vperf_monotonic_time(void);

void vperf_clock_start(VPerfClock *clock);

static inline uint64_t vperf_clock_read(const VPerfClock *clock)
{
    return vperf_monotonic_time() - clock->epoch;
}

#endif
