/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The driver's upper layer: a perf PMU over counters that never stop.
 *
 * An event counts the difference between two snapshots of its counter, and
 * samples when the counter passes its deadline. So any number of events can
 * share a counter, and switching tasks takes only a snapshot.
 */
#ifndef VPERF_PMU_H
#define VPERF_PMU_H

#include <linux/perf_event.h>
#include <linux/refcount.h>

#include "transport.h"

/* attr.config2, in both PMUs */
#define VPERF_KIND_MASK		GENMASK_ULL(1, 0)
#define VPERF_HYPERVISOR	BIT_ULL(2)
/* One bit for each vCPU event, in place of a kind and a config. */
#define VPERF_VCPU_EVENT_MASK	GENMASK_ULL(8 + VIRTIO_PERF_VCPU_COUNT - 1, 8)

/* A counter of the device, shared by all events that ask for the same. */
struct vperf_counter {
	u64 bit;	/* BIT(id), or 0 while no device has it open */
	unsigned int id;
	bool needs_slot;
	u64 min_period;
	struct virtio_perf_event spec;
	char model[VIRTIO_PERF_MODEL_SIZE];	/* the host's, at the first open */
	refcount_t users;
	struct list_head node;
};

static inline bool vperf_counter_has_batch(const struct vperf_counter *counter)
{
	return le32_to_cpu(counter->spec.flags) & VIRTIO_PERF_EVENT_BATCH;
}

/* An event's use of one counter: the guest's, or the host's as well. */
struct vperf_leg {
	struct vperf_counter *counter;
	u64 bit;	/* while added: the counter's, or 0 if it is out of reach */
	const struct virtio_perf_reading *reading;
	/* As of the last snapshot: */
	u64 value;
	u64 time_enabled;
	u64 time_running;
	/* Sampling: */
	u64 period;	/* the length of the present one; 0 before the first */
	u64 deadline;	/* its end as a counter value, while running */
	s64 left;	/* what remains of it, while not */
	u64 resumed_at;
	u64 last_run;	/* events counted the last time that it ran */
	u64 samples;	/* so far, if it has a frequency */
	u64 spent_at;	/* where its last refresh ran out, or 0 */
	u64 gap;	/* events from there to the next refresh */
};

enum vperf_phase {
	VPERF_STOPPED,
	VPERF_STARTING,		/* runs from the next commit */
	VPERF_RUNNING,
};

struct vperf_event {
	struct perf_event *event;
	struct list_head node;	/* in a CPU's added or unsettled list */
	enum vperf_phase phase;
	/* Since event->tstamp was last @settled_at: */
	bool ran;
	u64 downtime;
	u64 settled_at;
	u64 share;		/* of the last interval, in which its whole group ran */
	/* The group is read with the times of its leader, a software event. */
	bool times_leader;
	/* Its counters and its group's earlier ones, which the host can run at once. */
	u64 group_counters;
	struct vperf_leg *legs_end;
	struct vperf_leg legs[];
};

#define for_each_leg(leg, ve) \
	for (struct vperf_leg *leg = (ve)->legs; leg != (ve)->legs_end; leg++)

static inline u64 vperf_wanted_period(const struct vperf_event *ve, const struct vperf_leg *leg)
{
	u64 period = ve->event->hw.sample_period;

	/* A frequency starts from period 1. A fixed period loses samples instead. */
	return ve->event->attr.freq ? max(period, leg->counter->min_period) : period;
}

/* A frequency promises no particular period; each sample tells its own. */
static inline u64 vperf_early_margin(const struct vperf_event *ve, const struct vperf_leg *leg)
{
	return ve->event->attr.freq ? leg->period / 4 : 0;
}

/* When the device will next sample a counter, as far as the driver knows. */
struct vperf_alarm {
	u64 next;	/* 0 if never */
	u64 set_at;	/* samples up to this value tell of an earlier setting */
	u64 rang_at;
	u64 period;
	unsigned int rings;
	bool throttled;
	bool may_batch;
};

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

/* Only its own CPU uses this, with interrupts off. */
struct vperf_cpu {
	struct vperf_link link;
	struct list_head added;
	struct list_head unsettled;
	u64 snapshot_time;

	bool pmu_disabled;
	bool reading_group;
	bool fresh;		/* no new snapshot until the PMU is enabled */
	bool starting;		/* some event is VPERF_STARTING */
	bool busy;		/* an NMI would find the state half changed */
	bool in_sample;
	u32 nmi_count;
	u32 batch_tail;
	u64 batched_until;	/* the time of the last batched sample */

	/* Bitmaps of counters: */
	u64 used;		/* since they were opened */
	u64 armed;
	u64 wanted;
	u64 in_slots;
	u64 alarms_due;		/* their deadlines may have moved */
	u64 just_sampled;
	u64 quiet;		/* their samples may go to the batch */
	unsigned int slots_at_arming;
	unsigned int users[VIRTIO_PERF_MAX_COUNTERS];
	struct vperf_alarm alarms[VIRTIO_PERF_MAX_COUNTERS];
	unsigned long throttled_samples;

	/* While in_sample. On the stack, these would be cleared for each sample. */
	struct pt_regs sample_regs;
	struct perf_sample_data sample_data;
};

DECLARE_PER_CPU(struct vperf_cpu, vperf_cpus);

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

/* What the device last said that it offers. */
struct vperf_offer {
	unsigned int slots;
	u64 hardware_events;
	u64 vcpu_events;
	unsigned int pipeline_width;
	bool native_pmu_is_requested;
	char model[VIRTIO_PERF_MODEL_SIZE];
};

extern struct vperf_offer vperf_offer;

/* offer.c; may sleep. */
int vperf_offer_update(void);

/* counter.c; these may sleep. */
struct vperf_counter *vperf_counter_get(const struct virtio_perf_event *spec);
void vperf_counter_put(struct vperf_counter *counter);
void vperf_counters_start(void);
void vperf_counters_stop(void);
void vperf_counters_recheck(void);

/* slots.c */
void vperf_slots_note_counter(unsigned int id, const struct virtio_perf_response *response);
bool vperf_slots_suffice(u64 counters);
bool vperf_group_fits(u64 counters);

/* refusal.c; these may sleep. */
void vperf_note_refusal(int err, const char *reason);
ssize_t vperf_show_last_refusal(char *page);

/* event.c; these may sleep. */
int vperf_pmus_register(void);
void vperf_pmus_unregister(void);
int vperf_pmus_update(void);

/* batch.c; the first three may sleep. */
void vperf_batch_init(void);
void vperf_batch_exit(void);
void vperf_batch_count_counter(int change);
bool vperf_attr_can_batch(const struct perf_event_attr *attr);
bool vperf_event_can_batch(const struct perf_event *event);
void vperf_batch_collect_soon(void);

/* linger.c; these may sleep. */
void vperf_linger(void);
void vperf_linger_exit(void);

/* nmi.c; these may sleep. */
#ifdef CONFIG_X86_64
int vperf_nmi_register(void);
void vperf_nmi_unregister(void);
#else
static inline int vperf_nmi_register(void) { return 0; }
static inline void vperf_nmi_unregister(void) { }
#endif

/* assumed.c; the functions may sleep. */
extern const struct attribute_group *vperf_assumed_events[];
extern const struct attribute_group vperf_caps_group;	/* arm64 only */
void vperf_assumed_pmus_register(void);
void vperf_assumed_pmus_unregister(void);

/* sysfs.c */
extern const struct attribute_group vperf_format_group;
extern const struct attribute_group *vperf_cpu_groups[];
extern const struct attribute_group *vperf_own_groups[];
extern const struct attribute_group *vperf_sole_groups[];
void vperf_sysfs_update(struct pmu *pmu);

/* The rest need interrupts off. */

/* sched.c */
void vperf_pmu_disable(struct pmu *pmu);
void vperf_pmu_enable(struct pmu *pmu);
int vperf_add(struct perf_event *event, int flags);
void vperf_del(struct perf_event *event, int flags);
void vperf_start(struct perf_event *event, int flags);
void vperf_stop(struct perf_event *event, int flags);
void vperf_read(struct perf_event *event);
void vperf_start_txn(struct pmu *pmu, unsigned int flags);
int vperf_commit_txn(struct pmu *pmu);
void vperf_cancel_txn(struct pmu *pmu);
void vperf_cpu_commit(struct vperf_cpu *cpu);
void vperf_cpu_snapshot(void *unused);
void vperf_cpu_forget(void *counter);
void vperf_cpu_reclaim(void *unused);
void vperf_cpu_set_link(const struct vperf_link *link);

/* account.c */
void vperf_account(struct vperf_cpu *cpu);
void vperf_account_start(struct vperf_cpu *cpu, struct vperf_event *ve);
void vperf_settle(struct vperf_event *ve);

/* alarm.c */
void vperf_alarm_rang(struct vperf_cpu *cpu, const struct virtio_perf_sample *sample,
		      const struct vperf_leg *fixed);
void vperf_set_alarms(struct vperf_cpu *cpu);

/* profile.c */
void vperf_profile_sampled(const struct virtio_perf_profile *record, struct pt_regs *regs);

/* sample.c */
bool vperf_only_fills_ring(const struct perf_event *event);
void vperf_period_resume(struct vperf_cpu *cpu, struct vperf_event *ve);
void vperf_period_pause(struct vperf_event *ve);
bool vperf_sample_is_overdue(struct vperf_event *ve);
struct vperf_leg *vperf_sample_events(struct vperf_cpu *cpu, const struct vperf_overflow *at);

/* receive.c */
void vperf_take_samples(struct vperf_cpu *cpu, struct pt_regs *regs);
void vperf_take_batch(struct vperf_cpu *cpu);
void vperf_eventq_interrupt(struct virtqueue *vq);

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

#endif
