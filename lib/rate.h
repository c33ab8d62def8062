/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A rate limit that allows short bursts. Times are in microseconds. */
#ifndef VPERF_RATE_H
#define VPERF_RATE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct VPerfRate {
    int64_t interval_ns;
    int64_t burst_ns;
    int64_t paid_until_ns;  /* when all that was taken will have been earned */
} VPerfRate;

/* Sets the limit, and forgives nothing that was taken under an earlier one. */
void vperf_rate_set(VPerfRate *rate, uint32_t per_second, uint32_t burst);

/* Takes one and returns 0, or returns how long to wait for it. */
int64_t vperf_rate_take(VPerfRate *rate, int64_t now);

/* Takes what has been used since a past time, even if that makes a debt. */
void vperf_rate_charge(VPerfRate *rate, int64_t since, uint32_t count);

/* How many could be taken at once. */
uint32_t vperf_rate_available(const VPerfRate *rate, int64_t now);

/* Whether less than half a burst is available. */
bool vperf_rate_is_low(const VPerfRate *rate, int64_t now);

/* Whether one in this time is more than an equal share of the rate. */
bool vperf_rate_exceeds_share(const VPerfRate *rate, int64_t time,
                              unsigned shares);

/* Whether a whole burst is available. */
bool vperf_rate_is_rested(const VPerfRate *rate, int64_t now);

#endif
