/* SPDX-License-Identifier: GPL-2.0-only */
/* The agent's profile.c depends on this event's layout. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM virtio_perf_profile

#if !defined(VPERF_PROFILE_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define VPERF_PROFILE_EVENTS_H

#include <linux/tracepoint.h>

#include "trace.h"

/* @interrupted differs from ip if the interrupt had to wait; 0 if there was none. */
TRACE_EVENT(host_sample,
	TP_PROTO(const struct virtio_perf_profile *record, unsigned long interrupted),
	TP_ARGS(record, interrupted),

	TP_STRUCT__entry(
		__field(u64, after)
		__field(u64, until)
		__field(u64, ip)
		__field(u64, interrupted)
		__field(u32, vcpu)
	),

	TP_fast_assign(
		__entry->after = le64_to_cpu(record->after);
		__entry->until = le64_to_cpu(record->until);
		__entry->ip = le64_to_cpu(record->ip);
		__entry->interrupted = interrupted;
		__entry->vcpu = le16_to_cpu(record->vcpu);
	),

	TP_printk("vcpu=%u after=%llu until=%llu ip=%pS interrupted=%pS",
		  __entry->vcpu, __entry->after, __entry->until,
		  (void *)__entry->ip, (void *)__entry->interrupted)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH trace
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE profile-events
#include <trace/define_trace.h>
