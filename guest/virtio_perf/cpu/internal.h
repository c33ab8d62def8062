/* SPDX-License-Identifier: GPL-2.0-only */
/* Each file here calls only those whose functions come before its own. */
#ifndef VPERF_CPU_INTERNAL_H
#define VPERF_CPU_INTERNAL_H

#include "cpu.h"

static inline u64 vperf_wanted_period(const struct vperf_event *ve, const struct vperf_use *use)
{
	u64 period = ve->event->hw.sample_period;

	/* A frequency starts from period 1. A fixed period loses samples instead. */
	return ve->event->attr.freq ? max(period, use->counter->min_period) : period;
}

/* A frequency promises no particular period; each sample tells its own. */
static inline u64 vperf_early_margin(const struct vperf_event *ve, const struct vperf_use *use)
{
	return ve->event->attr.freq ? use->period / 4 : 0;
}

/* One overflow of a counter. */
struct vperf_overflow {
	const struct virtio_perf_sample *sample;	/* not in the device's reach */
	struct pt_regs *interrupted;	/* NULL unless it has just happened */
	u64 batched_at;			/* by sched_clock(); 0 if not batched */
};

struct vperf_regs {
	struct pt_regs *regs;
	unsigned long frame[2];	/* unwinders follow it only if it is on the stack */
};

/* Between these two, an NMI leaves the CPU's state alone. */
static inline void vperf_enter(struct vperf_cpu *cpu)
{
	WRITE_ONCE(cpu->busy, true);
	barrier();
}

static inline void vperf_leave(struct vperf_cpu *cpu)
{
	barrier();
	WRITE_ONCE(cpu->busy, false);
}

/* False if the caller has interrupted the taking of samples, or is part of it. */
static inline bool vperf_begin_sampling(struct vperf_cpu *cpu)
{
	if (READ_ONCE(cpu->in_sample))
		return false;
	WRITE_ONCE(cpu->in_sample, true);
	barrier();
	return true;
}

static inline void vperf_end_sampling(struct vperf_cpu *cpu)
{
	barrier();
	WRITE_ONCE(cpu->in_sample, false);
}

static inline bool vperf_batch_is_waiting(const struct vperf_cpu *cpu)
{
	return cpu->link.page &&
	       le32_to_cpu(READ_ONCE(cpu->link.page->batch_head)) != cpu->batch_tail;
}

static inline void vperf_batch_collect_soon(struct vperf_cpu *cpu)
{
	if (!timer_pending(&cpu->batch_timer))
		mod_timer(&cpu->batch_timer, jiffies);
}

static inline void vperf_count_lost(struct perf_event *event, u64 samples)
{
	atomic64_add(samples, &(event->parent ?: event)->lost_samples);
}

/* account.c */
void vperf_account(struct vperf_cpu *cpu);
void vperf_account_start(struct vperf_cpu *cpu, struct vperf_event *ve);
void vperf_settle(struct vperf_event *ve);

static inline void vperf_snapshot(struct vperf_cpu *cpu)
{
	if (cpu->fresh)
		return;
	vperf_link_snapshot(&cpu->link);
	vperf_account(cpu);
	cpu->fresh = cpu->pmu_disabled;
}

/*
 * A module cannot flag a sample as the hypervisor's, so such a sample gets the
 * address of one of these. They are in assembly, and never called.
 */
void virtio_perf_host_kernel(void);
void virtio_perf_vmm(void);

/* regs.c */
struct pt_regs *vperf_batched_regs(unsigned long ip, struct pt_regs *scratch);
struct pt_regs *vperf_sample_regs(const struct virtio_perf_sample *sample,
				  struct pt_regs *interrupted,
				  struct vperf_regs *scratch);

/* sample.c */
bool vperf_only_fills_ring(const struct perf_event *event);
void vperf_period_resume(struct vperf_cpu *cpu, struct vperf_event *ve);
void vperf_period_pause(struct vperf_event *ve);
bool vperf_sample_is_overdue(struct vperf_event *ve);
struct vperf_use *vperf_sample_events(struct vperf_cpu *cpu, const struct vperf_overflow *at);

/* alarm.c */
/* Whether batch.c will collect a batch before its task leaves the CPU. */
extern bool vperf_batches_are_collected;
void vperf_alarm_rang(struct vperf_cpu *cpu, const struct virtio_perf_sample *sample,
		      const struct vperf_use *fixed);
void vperf_set_alarms(struct vperf_cpu *cpu);

/* receive.c */
void vperf_take_samples(struct vperf_cpu *cpu, struct pt_regs *regs);
void vperf_peek_samples(struct vperf_cpu *cpu);
void vperf_take_batch(struct vperf_cpu *cpu);

/* sched.c */
void vperf_cpu_commit(struct vperf_cpu *cpu);

/* batch.c; these may sleep. */
void vperf_batch_init(void);
void vperf_batch_exit(void);

/* nmi.c; these may sleep. */
#ifdef CONFIG_X86_64
int vperf_nmi_register(void);
void vperf_nmi_unregister(void);
#else
static inline int vperf_nmi_register(void) { return 0; }
static inline void vperf_nmi_unregister(void) { }
#endif

#endif
