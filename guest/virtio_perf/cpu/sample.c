// SPDX-License-Identifier: GPL-2.0-only
/* Sampling: the events' periods, and turning the device's samples into perf's. */
#include <linux/math64.h>
#include <linux/sched/clock.h>
#include <linux/trace_events.h>

#include "internal.h"

/* An event with a frequency is tuned here until it has had this many samples. */
#define RETUNED_SAMPLES	64

/* What PERF_SAMPLE_RAW gets. */
struct vperf_raw_sample {
	struct trace_entry header;
	u32 host_cpu;
	u32 context;
};

/*
 * The core zeroes hw.period_left to ask for a new period. Any other value
 * would do to see that, and a small one keeps it from restarting the event.
 */
static void watch_for_new_period(struct perf_event *event)
{
	local64_set(&event->hw.period_left, 1);
}

void vperf_period_resume(struct vperf_cpu *cpu, struct vperf_event *ve)
{
	bool restart = !local64_read(&ve->event->hw.period_left);

	for_each_use(use, ve) {
		u64 period = vperf_wanted_period(ve, use);

		if (restart || !use->period) {
			use->period = period;
			use->left = period;
		} else if (use->left > (s64)period && use->left / 8 > period) {
			/* The event has become rare; do not wait out the old period. */
			use->period -= use->left - period;
			use->left = period;
		}
		use->deadline = use->value + use->left;
		use->resumed_at = use->value;
		use->batched_at = 0;
		if (use->spent_at)
			use->gap = use->value - use->spent_at;
		cpu->alarms_due |= use->bit;
	}
	watch_for_new_period(ve->event);
}

void vperf_period_pause(struct vperf_event *ve)
{
	for_each_use(use, ve) {
		use->left = use->deadline - use->value;
		use->last_run = use->value - use->resumed_at;
		use->spent_at = atomic_read(&ve->event->event_limit) ? 0 : use->value;
	}
}

bool vperf_sample_is_overdue(struct vperf_event *ve)
{
	for_each_use(use, ve) {
		if ((s64)(use->value - use->deadline) >= 0)
			return true;
	}
	return false;
}

/*
 * perf_event_overflow() is not exported. perf_tp_event() reaches the same code
 * for each event on a list, after adding a count to the event and to its
 * period; so give it a list of one, and a count that changes nothing.
 */
static noinline void overflow(struct perf_event *event, u64 period, struct pt_regs *regs,
			      const struct virtio_perf_sample *sample)
{
	struct vperf_raw_sample raw = {
		.host_cpu = le32_to_cpu(sample->host_cpu),
		.context = sample->context,
	};
	struct hlist_head list = { .first = &event->hlist_entry };
	int context = perf_swevent_get_recursion_context();
	u64 count = 0;

	if (context < 0) {
		vperf_count_lost(event, 1);
		return;
	}
	if (!event->attr.freq && (event->attr.sample_type & PERF_SAMPLE_PERIOD)) {
		/* Here the sample's period is the count. */
		count = period;
		local64_sub(count, &event->count);
	}
	event->hw.last_period = period;
	local64_set(&event->hw.period_left, 0);
	perf_tp_event(0, count, &raw, sizeof(raw), regs, &list, context, NULL);
	watch_for_new_period(event);
}

/* An ioctl can change this. */
bool vperf_only_fills_ring(const struct perf_event *event)
{
	const struct perf_event *owner = event->parent ?: event;

#ifdef CONFIG_BPF_SYSCALL
	if (READ_ONCE(event->prog))
		return false;
#endif
	return READ_ONCE(owner->rb) && !READ_ONCE(owner->fasync) &&
	       !atomic_read(&event->event_limit) && !event->attr.sigtrap;
}

/* For such an event this is cheaper, and the only way to give an earlier time. */
static void output(struct vperf_cpu *cpu, struct perf_event *event, u64 period,
		   struct pt_regs *regs, u64 batched_at)
{
	perf_overflow_handler_t handler = READ_ONCE(event->overflow_handler);
	struct perf_sample_data *data = &cpu->sample_data;

	perf_sample_data_init(data, 0, period);
	if (batched_at) {
		data->time = event->clock() - (sched_clock() - batched_at);
		data->sample_flags |= PERF_SAMPLE_TIME;
		/*
		 * The core tunes a frequency by the time between the samples that it
		 * sees, and it sees none of a batch. Leave the tuning to its tick.
		 */
		event->hw.freq_time_stamp = 0;
	}
	handler(event, data, regs);
}

/*
 * The core reads the other members of a sampled group, and expects the sampled
 * event to be up to date. All of them get one snapshot.
 */
static noinline void freshen_counts(struct vperf_cpu *cpu)
{
	vperf_enter(cpu);
	vperf_snapshot(cpu);
	cpu->fresh = true;
	vperf_leave(cpu);
}

static void emit(struct vperf_cpu *cpu, struct perf_event *event, u64 period,
		 const struct vperf_overflow *at)
{
	struct vperf_regs scratch = { .regs = &cpu->sample_regs };
	struct pt_regs *regs = at->batched_at ?
		vperf_batched_regs(le64_to_cpu(at->sample->ip), scratch.regs) :
		vperf_sample_regs(at->sample, at->interrupted, &scratch);
	bool has_counts = event->attr.sample_type & PERF_SAMPLE_READ;
	bool was_fresh = cpu->fresh;

	if (!regs) {
		vperf_count_lost(event, 1);
		return;
	}
	if (user_mode(regs) ? event->attr.exclude_user : event->attr.exclude_kernel)
		return;

	if (unlikely(has_counts))
		freshen_counts(cpu);

	/* The core tunes a frequency on the longer way. */
	if ((at->batched_at || !event->attr.freq) &&
	    !(event->attr.sample_type & PERF_SAMPLE_RAW) && vperf_only_fills_ring(event))
		output(cpu, event, period, regs, at->batched_at);
	else
		overflow(event, period, regs, at->sample);

	if (unlikely(has_counts))
		cpu->fresh = was_fresh;
}

/*
 * The core has found the period from samples that interrupted, which left the
 * guest less time than batched ones do. Its tick would take 0.1 s to catch up.
 */
static noinline void retune(struct perf_event *event, struct vperf_use *use, u64 counted,
			    u64 batched_at)
{
	if (use->batched_at && batched_at > use->batched_at) {
		u64 elapsed = batched_at - use->batched_at;
		u64 wanted = div64_u64(NSEC_PER_SEC, event->attr.sample_freq);
		u64 period = mul_u64_u64_div_u64(counted, min(wanted, 4 * elapsed), elapsed);

		event->hw.sample_period += (s64)(period - event->hw.sample_period) / 4;
	}
	use->batched_at = batched_at;
}

static void sample_use(struct vperf_cpu *cpu, struct vperf_event *ve, struct vperf_use *use,
		       const struct vperf_overflow *at)
{
	struct perf_event *event = ve->event;
	u64 value = le64_to_cpu(at->sample->value);
	s64 late = value - use->deadline;
	u64 period = use->period;

	if (late < -(s64)vperf_early_margin(ve, use))
		return;

	if (event->attr.freq) {
		/* The core takes sample_period for the one that has just ended. */
		event->hw.sample_period = vperf_wanted_period(ve, use);
		emit(cpu, event, period + late, at);
		if (unlikely(++use->samples <= RETUNED_SAMPLES))
			retune(event, use, period + late, at->batched_at);
		use->period = vperf_wanted_period(ve, use);
		use->deadline = value + use->period;
		return;
	}
	if (unlikely(late >= period)) {
		u64 missed = div64_u64(late, period);

		vperf_count_lost(event, missed);
		use->deadline += missed * period;
	}
	use->deadline += period;
	emit(cpu, event, period, at);
}

/*
 * Seeing a sample twice, by NMI and then in the eventq, does no harm. Returns a
 * use of the counter by an event with a fixed period, if there is one.
 */
struct vperf_use *vperf_sample_events(struct vperf_cpu *cpu, const struct vperf_overflow *at)
{
	u64 bit = BIT_ULL(le16_to_cpu(at->sample->counter));
	struct vperf_use *fixed = NULL;
	struct vperf_event *ve;

	list_for_each_entry(ve, &cpu->added, node) {
		/* The sample may be of an earlier counter with the same number. */
		if (ve->phase != VPERF_RUNNING || !is_sampling_event(ve->event))
			continue;
		/* Its last refresh has run out; a native PMU has stopped it by now. */
		if (unlikely(READ_ONCE(ve->event->pending_disable)))
			continue;
		for_each_use(use, ve) {
			if (use->bit != bit)
				continue;
			if (!ve->event->attr.freq)
				fixed = use;
			sample_use(cpu, ve, use, at);
		}
	}
	return fixed;
}
