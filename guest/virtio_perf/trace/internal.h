/* SPDX-License-Identifier: GPL-2.0-only */
/* Host events: host-sources.c asks for them, and host-trace.c emits them. */
#ifndef VPERF_TRACE_INTERNAL_H
#define VPERF_TRACE_INTERNAL_H

#include "trace.h"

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

/* exit-hook.c; these may sleep. */
int vperf_exit_hook_register(void (*function)(void));
void vperf_exit_hook_unregister(void);
/* The function runs in each child of that process, as it exits. 0 is no process. */
void vperf_exit_hook_set_tool(unsigned int event, pid_t tool);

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

#endif
