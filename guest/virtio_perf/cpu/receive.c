// SPDX-License-Identifier: GPL-2.0-only
/* Taking what the device has left for a CPU, in its eventq and in its batch. */
#include <linux/sched/clock.h>

#include "../trace/trace.h"
#include "internal.h"

/* Handling a record can cause the next, which brings its own interrupt. */
#define MAX_RECORDS_AT_ONCE	256
/* No record of the device has this type. */
#define RECORD_ALREADY_SEEN	U16_MAX

void vperf_cpu_snapshot(void *unused)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);

	vperf_enter(cpu);
	vperf_snapshot(cpu);
	vperf_leave(cpu);
}

static void take_sample(struct vperf_cpu *cpu, const struct vperf_overflow *at)
{
	if (likely(le16_to_cpu(at->sample->counter) < VIRTIO_PERF_MAX_COUNTERS))
		vperf_alarm_rang(cpu, at->sample, vperf_sample_events(cpu, at));
}

/* Dates a sample by its distance from the last snapshot. */
static u64 batched_time(struct vperf_cpu *cpu, __le32 time)
{
	s32 ticks = le32_to_cpu(time) - le32_to_cpu(cpu->link.page->batch_time);
	u64 when = cpu->snapshot_time + (s64)ticks * BIT_ULL(VIRTIO_PERF_BATCH_TIME_SHIFT);

	/* The host's clock runs on through a pause, and jumps at a migration. */
	cpu->batched_until = max(min(when, sched_clock()), cpu->batched_until);
	return cpu->batched_until;
}

static noinline void take_batch(struct vperf_cpu *cpu)
{
	const __le32 *head = &cpu->link.page->batch_head;
	u32 end = le32_to_cpu(READ_ONCE(*head));
	u32 room = cpu->link.batch ? VIRTIO_PERF_BATCH_SIZE : 0;

	if (end - cpu->batch_tail > room)
		cpu->batch_tail = end - room;

	vperf_cpu_snapshot(NULL);
	for (; cpu->batch_tail != end; cpu->batch_tail++) {
		struct virtio_perf_batched_sample batched =
			cpu->link.batch->samples[cpu->batch_tail % VIRTIO_PERF_BATCH_SIZE];
		unsigned int id = le16_to_cpu(batched.counter) % VIRTIO_PERF_MAX_COUNTERS;
		struct virtio_perf_sample sample = {
			.counter = batched.counter,
			.flags = VIRTIO_PERF_SAMPLE_BATCHING,
			.value = batched.value,
			.period = cpu_to_le64(cpu->alarms[id].period),
			.ip = batched.ip,
		};
		struct vperf_overflow at = { .sample = &sample };

		/* One that was overwritten shows as a missed deadline. */
		barrier();
		if (le32_to_cpu(READ_ONCE(*head)) - cpu->batch_tail > VIRTIO_PERF_BATCH_SIZE)
			continue;
		at.batched_at = batched_time(cpu, batched.time) ?: 1;
		take_sample(cpu, &at);
	}
}

static void take_eventq(struct vperf_cpu *cpu, struct pt_regs *regs)
{
	bool device_has_more = false;

	for (int i = 0; i < MAX_RECORDS_AT_ONCE; i++) {
		unsigned int length;
		union vperf_record *record = vperf_link_take_record(&cpu->link, &length);
		u16 type;

		if (!record)
			break;

		type = le16_to_cpu(record->type);
		if (likely(type == VIRTIO_PERF_RECORD_SAMPLE && length >= sizeof(record->sample))) {
			struct virtio_perf_sample sample = record->sample;

			take_sample(cpu, &(struct vperf_overflow){ &sample, regs });
		} else if (type == VIRTIO_PERF_RECORD_PROFILE &&
			   length >= sizeof(record->profile)) {
			vperf_profile_sampled(&record->profile, regs);
		} else if (type == VIRTIO_PERF_RECORD_TRACE) {
			length = min_t(size_t, length, sizeof(*record));
			device_has_more |= vperf_host_trace(&cpu->link, record, length);
		}
		vperf_link_return_record(&cpu->link, record);
	}
	/* Only now: an exit for each few records could make more than it takes. */
	if (unlikely(device_has_more))
		vperf_notify(cpu->link.eventq);
}

void vperf_take_batch(struct vperf_cpu *cpu)
{
	if (vperf_begin_sampling(cpu)) {
		take_batch(cpu);
		vperf_end_sampling(cpu);
	}
}

/* For a task switch. The interrupt that is on its way will empty the eventq. */
void vperf_peek_samples(struct vperf_cpu *cpu)
{
	union vperf_record *record;

	if (!cpu->link.page || !vperf_begin_sampling(cpu))
		return;
	if (vperf_batch_is_waiting(cpu))
		take_batch(cpu);
	for (unsigned int i = 0; (record = vperf_link_peek_record(&cpu->link, i)); i++) {
		struct virtio_perf_sample sample = record->sample;

		if (le16_to_cpu(sample.type) == VIRTIO_PERF_RECORD_SAMPLE) {
			record->type = cpu_to_le16(RECORD_ALREADY_SEEN);
			take_sample(cpu, &(struct vperf_overflow){ &sample });
		}
	}
	vperf_end_sampling(cpu);
}

/* @regs is NULL outside the eventq's interrupt. */
void vperf_take_samples(struct vperf_cpu *cpu, struct pt_regs *regs)
{
	if (cpu->link.page && vperf_begin_sampling(cpu)) {
		if (vperf_batch_is_waiting(cpu))
			take_batch(cpu);
		take_eventq(cpu, regs);
		vperf_end_sampling(cpu);
	}
}
