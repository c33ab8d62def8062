// SPDX-License-Identifier: GPL-2.0-only
/*
 * Telling the device when to sample.
 *
 * Each counter has one alarm in the device, which must not ring later than
 * the earliest deadline of its events. Setting it costs an exit to the VMM, so
 * it is left alone when it is merely early: most time slices end before it
 * rings, and a ring that no event is due for only sets it anew.
 */
#include "internal.h"

/* An alarm that is late by the usual skid of an interrupt is on time. */
#define MAX_SKID	2048
/* After this many rings, setting an alarm adds little to their cost. */
#define SETTLED_RINGS	32
/* The core moves a period towards its frequency at each sample that interrupts. */
#define TUNING_SAMPLES	16

bool vperf_batches_are_collected;

/* A steady lateness leaves the distance between samples as it is. */
static bool keeps_pace(const struct vperf_alarm *alarm, const struct vperf_use *use)
{
	return alarm->next - use->deadline <= use->period / 8;
}

/* @fixed is the result of vperf_sample_events(). */
void vperf_alarm_rang(struct vperf_cpu *cpu, const struct virtio_perf_sample *sample,
		      const struct vperf_use *fixed)
{
	unsigned int id = le16_to_cpu(sample->counter);
	struct vperf_alarm *alarm = &cpu->alarms[id];
	u64 value = le64_to_cpu(sample->value);

	if (value <= alarm->set_at || value < alarm->rang_at || !(cpu->used & BIT_ULL(id)))
		return;

	alarm->rings++;
	alarm->rang_at = value;
	alarm->period = le64_to_cpu(sample->period);
	alarm->next = value + alarm->period;
	alarm->throttled = sample->flags & VIRTIO_PERF_SAMPLE_THROTTLED;
	cpu->throttled_samples += alarm->throttled;
	/* The common case, which check_alarm() would leave alone. */
	if (fixed && cpu->users[id] == 1 && !vperf_counter_has_batch(fixed->counter) &&
	    keeps_pace(alarm, fixed))
		return;

	cpu->alarms_due |= BIT_ULL(id);
	cpu->just_sampled |= BIT_ULL(id);
	if (sample->flags & VIRTIO_PERF_SAMPLE_BATCHING) {
		cpu->quiet |= BIT_ULL(id);
		vperf_batch_collect_soon(cpu);
	}
}

static noinline void set_alarm(struct vperf_cpu *cpu, unsigned int id, u64 deadline, u64 period,
			       bool may_batch)
{
	struct virtio_perf_request request = {
		.op = cpu_to_le16(VIRTIO_PERF_OP_SET_PERIOD),
		.counter = cpu_to_le16(id),
		.set_period.deadline = cpu_to_le64(deadline),
		.set_period.period = cpu_to_le64(period),
		.set_period.flags = cpu_to_le64(may_batch ? VIRTIO_PERF_PERIOD_BATCH : 0),
	};

	if (vperf_link_request(&cpu->link, &request))
		return;

	cpu->quiet &= ~BIT_ULL(id);
	cpu->alarms[id] = (struct vperf_alarm) {
		.next = deadline,
		.set_at = le64_to_cpu(cpu->link.page->readings[id].value),
		.may_batch = may_batch,
	};
}

static u64 allowed_skid(const struct vperf_use *use)
{
	return min_t(u64, use->period / 16, MAX_SKID);
}

static void set_alarm_for(struct vperf_cpu *cpu, const struct vperf_event *ve,
			  const struct vperf_use *use, bool may_batch)
{
	/* An overdue period may have ended before this counter began. */
	u64 deadline = max_t(s64, use->deadline, use->value + 1);
	u64 period = vperf_wanted_period(ve, use);

	/*
	 * An event that is refreshed after each sample is off for much the same
	 * stretch each time. Allow for that, and the alarm stays right.
	 */
	if (atomic_read(&ve->event->event_limit) == 1 && use->gap && use->gap < period / 16) {
		deadline += allowed_skid(use) / 2;
		period += use->gap;
	}
	set_alarm(cpu, use->counter->id, deadline, period, may_batch);
}

static bool is_good_enough(const struct vperf_cpu *cpu, const struct vperf_event *ve,
			   const struct vperf_use *use, bool may_batch)
{
	const struct vperf_alarm *alarm = &cpu->alarms[use->counter->id];
	bool just_rang = cpu->just_sampled & use->bit;
	s64 late = alarm->next - use->deadline;
	u64 least = use->counter->min_period;

	if (!alarm->next || (alarm->may_batch != may_batch && (just_rang || !may_batch)))
		return false;
	/* A wasted ring costs more than setting the alarm, and a quiet one goes unheard. */
	if (late < -(s64)vperf_early_margin(ve, use))
		return !just_rang && !(cpu->quiet & use->bit) &&
		       alarm->next - use->value > 2 * use->last_run;
	if (!just_rang)
		return late <= (s64)(ve->event->attr.freq ? use->period / 8 : allowed_skid(use));
	/* The margins are for a period that is still moving. */
	if (ve->event->attr.freq && alarm->rings >= SETTLED_RINGS && !alarm->throttled &&
	    abs(late) > use->period / 16)
		return false;
	return late < 0 || keeps_pace(alarm, use) || alarm->throttled ||
	       (use->period < least && alarm->period <= least);
}

static void check_alarm(struct vperf_cpu *cpu, unsigned int id)
{
	struct vperf_event *ve, *first_ve = NULL;
	struct vperf_use *first = NULL;
	unsigned int sharers = 0;
	bool may_batch;

	list_for_each_entry(ve, &cpu->added, node) {
		for_each_use(use, ve) {
			if (use->bit != BIT_ULL(id) || ve->phase != VPERF_RUNNING)
				continue;
			sharers++;
			if (!first || (s64)(use->deadline - first->deadline) < 0) {
				first = use;
				first_ve = ve;
			}
		}
	}
	if (!first) {
		if (cpu->just_sampled & BIT_ULL(id))
			set_alarm(cpu, id, 0, 0, false);
		return;
	}

	/* Events that share an alarm need it moved after each ring. */
	may_batch = vperf_counter_has_batch(first->counter) && sharers == 1 &&
		    (!first_ve->event->attr.freq || first->samples >= TUNING_SAMPLES) &&
		    READ_ONCE(vperf_batches_are_collected) &&
		    vperf_only_fills_ring(first_ve->event);
	if (!is_good_enough(cpu, first_ve, first, may_batch))
		set_alarm_for(cpu, first_ve, first, may_batch);
}

void vperf_set_alarms(struct vperf_cpu *cpu)
{
	for (u64 due = cpu->alarms_due; due; due &= due - 1)
		check_alarm(cpu, __ffs64(due));
	cpu->alarms_due = 0;
	cpu->just_sampled = 0;
}
