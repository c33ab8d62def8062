// SPDX-License-Identifier: GPL-2.0-only
/*
 * Turning snapshots into counts and times.
 *
 * The host may give its counters to others at any time. An event then gets
 * what was counted, and loses the rest of the interval from its running time,
 * so that perf scales it or shows <not counted>. The samples that it would have
 * taken meanwhile are reported as lost.
 */
#include <linux/math64.h>
#include <linux/sched/clock.h>

#include "internal.h"

DEFINE_PER_CPU(struct vperf_cpu, vperf_cpus);

/* A share of an interval, in fixed point. */
#define WHOLE	BIT_ULL(30)
/*
 * A host with two core types reads a counter's times one after the other, so
 * they can differ this much with no downtime. Real downtime lasts milliseconds.
 */
#define MAX_SKEW_NS	4000

/* The reading of a counter whose device has gone: no time passes for it. */
static const struct virtio_perf_reading no_reading;

/* Reads the value once, as the device can change it at any time. */
static s64 advance(struct vperf_use *use)
{
	u64 before = use->value;

	use->value = le64_to_cpu(READ_ONCE(use->reading->value));
	use->time_enabled = le64_to_cpu(use->reading->time_enabled);
	use->time_running = le64_to_cpu(use->reading->time_running);
	return use->value - before;
}

static s64 enabled_for(const struct vperf_use *use)
{
	return le64_to_cpu(READ_ONCE(use->reading->time_enabled)) - use->time_enabled;
}

static s64 ran_for(const struct vperf_use *use)
{
	return le64_to_cpu(READ_ONCE(use->reading->time_running)) - use->time_running;
}

static bool ran_throughout(const struct vperf_use *use)
{
	s64 enabled = enabled_for(use);

	return enabled > 0 && ran_for(use) >= enabled;
}

/*
 * The host's times leave out a halted vCPU and the guest's do not, so only
 * their ratio carries over.
 */
static u64 running_share(const struct vperf_use *use)
{
	s64 enabled = enabled_for(use), ran = ran_for(use);

	if (enabled <= 0 || ran <= 0)
		return 0;
	return ran + MAX_SKEW_NS >= enabled ? WHOLE : mul_u64_u64_div_u64(WHOLE, ran, enabled);
}

static u64 group_share(struct vperf_cpu *cpu, const struct perf_event *leader)
{
	struct vperf_event *ve;
	u64 share = WHOLE;

	list_for_each_entry(ve, &cpu->added, node) {
		if (ve->phase != VPERF_RUNNING || ve->event->group_leader != leader)
			continue;
		for_each_use(use, ve)
			share = min(share, running_share(use));
	}
	return share;
}

/* Cuts each member of a group down to the time of the one that ran least. */
static noinline void account_downtime(struct vperf_cpu *cpu, u64 interval)
{
	struct vperf_event *ve;

	list_for_each_entry(ve, &cpu->added, node) {
		if (ve->phase == VPERF_RUNNING)
			ve->share = group_share(cpu, ve->event->group_leader);
	}
	list_for_each_entry(ve, &cpu->added, node) {
		if (ve->phase != VPERF_RUNNING)
			continue;

		ve->downtime += interval - mul_u64_u64_div_u64(interval, ve->share, WHOLE);
		ve->ran |= ve->share != 0;
		ve->unsampled += interval -
				 mul_u64_u64_div_u64(interval, running_share(ve->uses), WHOLE);
		for_each_use(use, ve) {
			u64 own_share = max(running_share(use), ve->share);
			s64 counted = advance(use);

			if (ve->share && counted > 0)
				local64_add(mul_u64_u64_div_u64(counted, ve->share, own_share),
					    &ve->event->count);
		}
	}
}

static bool all_ran_throughout(struct vperf_cpu *cpu)
{
	struct vperf_event *ve;

	list_for_each_entry(ve, &cpu->added, node) {
		if (ve->phase != VPERF_RUNNING)
			continue;
		for_each_use(use, ve) {
			if (unlikely(!ran_throughout(use)))
				return false;
		}
	}
	return true;
}

/* Brings every running event up to the snapshot that was just taken. */
void vperf_account(struct vperf_cpu *cpu)
{
	u64 now = sched_clock();
	u64 interval = now - cpu->snapshot_time;
	struct vperf_event *ve;

	cpu->snapshot_time = now;
	if (!all_ran_throughout(cpu)) {
		account_downtime(cpu, interval);
		return;
	}
	list_for_each_entry(ve, &cpu->added, node) {
		if (ve->phase != VPERF_RUNNING)
			continue;
		ve->ran = true;
		for_each_use(use, ve)
			local64_add(advance(use), &ve->event->count);
	}
}

/* Makes the last snapshot the event's starting point. */
void vperf_account_start(struct vperf_cpu *cpu, struct vperf_event *ve)
{
	for_each_use(use, ve) {
		use->reading = likely(use->bit) ?
			       &cpu->link.page->readings[use->counter->id] : &no_reading;
		advance(use);
	}
}

static void take_running_time(struct perf_event *event, u64 time)
{
	event->total_time_running -= min(time, event->total_time_running);
}

/* Nanoseconds for each sample, at the rate so far; 0 if there is no rate yet. */
static u64 sample_spacing(struct perf_event *event)
{
	struct perf_event *owner = event->parent ?: event;
	u64 count = local64_read(&event->count) + atomic64_read(&owner->child_count);
	u64 time = event->total_time_running + atomic64_read(&owner->child_total_time_running);

	if (event->attr.freq)
		return div64_u64(NSEC_PER_SEC, event->attr.sample_freq) ?: 1;
	if (owner != event) {
		count += local64_read(&owner->count);
		time += READ_ONCE(owner->total_time_running);
	}
	if (!count || !time)
		return 0;
	/* The quotient must fit in 64 bits. */
	if (ilog2(time) + ilog2(event->hw.sample_period) - ilog2(count) > 60)
		return U64_MAX;
	return mul_u64_u64_div_u64(time, event->hw.sample_period, count) ?: 1;
}

/* Nobody counted what happened, so this is an estimate, as perf's scaling is. */
static noinline void report_missed_samples(struct vperf_event *ve)
{
	u64 spacing = sample_spacing(ve->event);

	if (spacing) {
		vperf_count_lost(ve->event, div64_u64_rem(ve->unsampled, spacing, &ve->unsampled));
	} else if (!ve->has_missed_start) {
		/* It may never run, and must not then seem to have had nothing to sample. */
		vperf_count_lost(ve->event, 1);
		ve->has_missed_start = true;
	}
}

/*
 * The core has no way for a PMU to say that an active event did not run, so
 * take the time back once the core has added it, which moves event->tstamp.
 */
void vperf_settle(struct vperf_event *ve)
{
	struct perf_event *event = ve->event;
	u64 elapsed = event->tstamp - ve->settled_at;

	if (!elapsed)
		return;

	if (unlikely(ve->downtime)) {
		u64 time = ve->ran ? min(ve->downtime, elapsed) : elapsed;

		take_running_time(event, time);
		if (ve->times_leader && event->group_leader != event)
			take_running_time(event->group_leader, time);
		ve->downtime = 0;
		if (is_sampling_event(event) && ve->unsampled)
			report_missed_samples(ve);
	}
	ve->ran = false;
	ve->settled_at = event->tstamp;
}
