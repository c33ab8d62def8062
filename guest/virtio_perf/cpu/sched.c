// SPDX-License-Identifier: GPL-2.0-only
/*
 * Putting events on a CPU and taking them off.
 *
 * The core brackets its changes with pmu_disable() and pmu_enable(). Such a
 * change takes one snapshot, however many events it moves. A counter stays
 * armed after its events leave, so that their return needs no request.
 */
#include "internal.h"

static noinline void arm(struct vperf_cpu *cpu)
{
	struct virtio_perf_request request = {
		.op = cpu_to_le16(VIRTIO_PERF_OP_ARM),
	};
	u64 counters = cpu->armed | cpu->wanted;
	u64 idle = counters & cpu->in_slots & ~cpu->wanted;

	cpu->slots_at_arming = READ_ONCE(vperf_offer.slots);
	while (idle && !vperf_slots_suffice(counters & cpu->in_slots)) {
		counters &= ~BIT_ULL(__ffs64(idle));
		idle &= idle - 1;
	}
	/* A counter that stays unarmed shows as one that does not run. */
	request.arm.counters = cpu_to_le64(counters);
	if (!vperf_link_request(&cpu->link, &request))
		cpu->armed = counters;
	vperf_account(cpu);
}

static bool wanted_are_armed(const struct vperf_cpu *cpu)
{
	return !(cpu->wanted & ~cpu->armed) && cpu->slots_at_arming <= READ_ONCE(vperf_offer.slots);
}

static void start_events(struct vperf_cpu *cpu)
{
	struct vperf_event *ve;

	cpu->starting = false;
	if (unlikely(!wanted_are_armed(cpu)))
		arm(cpu);
	else
		vperf_snapshot(cpu);

	list_for_each_entry(ve, &cpu->added, node) {
		if (ve->phase != VPERF_STARTING)
			continue;
		vperf_account_start(cpu, ve);
		if (is_sampling_event(ve->event))
			vperf_period_resume(cpu, ve);
		ve->phase = VPERF_RUNNING;
	}
}

static noinline void settle_removed(struct vperf_cpu *cpu)
{
	struct vperf_event *ve, *next;

	list_for_each_entry_safe(ve, next, &cpu->unsettled, node) {
		vperf_settle(ve);
		list_del_init(&ve->node);
	}
}

/* Ends a change. Never in an NMI: it may use the cpuq. */
static void commit(struct vperf_cpu *cpu)
{
	vperf_enter(cpu);
	if (unlikely(!list_empty(&cpu->unsettled)))
		settle_removed(cpu);
	if (cpu->starting)
		start_events(cpu);
	if (cpu->alarms_due)
		vperf_set_alarms(cpu);
	cpu->fresh = false;
	vperf_leave(cpu);
}

void vperf_cpu_commit(struct vperf_cpu *cpu)
{
	if (!cpu->pmu_disabled && !cpu->in_sample)
		commit(cpu);
}

void vperf_pmu_disable(struct pmu *pmu)
{
	__this_cpu_write(vperf_cpus.pmu_disabled, true);
}

void vperf_pmu_enable(struct pmu *pmu)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);

	cpu->pmu_disabled = false;
	vperf_cpu_commit(cpu);
}

static void release_counters(struct vperf_cpu *cpu, struct vperf_event *ve)
{
	for_each_use(use, ve) {
		if (use->bit && !--cpu->users[use->counter->id])
			cpu->wanted &= ~use->bit;
		use->bit = 0;
	}
}

static bool claim_counters(struct vperf_cpu *cpu, struct vperf_event *ve)
{
	u64 before = cpu->wanted, in_slots;

	for_each_use(use, ve) {
		struct vperf_counter *counter = use->counter;

		/* Pairs with open_on_device(): a new device gives a new id. */
		use->bit = likely(cpu->link.page) ? smp_load_acquire(&counter->bit) : 0;
		if (!use->bit || cpu->users[counter->id]++)
			continue;
		cpu->wanted |= use->bit;
		cpu->used |= use->bit;
		if (counter->needs_slot)
			cpu->in_slots |= use->bit;
	}
	if (likely(wanted_are_armed(cpu)))
		return true;

	in_slots = cpu->wanted & cpu->in_slots;
	if (!(in_slots & ~before) || vperf_slots_suffice(in_slots) ||
	    (!(in_slots & ~ve->group_counters) && READ_ONCE(vperf_offer.slots)))
		return true;

	release_counters(cpu, ve);
	return false;
}

static void request_start(struct vperf_cpu *cpu, struct vperf_event *ve)
{
	ve->event->hw.state = 0;
	ve->phase = VPERF_STARTING;
	cpu->starting = true;
}

static void stop_event(struct vperf_cpu *cpu, struct vperf_event *ve)
{
	if (ve->phase == VPERF_RUNNING) {
		vperf_snapshot(cpu);
		if (is_sampling_event(ve->event))
			vperf_period_pause(ve);
	}
	ve->phase = VPERF_STOPPED;
	ve->event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

int vperf_add(struct perf_event *event, int flags)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);
	struct vperf_event *ve = event->pmu_private;
	bool fits;

	vperf_enter(cpu);
	fits = claim_counters(cpu, ve);
	if (fits) {
		if (unlikely(!list_empty(&ve->node)))
			settle_removed(cpu);
		ve->settled_at = event->tstamp;
		ve->ran = false;
		list_add_tail(&ve->node, &cpu->added);
		if (flags & PERF_EF_START)
			request_start(cpu, ve);
	}
	vperf_leave(cpu);
	return fits ? 0 : -EAGAIN;
}

/* Its sample waits for interrupts, and by then this task would be gone. */
static void take_overdue_sample(struct vperf_cpu *cpu, struct vperf_event *ve)
{
	vperf_enter(cpu);
	vperf_snapshot(cpu);
	vperf_leave(cpu);
	if (vperf_sample_is_overdue(ve))
		vperf_peek_samples(cpu);
	else if (vperf_batch_is_waiting(cpu))
		vperf_take_batch(cpu);
}

void vperf_del(struct perf_event *event, int flags)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);
	struct vperf_event *ve = event->pmu_private;

	if (is_sampling_event(event) && ve->phase == VPERF_RUNNING)
		take_overdue_sample(cpu, ve);

	vperf_enter(cpu);
	stop_event(cpu, ve);
	release_counters(cpu, ve);
	/* The core adds the event's time after this call, before pmu_enable(). */
	if (unlikely(ve->downtime))
		list_move(&ve->node, &cpu->unsettled);
	else
		list_del_init(&ve->node);
	vperf_leave(cpu);
}

void vperf_start(struct perf_event *event, int flags)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);
	struct vperf_event *ve = event->pmu_private;

	if (ve->phase != VPERF_STOPPED)
		return;
	request_start(cpu, ve);
	vperf_cpu_commit(cpu);
}

void vperf_stop(struct perf_event *event, int flags)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);

	if (vperf_batch_is_waiting(cpu))
		vperf_take_batch(cpu);

	vperf_enter(cpu);
	stop_event(cpu, event->pmu_private);
	vperf_leave(cpu);
}

/* Any context. Where it interrupts the driver, the count stays as it was. */
void vperf_read(struct perf_event *event)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);
	struct vperf_event *ve = event->pmu_private;

	if (unlikely(READ_ONCE(cpu->busy) || ve->phase != VPERF_RUNNING))
		return;

	vperf_enter(cpu);
	vperf_snapshot(cpu);
	cpu->fresh |= cpu->reading_group;
	vperf_settle(ve);
	vperf_leave(cpu);
}

/* A group is read from one snapshot. Adding one needs nothing more. */
void vperf_start_txn(struct pmu *pmu, unsigned int flags)
{
	__this_cpu_write(vperf_cpus.reading_group, flags == PERF_PMU_TXN_READ);
}

void vperf_cancel_txn(struct pmu *pmu)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);

	cpu->reading_group = false;
	cpu->fresh &= cpu->pmu_disabled;
}

int vperf_commit_txn(struct pmu *pmu)
{
	vperf_cancel_txn(pmu);
	return 0;
}

/* For a counter that no event uses any more. */
void vperf_cpu_forget(void *data)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);
	const struct vperf_counter *counter = data;

	cpu->used &= ~counter->bit;
	cpu->armed &= ~counter->bit;
	cpu->in_slots &= ~counter->bit;
	cpu->quiet &= ~counter->bit;
	cpu->alarms[counter->id] = (struct vperf_alarm){};
}

static void unclaim_events(struct vperf_cpu *cpu)
{
	struct vperf_event *ve;

	vperf_enter(cpu);
	vperf_snapshot(cpu);
	cpu->fresh = true;
	list_for_each_entry(ve, &cpu->added, node) {
		if (ve->phase != VPERF_STOPPED) {
			stop_event(cpu, ve);
			request_start(cpu, ve);
		}
		release_counters(cpu, ve);
	}
	cpu->fresh = false;
	vperf_leave(cpu);
}

/* An event that no longer fits shows as one that does not run. */
static void claim_events(struct vperf_cpu *cpu)
{
	struct vperf_event *ve;

	vperf_enter(cpu);
	list_for_each_entry(ve, &cpu->added, node)
		claim_counters(cpu, ve);
	vperf_leave(cpu);
	vperf_cpu_commit(cpu);
}

/* Gives the events on this CPU the counters that have been opened anew. */
void vperf_cpu_reclaim(void *unused)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);

	unclaim_events(cpu);
	claim_events(cpu);
}

/* @link is newly attached, or empty. */
void vperf_cpu_set_link(const struct vperf_link *link)
{
	struct virtio_perf_request disarm = { .op = cpu_to_le16(VIRTIO_PERF_OP_ARM) };
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);

	vperf_take_samples(cpu, NULL);
	unclaim_events(cpu);
	/* An NMI would find no handler in a CPU that sleeps or starts. */
	vperf_link_request(&cpu->link, &disarm);

	if (link->page) {
		cpu->nmi_count = le32_to_cpu(READ_ONCE(link->page->nmi_count));
		cpu->batch_tail = le32_to_cpu(READ_ONCE(link->page->batch_head));
	}
	barrier();
	cpu->link = *link;
	cpu->used = 0;
	cpu->armed = 0;
	cpu->in_slots = 0;
	cpu->quiet = 0;
	memset(cpu->alarms, 0, sizeof(cpu->alarms));
	/* No event is running, so this drops what came while the CPU was offline. */
	vperf_take_samples(cpu, NULL);
	claim_events(cpu);
}
