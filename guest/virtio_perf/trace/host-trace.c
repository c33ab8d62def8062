// SPDX-License-Identifier: GPL-2.0-only
/* Turning the device's records into trace events, on the guest's clock. */
#include <linux/mm.h>
#include <linux/sched/clock.h>
#include <linux/string.h>

#define CREATE_TRACE_POINTS
#include "host-events.h"

/* Clocks that differ by 20 ppm drift apart by 2 us in this time. */
#define SYNC_LIFETIME	(100 * NSEC_PER_MSEC)
/* Numbers beyond this are more often addresses and flags than amounts. */
#define MAX_DECIMAL	0xffff
#define TEXT_SIZE	(VIRTIO_PERF_REASON_SIZE + \
			 VIRTIO_PERF_TRACE_VALUES * sizeof("=0xffffffffffffffff"))

/* By CPU, as local_clock() is. */
static DEFINE_PER_CPU(struct vperf_clock_sync, syncs);

static u64 read_local_clock(void)
{
	return local_clock();
}

/* False for a record from before a migration, whose clock has gone. */
static bool find_moment(struct vperf_link *link, const struct virtio_perf_trace *record,
			struct vperf_moment *moment)
{
	struct vperf_clock_sync *sync = this_cpu_ptr(&syncs);
	u32 clock_id = le32_to_cpu(record->clock_id);
	u64 time = le64_to_cpu(record->time);

	/* Go by both clocks: ours stands still while the VM is paused. */
	if (sync->clock_id != clock_id || (s64)(time - sync->device) > SYNC_LIFETIME ||
	    local_clock() - sync->guest > SYNC_LIFETIME)
		vperf_clock_sync(link, read_local_clock, sync);

	moment->time = sync->guest + (time - sync->device);
	moment->age = max_t(s64, local_clock() - moment->time, 0);
	moment->lost = le32_to_cpu(record->lost);
	return sync->clock_id == clock_id;
}

static void emit_other(const struct virtio_perf_trace *record, const char *description,
		       const struct vperf_moment *moment)
{
	char words[VIRTIO_PERF_REASON_SIZE], text[TEXT_SIZE];
	char *rest = words, *name;
	size_t length = 0;

	strscpy(words, description, sizeof(words));
	name = strsep(&rest, " ");
	text[0] = '\0';
	for (int i = 0; i < VIRTIO_PERF_TRACE_VALUES && rest; i++) {
		s64 value = le64_to_cpu(record->values[i]);
		bool is_small = value >= -MAX_DECIMAL && value <= MAX_DECIMAL;

		length += scnprintf(text + length, sizeof(text) - length,
				    is_small ? " %s=%lld" : " %s=%#llx", strsep(&rest, " "), value);
	}
	trace_host_event(moment, name, text);
}

/* If the policy withholds this value, the record ends before it. */
static int slept_or_unknown(const struct virtio_perf_trace *record)
{
	if (le16_to_cpu(record->size) < offsetofend(struct virtio_perf_trace, wakeup.slept))
		return -1;
	return !!record->wakeup.slept;
}

static void emit(struct virtio_perf_trace *record, const struct vperf_source *source,
		 const struct vperf_moment *moment)
{
	switch (le16_to_cpu(record->source)) {
	case VIRTIO_PERF_TRACE_PREEMPT:
		trace_vcpu_preempt(moment, le64_to_cpu(record->preempt.length));
		break;
	case VIRTIO_PERF_TRACE_WAKEUP:
		trace_vcpu_wakeup(moment, le64_to_cpu(record->wakeup.halted),
				  slept_or_unknown(record));
		break;
	case VIRTIO_PERF_TRACE_EXIT:
		record->exit.reason[sizeof(record->exit.reason) - 1] = '\0';
		trace_vm_exit(moment, record->exit.reason, le64_to_cpu(record->exit.code),
			      le64_to_cpu(record->exit.ip));
		break;
	case VIRTIO_PERF_TRACE_FAULT:
		trace_host_page_fault(moment, le64_to_cpu(record->fault.address),
				      le64_to_cpu(record->fault.ip));
		break;
	default:
		emit_other(record, source->description, moment);
	}
}

/* To KVM, an access to an emulated device is a page fault too. */
static bool is_device_access(const struct virtio_perf_trace *record)
{
	return le16_to_cpu(record->source) == VIRTIO_PERF_TRACE_FAULT &&
	       !pfn_valid(PHYS_PFN(le64_to_cpu(record->fault.address)));
}

static void take_record(struct vperf_link *link, const void *data, size_t size)
{
	static DEFINE_PER_CPU(u32, unreported_loss);
	struct virtio_perf_trace record = {};
	const struct vperf_source *source;
	struct vperf_moment moment;

	memcpy(&record, data, min(size, sizeof(record)));
	source = vperf_find_source(le16_to_cpu(record.source));
	if (!source || is_device_access(&record)) {
		__this_cpu_add(unreported_loss, le32_to_cpu(record.lost));
	} else if (!find_moment(link, &record, &moment)) {
		__this_cpu_add(unreported_loss, moment.lost + 1);
	} else if ((s64)(moment.time - source->started_at) >= 0) {
		/* An earlier one has waited in the eventq since the last trace. */
		moment.lost += __this_cpu_xchg(unreported_loss, 0);
		emit(&record, source, &moment);
	}
}

bool vperf_host_trace(struct vperf_link *link, const void *buffer, size_t length)
{
	const size_t head = offsetof(struct virtio_perf_trace, values);
	const struct virtio_perf_trace *first = buffer;
	bool has_more = length >= head && le16_to_cpu(first->flags) & VIRTIO_PERF_TRACE_MORE;

	while (length >= head) {
		const struct virtio_perf_trace *record = buffer;
		size_t size = le16_to_cpu(READ_ONCE(record->size));

		if (size < head || size > length || !IS_ALIGNED(size, 8))
			break;
		take_record(link, buffer, size);
		buffer += size;
		length -= size;
	}
	return has_more;
}
