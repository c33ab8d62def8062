// SPDX-License-Identifier: GPL-2.0-only
/*
 * When to collect batched samples.
 *
 * A sample that needs no stack need not interrupt: the device appends it to the
 * CPU's batch, where looking costs no exit. Collecting before the CPU changes
 * its task or program makes every sample one of "current". A timer bounds the
 * wait otherwise.
 */
#include <linux/mutex.h>
#include <linux/timer.h>
#include <linux/tracepoint.h>
#include <linux/workqueue.h>

#include "internal.h"

/* What is still known when the batch is collected. */
#define BATCHED_FIELDS	(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | \
			 PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | \
			 PERF_SAMPLE_IDENTIFIER)

/* Guards the counters' number against the hooks' removal. */
static DEFINE_MUTEX(hooks_lock);
static unsigned int batch_counters;

bool vperf_attr_can_batch(const struct perf_event_attr *attr)
{
	bool wants_each_at_once = !attr->watermark && attr->wakeup_events;

	return attr->sample_period && !(attr->sample_type & ~BATCHED_FIELDS) &&
	       !attr->sigtrap && !wants_each_at_once;
}

static void collect(void)
{
	struct vperf_cpu *cpu;
	unsigned long flags;

	local_irq_save(flags);
	cpu = this_cpu_ptr(&vperf_cpus);
	if (vperf_batch_is_waiting(cpu)) {
		vperf_take_batch(cpu);
		vperf_cpu_commit(cpu);
	}
	local_irq_restore(flags);
}

static void on_switch(void *unused, bool preempt, struct task_struct *prev,
		      struct task_struct *next, unsigned int prev_state)
{
	collect();
}

/* An exec renames the task, just before perf records it. */
static void on_rename(void *unused, struct task_struct *task, const char *name)
{
	collect();
}

static void on_exit(void *unused, VPERF_PROCESS_EXIT_PARAMETERS)
{
	collect();
}

static struct hook {
	const char *name;
	void *probe;
	struct tracepoint *tracepoint;
	bool registered;
} hooks[] = {
	{ "sched_switch", on_switch },
	{ "task_rename", on_rename },
	{ "sched_process_exit", on_exit },
};

#define for_each_hook(hook) \
	for (struct hook *hook = hooks; hook < hooks + ARRAY_SIZE(hooks); hook++)

/* From a work item, as event_init() may hold locks that rank below CPU hotplug's. */
static void update_hooks(struct work_struct *work)
{
	bool wanted, complete = true;

	mutex_lock(&hooks_lock);
	wanted = batch_counters;
	if (!wanted)
		WRITE_ONCE(vperf_batches_are_collected, false);
	mutex_unlock(&hooks_lock);

	for_each_hook(hook) {
		if (hook->tracepoint && wanted && !hook->registered) {
			hook->registered = !tracepoint_probe_register(hook->tracepoint,
								      hook->probe, NULL);
		} else if (!wanted && hook->registered) {
			tracepoint_probe_unregister(hook->tracepoint, hook->probe, NULL);
			hook->registered = false;
		}
		complete &= hook->registered;
	}
	WRITE_ONCE(vperf_batches_are_collected, complete);
}

static DECLARE_DELAYED_WORK(hooks_work, update_hooks);

void vperf_batch_count_counter(int change)
{
	mutex_lock(&hooks_lock);
	batch_counters += change;
	/* Hooks that have just gone take several grace periods to come back. */
	mod_delayed_work(system_highpri_wq, &hooks_work, batch_counters ? 0 : HZ);
	mutex_unlock(&hooks_lock);
}

static void on_tick(struct timer_list *timer)
{
	collect();
	if (this_cpu_read(vperf_cpus.quiet))
		vperf_batch_collect_soon(this_cpu_ptr(&vperf_cpus));
}

void vperf_batch_init(void)
{
	unsigned int cpu;

	for_each_hook(hook)
		hook->tracepoint = vperf_find_tracepoint(hook->name);
	for_each_possible_cpu(cpu)
		timer_setup(&per_cpu(vperf_cpus, cpu).batch_timer, on_tick,
			    TIMER_PINNED | TIMER_DEFERRABLE);
}

void vperf_batch_exit(void)
{
	unsigned int cpu;

	flush_delayed_work(&hooks_work);
	tracepoint_synchronize_unregister();
	for_each_possible_cpu(cpu)
		timer_delete_sync(&per_cpu(vperf_cpus, cpu).batch_timer);
}
