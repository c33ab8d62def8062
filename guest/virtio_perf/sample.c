// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sampling.
 *
 * Each counter has one alarm in the device, which must not ring later than
 * the earliest deadline of its events. Setting it costs an exit to the VMM, so
 * it is left alone when it is merely early: most time slices end before it
 * rings, and a ring that no event is due for only sets it anew.
 */
#include <linux/math64.h>
#include <linux/trace_events.h>
#include <asm/irq_regs.h>
#ifdef CONFIG_X86
#include <asm/nmi.h>
#endif

#include "pmu.h"

/* An alarm that is late by the usual skid of an interrupt is on time. */
#define MAX_SKID		2048
/* Sample no longer than this in one go, if the handler causes samples. */
#define MAX_SAMPLES_AT_ONCE	256

/* What PERF_SAMPLE_RAW gets. */
struct vperf_raw_sample {
	struct trace_entry header;
	u32 host_cpu;
	u32 context;
};

static u64 wanted_period(const struct vperf_event *ve, const struct vperf_leg *leg)
{
	u64 period = ve->event->hw.sample_period;

	/* A frequency starts from period 1. A fixed period loses samples instead. */
	return ve->event->attr.freq ? max(period, leg->counter->min_period) : period;
}

/* A frequency promises no particular period; each sample tells its own. */
static u64 early_margin(const struct vperf_event *ve, const struct vperf_leg *leg)
{
	return ve->event->attr.freq ? leg->period / 4 : 0;
}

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

	for_each_leg(leg, ve) {
		u64 period = wanted_period(ve, leg);

		if (restart || !leg->period) {
			leg->period = period;
			leg->left = period;
		} else if (leg->left > (s64)period && leg->left / 8 > period) {
			/* The event has become rare; do not wait out the old period. */
			leg->period -= leg->left - period;
			leg->left = period;
		}
		leg->deadline = leg->value + leg->left;
		leg->resumed_at = leg->value;
		cpu->alarms_due |= leg->bit;
	}
	watch_for_new_period(ve->event);
}

void vperf_period_pause(struct vperf_event *ve)
{
	for_each_leg(leg, ve) {
		leg->left = leg->deadline - leg->value;
		leg->last_run = leg->value - leg->resumed_at;
	}
}

bool vperf_sample_is_overdue(const struct vperf_event *ve)
{
	for (unsigned int i = 0; i < ve->nr_legs; i++) {
		if ((s64)(ve->legs[i].value - ve->legs[i].deadline) >= 0)
			return true;
	}
	return false;
}

static void count_lost(struct perf_event *event, u64 samples)
{
	atomic64_add(samples, &(event->parent ?: event)->lost_samples);
}

/*
 * perf_event_overflow() is not exported. perf_tp_event() reaches the same code
 * for each event on a list, after adding a count to the event and to its
 * period; so give it a list of one, and a count that changes nothing.
 */
static void overflow(struct perf_event *event, u64 period, struct pt_regs *regs,
		     struct vperf_raw_sample *raw)
{
	struct hlist_head list = { .first = &event->hlist_entry };
	int context = perf_swevent_get_recursion_context();
	u64 count = 0;

	if (context < 0) {
		count_lost(event, 1);
		return;
	}
	if (!event->attr.freq && (event->attr.sample_type & PERF_SAMPLE_PERIOD)) {
		/* Here the sample's period is the count. */
		count = period;
		local64_sub(count, &event->count);
	}
	event->hw.last_period = period;
	local64_set(&event->hw.period_left, 0);
	perf_tp_event(0, count, raw, sizeof(*raw), regs, &list, context, NULL);
	watch_for_new_period(event);
}

static void emit(struct perf_event *event, u64 period,
		 const struct virtio_perf_sample *sample, struct pt_regs *interrupted)
{
	struct vperf_raw_sample raw = {
		.host_cpu = le32_to_cpu(sample->host_cpu),
		.context = sample->context,
	};
	struct vperf_regs scratch;
	struct pt_regs *regs = vperf_sample_regs(sample, interrupted, &scratch);

	if (!regs)
		count_lost(event, 1);
	else if (user_mode(regs) ? !event->attr.exclude_user : !event->attr.exclude_kernel)
		overflow(event, period, regs, &raw);
}

static void sample_leg(struct vperf_event *ve, struct vperf_leg *leg,
		       const struct virtio_perf_sample *sample, struct pt_regs *regs)
{
	struct perf_event *event = ve->event;
	u64 value = le64_to_cpu(sample->value);
	s64 late = value - leg->deadline;
	u64 period = leg->period;

	if (late < -(s64)early_margin(ve, leg))
		return;

	if (event->attr.freq) {
		/* The core takes sample_period for the one that has just ended. */
		event->hw.sample_period = wanted_period(ve, leg);
		emit(event, period + late, sample, regs);
		leg->period = wanted_period(ve, leg);
		leg->deadline = value + leg->period;
		return;
	}
	if (unlikely(late >= period)) {
		u64 missed = div64_u64(late, period);

		count_lost(event, missed);
		leg->deadline += missed * period;
	}
	leg->deadline += period;
	emit(event, period, sample, regs);
}

/* Seeing a sample twice, by NMI and then in the eventq, does no harm. */
static void sample_events(struct vperf_cpu *cpu, const struct virtio_perf_sample *sample,
			  struct pt_regs *regs)
{
	u64 bit = BIT_ULL(le16_to_cpu(sample->counter));
	struct vperf_event *ve;

	list_for_each_entry(ve, &cpu->added, node) {
		/* The sample may be of an earlier counter with the same number. */
		if (ve->phase != VPERF_RUNNING || !is_sampling_event(ve->event))
			continue;
		for_each_leg(leg, ve) {
			if (leg->bit == bit)
				sample_leg(ve, leg, sample, regs);
		}
	}
}

static bool is_known(const struct virtio_perf_sample *sample)
{
	return le16_to_cpu(sample->type) == VIRTIO_PERF_RECORD_SAMPLE &&
	       le16_to_cpu(sample->counter) < VIRTIO_PERF_MAX_COUNTERS;
}

static void note_alarm(struct vperf_cpu *cpu, const struct virtio_perf_sample *sample)
{
	unsigned int id = le16_to_cpu(sample->counter);
	struct vperf_alarm *alarm = &cpu->alarms[id];
	u64 value = le64_to_cpu(sample->value);

	if (value <= alarm->set_at || !(cpu->used & BIT_ULL(id)))
		return;

	alarm->rang_at = value;
	alarm->next = value + le64_to_cpu(sample->period);
	alarm->throttled = sample->flags & VIRTIO_PERF_SAMPLE_THROTTLED;
	cpu->throttled_samples += alarm->throttled;
	cpu->alarms_due |= BIT_ULL(id);
	cpu->just_sampled |= BIT_ULL(id);
}

/* @regs is NULL outside the eventq's interrupt. */
void vperf_take_samples(struct vperf_cpu *cpu, struct pt_regs *regs)
{
	struct virtio_perf_sample sample;

	WRITE_ONCE(cpu->in_sample, true);
	barrier();
	for (int i = 0; i < MAX_SAMPLES_AT_ONCE; i++) {
		if (!vperf_link_next_sample(&cpu->link, &sample))
			break;
		if (is_known(&sample)) {
			sample_events(cpu, &sample, regs);
			note_alarm(cpu, &sample);
		}
	}
	barrier();
	WRITE_ONCE(cpu->in_sample, false);
}

void vperf_eventq_interrupt(struct virtqueue *vq)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);
	unsigned long throttled = cpu->throttled_samples;
	unsigned long flags;

	/* With "threadirqs" this is a thread, and every sample is a late one. */
	local_irq_save(flags);
	if (vq == cpu->link.eventq) {
		vperf_take_samples(cpu, in_hardirq() ? get_irq_regs() : NULL);
		vperf_cpu_commit(cpu);
	}
	local_irq_restore(flags);

	if (unlikely(cpu->throttled_samples != throttled)) {
		static DEFINE_RATELIMIT_STATE(limit, 60 * HZ, 1);

		ratelimit_set_flags(&limit, RATELIMIT_MSG_ON_RELEASE);
		if (__ratelimit(&limit))
			pr_notice("over limit: the host drops samples beyond its samples-per-vcpu-second\n");
	}
}

static void set_alarm(struct vperf_cpu *cpu, unsigned int id, u64 deadline, u64 period)
{
	struct virtio_perf_request request = {
		.op = cpu_to_le16(VIRTIO_PERF_OP_SET_PERIOD),
		.counter = cpu_to_le16(id),
		.set_period.deadline = cpu_to_le64(deadline),
		.set_period.period = cpu_to_le64(period),
	};

	if (vperf_link_request(&cpu->link, &request))
		return;

	cpu->alarms[id] = (struct vperf_alarm) {
		.next = deadline,
		.set_at = le64_to_cpu(cpu->link.page->readings[id].value),
	};
}

static bool is_good_enough(const struct vperf_alarm *alarm, bool just_rang,
			   const struct vperf_event *ve, const struct vperf_leg *leg)
{
	s64 late = alarm->next - leg->deadline;
	u64 least = leg->counter->min_period;

	if (!alarm->next)
		return false;
	/* A wasted ring costs more than setting the alarm, if it does come. */
	if (late < -(s64)early_margin(ve, leg))
		return !just_rang && alarm->next - leg->value > 2 * leg->last_run;
	if (!just_rang)
		return late <= (s64)(ve->event->attr.freq ? leg->period / 8 :
				     min_t(u64, leg->period / 16, MAX_SKID));
	/* A steady lateness leaves the distance between samples as it is. */
	return late <= (s64)(leg->period / 8) || alarm->throttled ||
	       (leg->period < least && alarm->next - alarm->rang_at <= least);
}

static void check_alarm(struct vperf_cpu *cpu, unsigned int id)
{
	bool just_rang = cpu->just_sampled & BIT_ULL(id);
	struct vperf_event *ve, *first_ve = NULL;
	struct vperf_leg *first = NULL;

	list_for_each_entry(ve, &cpu->added, node) {
		for_each_leg(leg, ve) {
			if (leg->bit != BIT_ULL(id) || ve->phase != VPERF_RUNNING)
				continue;
			if (!first || (s64)(leg->deadline - first->deadline) < 0) {
				first = leg;
				first_ve = ve;
			}
		}
	}

	if (!first) {
		if (just_rang)
			set_alarm(cpu, id, 0, 0);
	} else if (!is_good_enough(&cpu->alarms[id], just_rang, first_ve, first)) {
		/* An overdue period may have ended before this counter began. */
		set_alarm(cpu, id, max_t(s64, first->deadline, first->value + 1),
			  wanted_period(first_ve, first));
	}
}

void vperf_set_alarms(struct vperf_cpu *cpu)
{
	for (u64 due = cpu->alarms_due; due; due &= due - 1)
		check_alarm(cpu, __ffs64(due));
	cpu->alarms_due = 0;
	cpu->just_sampled = 0;
}

#ifdef CONFIG_X86
static int handle_nmi(unsigned int type, struct pt_regs *regs)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);
	const struct virtio_perf_page *page = READ_ONCE(cpu->link.page);
	struct virtio_perf_sample sample;
	u32 sent;

	if (!page)
		return NMI_DONE;
	sent = le32_to_cpu(READ_ONCE(page->nmi_count));
	if (sent == cpu->nmi_count)
		return NMI_DONE;
	/* The CPU holds one more NMI at most; others have merged with these. */
	cpu->nmi_count = sent - (sent - cpu->nmi_count > 1);

	/* Otherwise the eventq's copy is taken, as a late sample. */
	sample = page->nmi_sample;
	if (!READ_ONCE(cpu->busy) && !READ_ONCE(cpu->in_sample) && is_known(&sample)) {
		cpu->in_sample = true;
		sample_events(cpu, &sample, regs);
		cpu->in_sample = false;
	}
	return NMI_HANDLED;
}

int vperf_nmi_register(void)
{
	return register_nmi_handler(NMI_LOCAL, handle_nmi, 0, KBUILD_MODNAME);
}

void vperf_nmi_unregister(void)
{
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}
#else
int vperf_nmi_register(void)
{
	return 0;
}

void vperf_nmi_unregister(void)
{
}
#endif
