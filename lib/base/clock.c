/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base.h"

#include <glib.h>
#include <time.h>

uint64_t vperf_monotonic_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

void vperf_clock_start(VPerfClock *clock)
{
    clock->id = g_random_int() ?: 1;
    clock->epoch = vperf_monotonic_time();
}
