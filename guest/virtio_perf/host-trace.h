/* SPDX-License-Identifier: GPL-2.0-only */
/* Host events: host-sources.c asks for them, and host-trace.c emits them. */
#ifndef VPERF_HOST_TRACE_H
#define VPERF_HOST_TRACE_H

#include "compat.h"
#include "standard-headers/linux/virtio_perf.h"

struct vperf_moment {
	u64 time;	/* on local_clock() */
	u64 age;
	u32 lost;
};

struct vperf_source {
	u64 started_at;	/* on local_clock() */
	/* The tracepoint's name, then those of its fields. */
	char description[VIRTIO_PERF_REASON_SIZE];
};

/* host-sources.c; these may sleep. */

/* Starts what the enabled events need and the device is not running. */
void vperf_sources_recheck(void);
u64 vperf_sources_lost(void);
void vperf_sources_exit(void);

/* The tracing core calls these for an event's first user, and after its last. */
int vperf_preempt_enable(void);
void vperf_preempt_disable(void);
int vperf_wakeup_enable(void);
void vperf_wakeup_disable(void);
int vperf_exit_enable(void);
void vperf_exit_disable(void);
int vperf_fault_enable(void);
void vperf_fault_disable(void);
int vperf_other_enable(void);
void vperf_other_disable(void);

/* Any context. NULL unless it is running. */
const struct vperf_source *vperf_find_source(unsigned int number);

/*
 * host-trace.c. Emits the records of an eventq buffer, on that queue's CPU and
 * with interrupts off. Returns whether the device has more.
 */
bool vperf_host_trace(const void *buffer, size_t length);

#endif
