// SPDX-License-Identifier: GPL-2.0-only
/* Sampling: the events' periods, and turning the device's samples into perf's. */
#include <linux/math64.h>
#include <linux/sched/clock.h>
#include <linux/trace_events.h>
#include <asm/irq_regs.h>
#ifdef CONFIG_X86
#include <asm/nmi.h>
#endif

#include "pmu.h"

/* Sample no longer than this in one go, if the handler causes samples. */
#define MAX_SAMPLES_AT_ONCE	256

/* What PERF_SAMPLE_RAW gets. */
struct vperf_raw_sample {
	struct trace_entry header;
	u32 host_cpu;
	u32 context;
};

/* One overflow of a counter. */
struct vperf_overflow {
	const struct virtio_perf_sample *sample;
	struct pt_regs *interrupted;	/* NULL unless it has just happened */
	u64 batched_at;			/* by sched_clock(); 0 if not batched */
};

u64 vperf_wanted_period(const struct vperf_event *ve, const struct vperf_leg *leg)
{
	u64 period = ve->event->hw.sample_period;

	/* A frequency starts from period 1. A fixed period loses samples instead. */
	return ve->event->attr.freq ? max(period, leg->counter->min_period) : period;
}

/* A frequency promises no particular period; each sample tells its own. */
u64 vperf_early_margin(const struct vperf_event *ve, const struct vperf_leg *leg)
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
		u64 period = vperf_wanted_period(ve, leg);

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
		if (leg->spent_at)
			leg->gap = leg->value - leg->spent_at;
		cpu->alarms_due |= leg->bit;
	}
	watch_for_new_period(ve->event);
}

void vperf_period_pause(struct vperf_event *ve)
{
	for_each_leg(leg, ve) {
		leg->left = leg->deadline - leg->value;
		leg->last_run = leg->value - leg->resumed_at;
		leg->spent_at = atomic_read(&ve->event->event_limit) ? 0 : leg->value;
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
static void output(struct perf_event *event, u64 period, struct pt_regs *regs, u64 batched_at)
{
	struct perf_sample_data data;

	perf_sample_data_init(&data, 0, period);
	if (batched_at) {
		data.time = event->clock() - (sched_clock() - batched_at);
		data.sample_flags |= PERF_SAMPLE_TIME;
	}
	READ_ONCE(event->overflow_handler)(event, &data, regs);
}

static void emit(struct vperf_cpu *cpu, struct perf_event *event, u64 period,
		 const struct vperf_overflow *at)
{
	struct vperf_raw_sample raw = {
		.host_cpu = le32_to_cpu(at->sample->host_cpu),
		.context = at->sample->context,
	};
	struct vperf_regs scratch = { .regs = &cpu->sample_regs };
	struct pt_regs *regs = at->batched_at ?
		vperf_batched_regs(le64_to_cpu(at->sample->ip), scratch.regs) :
		vperf_sample_regs(at->sample, at->interrupted, &scratch);

	if (!regs) {
		count_lost(event, 1);
		return;
	}
	if (user_mode(regs) ? event->attr.exclude_user : event->attr.exclude_kernel)
		return;

	/* The core tunes a frequency on the longer way. */
	if ((at->batched_at || !event->attr.freq) &&
	    !(event->attr.sample_type & PERF_SAMPLE_RAW) && vperf_only_fills_ring(event))
		output(event, period, regs, at->batched_at);
	else
		overflow(event, period, regs, &raw);
}

static void sample_leg(struct vperf_cpu *cpu, struct vperf_event *ve, struct vperf_leg *leg,
		       const struct vperf_overflow *at)
{
	struct perf_event *event = ve->event;
	u64 value = le64_to_cpu(at->sample->value);
	s64 late = value - leg->deadline;
	u64 period = leg->period;

	if (late < -(s64)vperf_early_margin(ve, leg))
		return;

	if (event->attr.freq) {
		/* The core takes sample_period for the one that has just ended. */
		event->hw.sample_period = vperf_wanted_period(ve, leg);
		emit(cpu, event, period + late, at);
		leg->samples++;
		leg->period = vperf_wanted_period(ve, leg);
		leg->deadline = value + leg->period;
		return;
	}
	if (unlikely(late >= period)) {
		u64 missed = div64_u64(late, period);

		count_lost(event, missed);
		leg->deadline += missed * period;
	}
	leg->deadline += period;
	emit(cpu, event, period, at);
}

/* Seeing a sample twice, by NMI and then in the eventq, does no harm. */
static void sample_events(struct vperf_cpu *cpu, const struct vperf_overflow *at)
{
	u64 bit = BIT_ULL(le16_to_cpu(at->sample->counter));
	struct vperf_event *ve;

	list_for_each_entry(ve, &cpu->added, node) {
		/* The sample may be of an earlier counter with the same number. */
		if (ve->phase != VPERF_RUNNING || !is_sampling_event(ve->event))
			continue;
		for_each_leg(leg, ve) {
			if (leg->bit == bit)
				sample_leg(cpu, ve, leg, at);
		}
	}
}

static bool is_known(const struct virtio_perf_sample *sample)
{
	return le16_to_cpu(sample->type) == VIRTIO_PERF_RECORD_SAMPLE &&
	       le16_to_cpu(sample->counter) < VIRTIO_PERF_MAX_COUNTERS;
}

static void take_sample(struct vperf_cpu *cpu, const struct vperf_overflow *at)
{
	if (is_known(at->sample)) {
		sample_events(cpu, at);
		vperf_alarm_rang(cpu, at->sample);
	} else if (le16_to_cpu(at->sample->type) == VIRTIO_PERF_RECORD_PROFILE) {
		vperf_profile_sampled(at->sample, at->interrupted);
	}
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

static void take_batch(struct vperf_cpu *cpu)
{
	const __le32 *head = &cpu->link.page->batch_head;
	u32 end = le32_to_cpu(READ_ONCE(*head));

	if (end - cpu->batch_tail > VIRTIO_PERF_BATCH_SIZE)
		cpu->batch_tail = end - VIRTIO_PERF_BATCH_SIZE;

	vperf_cpu_snapshot(NULL);
	for (; cpu->batch_tail != end; cpu->batch_tail++) {
		struct virtio_perf_batched_sample batched =
			cpu->link.batch->samples[cpu->batch_tail % VIRTIO_PERF_BATCH_SIZE];
		unsigned int id = le16_to_cpu(batched.counter) % VIRTIO_PERF_MAX_COUNTERS;
		struct virtio_perf_sample sample = {
			.type = cpu_to_le16(VIRTIO_PERF_RECORD_SAMPLE),
			.counter = batched.counter,
			.flags = VIRTIO_PERF_SAMPLE_BATCHING,
			.value = batched.value,
			.period = cpu_to_le64(cpu->alarms[id].period),
			.ip = batched.ip,
		};

		/* One that was overwritten shows as a missed deadline. */
		barrier();
		if (le32_to_cpu(READ_ONCE(*head)) - cpu->batch_tail <= VIRTIO_PERF_BATCH_SIZE)
			take_sample(cpu, &(struct vperf_overflow) {
				.sample = &sample,
				.batched_at = batched_time(cpu, batched.time) ?: 1,
			});
	}
}

void vperf_take_batch(struct vperf_cpu *cpu)
{
	if (cpu->in_sample)
		return;

	WRITE_ONCE(cpu->in_sample, true);
	barrier();
	take_batch(cpu);
	barrier();
	WRITE_ONCE(cpu->in_sample, false);
}

/* @regs is NULL outside the eventq's interrupt. */
void vperf_take_samples(struct vperf_cpu *cpu, struct pt_regs *regs)
{
	struct virtio_perf_sample sample;
	struct vperf_overflow at = { .sample = &sample, .interrupted = regs };

	WRITE_ONCE(cpu->in_sample, true);
	barrier();
	if (vperf_batch_is_waiting(cpu))
		take_batch(cpu);
	for (int i = 0; i < MAX_SAMPLES_AT_ONCE; i++) {
		if (!vperf_link_next_sample(&cpu->link, &sample))
			break;
		take_sample(cpu, &at);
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
	if (!READ_ONCE(cpu->busy) && !READ_ONCE(cpu->in_sample) && is_known(&sample) &&
	    !(cpu->quiet & BIT_ULL(le16_to_cpu(sample.counter)))) {
		cpu->in_sample = true;
		sample_events(cpu, &(struct vperf_overflow){ &sample, regs });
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
