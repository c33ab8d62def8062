/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Running events on a CPU, over counters that never stop.
 *
 * An event counts the difference between two snapshots of its counter, and
 * samples when the counter passes its deadline. So any number of events can
 * share a counter, and switching tasks takes only a snapshot.
 */
#ifndef VPERF_CPU_H
#define VPERF_CPU_H

#include <linux/perf_event.h>
#include <linux/refcount.h>
#include <linux/timer.h>

#include "../offer/offer.h"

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

/* An event uses one counter for the guest's work, and maybe one for the host's. */
struct vperf_use {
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
	u64 batched_at;	/* the last of those, if it was batched and in this run */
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
	/* The downtime of its first counter that is not yet reported as lost samples. */
	u64 unsampled;
	bool has_missed_start;
	/* The group is read with the times of its leader, a software event. */
	bool times_leader;
	/* Its counters and its group's earlier ones, which the host can run at once. */
	u64 group_counters;
	struct vperf_use *uses_end;
	struct vperf_use uses[];
};

#define for_each_use(use, ve) \
	for (struct vperf_use *use = (ve)->uses; use != (ve)->uses_end; use++)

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
	struct timer_list batch_timer;	/* bounds the time that a sample waits */

	/* While in_sample. On the stack, these would be cleared for each sample. */
	struct pt_regs sample_regs;
	struct perf_sample_data sample_data;
};

DECLARE_PER_CPU(struct vperf_cpu, vperf_cpus);

/* These may sleep. */

int vperf_cpus_init(void);
void vperf_cpus_exit(void);
/* Adds to the number of counters that batch, or takes away from it. */
void vperf_batch_count_counter(int change);
bool vperf_attr_can_batch(const struct perf_event_attr *attr);

/* The rest need interrupts off. First, the members of struct pmu: */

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

/* Brings the CPU's running events up to date. */
void vperf_cpu_snapshot(void *unused);
void vperf_cpu_forget(void *counter);
void vperf_cpu_reclaim(void *unused);
void vperf_cpu_set_link(const struct vperf_link *link);

/* Any context. */
void vperf_eventq_interrupt(struct virtqueue *vq);

#endif
