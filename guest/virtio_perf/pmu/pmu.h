/* SPDX-License-Identifier: GPL-2.0-only */
/* The PMUs that perf sees, and the device's counters behind their events. */
#ifndef VPERF_PMU_H
#define VPERF_PMU_H

/* All of these may sleep. */

/* For the first device. The PMUs stay, since their events can outlive it. */
int vperf_pmus_register(void);
void vperf_pmus_unregister(void);
/* Asks the device what it offers now, and shows that in sysfs. */
int vperf_pmus_update(void);

void vperf_counters_start(void);
void vperf_counters_stop(void);
void vperf_counters_recheck(void);

#endif
