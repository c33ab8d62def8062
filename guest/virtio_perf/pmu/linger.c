// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeping the module for the tasks that once had its events.
 *
 * Older kernels look at such a task's PMU at each switch, but hold no reference
 * to its module and do not say when they are done.
 */
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/workqueue.h>

#include "internal.h"

static bool some_task_has_our_pmu(void)
{
	struct task_struct *process, *thread;
	bool found = false;

	rcu_read_lock();
	for_each_process_thread(process, thread) {
		struct pmu *pmu = vperf_task_pmu(thread);

		found |= pmu && pmu->module == THIS_MODULE;
	}
	rcu_read_unlock();
	return found;
}

static void check_tasks(struct work_struct *work)
{
	if (some_task_has_our_pmu())
		vperf_linger();
	module_put(THIS_MODULE);
}

static DECLARE_DELAYED_WORK(check_work, check_tasks);

/* The work holds a reference while it is queued. */
void vperf_linger(void)
{
	if (!VPERF_TASKS_KEEP_PMU)
		return;

	__module_get(THIS_MODULE);
	if (!schedule_delayed_work(&check_work, HZ))
		module_put(THIS_MODULE);
}

void vperf_linger_exit(void)
{
	if (!VPERF_TASKS_KEEP_PMU)
		return;

	flush_delayed_work(&check_work);
	/* Freeing a context looks at its PMU too. */
	rcu_barrier();
}
