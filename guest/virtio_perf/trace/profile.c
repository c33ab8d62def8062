// SPDX-License-Identifier: GPL-2.0-only
/*
 * The host's profiler has sampled this vCPU. The agent, if it is allowed to
 * help, has a perf event on this tracepoint, which takes the stack.
 */
#include <linux/ptrace.h>

#define CREATE_TRACE_POINTS
#include "profile-events.h"

void vperf_profile_sampled(const struct virtio_perf_profile *record, struct pt_regs *regs)
{
	trace_host_sample(record, regs ? instruction_pointer(regs) : 0);
}
