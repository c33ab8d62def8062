/* SPDX-License-Identifier: GPL-2.0-only */
/* What the host did to a vCPU, as trace events of the guest. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM virtio_perf

#if !defined(VPERF_HOST_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define VPERF_HOST_EVENTS_H

#include <linux/tracepoint.h>

#include "internal.h"

/*
 * A ring buffer stamps an event as it is written, so each also says when it
 * happened: on the "local" trace clock, and as an age for any other.
 */
#define VPERF_MOMENT_ASSIGN(moment) do {	\
	__entry->time = (moment)->time;		\
	__entry->age = (moment)->age;		\
	__entry->lost = (moment)->lost;		\
} while (0)

#define VPERF_MOMENT_FORMAT " time=%llu.%09llu age=%llu lost=%u"
#define VPERF_SECONDS (__entry->time / 1000000000)
#define VPERF_NANOSECONDS (__entry->time % 1000000000)

TRACE_EVENT_FN(vcpu_preempt,
	TP_PROTO(const struct vperf_moment *moment, u64 length),
	TP_ARGS(moment, length),

	TP_STRUCT__entry(
		__field(u64, length)
		__field(u64, time)
		__field(u64, age)
		__field(u32, lost)
	),

	TP_fast_assign(
		__entry->length = length;
		VPERF_MOMENT_ASSIGN(moment);
	),

	TP_printk("length=%llu" VPERF_MOMENT_FORMAT, __entry->length,
		  VPERF_SECONDS, VPERF_NANOSECONDS, __entry->age, __entry->lost),
	vperf_preempt_enable, vperf_preempt_disable
);

/* @slept is -1 if the host does not say. */
TRACE_EVENT_FN(vcpu_wakeup,
	TP_PROTO(const struct vperf_moment *moment, u64 halted, int slept),
	TP_ARGS(moment, halted, slept),

	TP_STRUCT__entry(
		__field(u64, halted)
		__field(u64, time)
		__field(u64, age)
		__field(u32, lost)
		__field(int, slept)
	),

	TP_fast_assign(
		__entry->halted = halted;
		__entry->slept = slept;
		VPERF_MOMENT_ASSIGN(moment);
	),

	TP_printk("halted=%llu slept=%d" VPERF_MOMENT_FORMAT,
		  __entry->halted, __entry->slept,
		  VPERF_SECONDS, VPERF_NANOSECONDS, __entry->age, __entry->lost),
	vperf_wakeup_enable, vperf_wakeup_disable
);

TRACE_EVENT_FN(vm_exit,
	TP_PROTO(const struct vperf_moment *moment, const char *reason, u32 code, u64 ip),
	TP_ARGS(moment, reason, code, ip),

	TP_STRUCT__entry(
		__field(unsigned long, ip)
		__field(u64, time)
		__field(u64, age)
		__field(u32, lost)
		__field(u32, code)
		__string(reason, reason)
	),

	TP_fast_assign(
		__entry->ip = ip;
		__entry->code = code;
		vperf_assign_str(reason);
		VPERF_MOMENT_ASSIGN(moment);
	),

	TP_printk("reason=%s code=0x%x ip=%pS" VPERF_MOMENT_FORMAT,
		  __get_str(reason), __entry->code, (void *)__entry->ip,
		  VPERF_SECONDS, VPERF_NANOSECONDS, __entry->age, __entry->lost),
	vperf_exit_enable, vperf_exit_disable
);

TRACE_EVENT_FN(host_page_fault,
	TP_PROTO(const struct vperf_moment *moment, u64 address, u64 ip),
	TP_ARGS(moment, address, ip),

	TP_STRUCT__entry(
		__field(u64, address)
		__field(unsigned long, ip)
		__field(u64, time)
		__field(u64, age)
		__field(u32, lost)
	),

	TP_fast_assign(
		__entry->address = address;
		__entry->ip = ip;
		VPERF_MOMENT_ASSIGN(moment);
	),

	TP_printk("address=0x%llx ip=%pS" VPERF_MOMENT_FORMAT,
		  __entry->address, (void *)__entry->ip,
		  VPERF_SECONDS, VPERF_NANOSECONDS, __entry->age, __entry->lost),
	vperf_fault_enable, vperf_fault_disable
);

TRACE_EVENT_FN(host_event,
	TP_PROTO(const struct vperf_moment *moment, const char *name, const char *fields),
	TP_ARGS(moment, name, fields),

	TP_STRUCT__entry(
		__field(u64, time)
		__field(u64, age)
		__field(u32, lost)
		__string(name, name)
		__string(fields, fields)
	),

	TP_fast_assign(
		vperf_assign_str(name);
		vperf_assign_str(fields);
		VPERF_MOMENT_ASSIGN(moment);
	),

	TP_printk("%s%s" VPERF_MOMENT_FORMAT,
		  __get_str(name), __get_str(fields),
		  VPERF_SECONDS, VPERF_NANOSECONDS, __entry->age, __entry->lost),
	vperf_other_enable, vperf_other_disable
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH trace
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE host-events
#include <trace/define_trace.h>
