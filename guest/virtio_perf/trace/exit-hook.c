// SPDX-License-Identifier: GPL-2.0-only
/*
 * Running a function that may sleep, as a tracing tool's child exits.
 *
 * perf and trace-cmd stop recording as soon as their command has ended, when its
 * last host events are still on the host. Those must be fetched before the tool
 * hears of the exit. A tracepoint's probe cannot sleep, and task_work_add() is
 * not exported. But the last fput() of a file has the calling task release that
 * file later, and an exiting task does so before it tells its parent.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/sched/signal.h>

#include "internal.h"

static struct tracepoint *process_exit;
static void (*before_exit)(void);

/* Orders the changes to these two. The probe reads one, and takes the other away. */
static DEFINE_MUTEX(hook_lock);
static pid_t tools[VIRTIO_PERF_TRACE_OTHER + 1];
static struct file *spare;

static int release(struct inode *inode, struct file *file);

static const struct file_operations hook_operations = {
	.owner = THIS_MODULE,
	.release = release,
};

static void update_spare(void)
{
	bool wanted = memchr_inv(tools, 0, sizeof(tools));
	struct file *file = NULL;

	if (wanted == !!READ_ONCE(spare))
		return;
	if (wanted)
		file = anon_inode_getfile("[virtio_perf]", &hook_operations, NULL, O_RDONLY);
	file = xchg(&spare, IS_ERR(file) ? NULL : file);
	if (file)
		fput(file);
}

static int release(struct inode *inode, struct file *file)
{
	mutex_lock(&hook_lock);
	update_spare();
	mutex_unlock(&hook_lock);
	if (current->flags & PF_EXITING)
		before_exit();
	return 0;
}

static void on_exit(void *unused, VPERF_PROCESS_EXIT_PARAMETERS)
{
	struct file *file = NULL;
	pid_t parent;

	if (!READ_ONCE(spare) || atomic_read(&task->signal->live))
		return;

	parent = task_ppid_nr(task);
	for (int event = 0; parent && !file && event < ARRAY_SIZE(tools); event++) {
		if (READ_ONCE(tools[event]) == parent)
			file = xchg(&spare, NULL);
	}
	if (file)
		fput(file);
}

void vperf_exit_hook_set_tool(unsigned int event, pid_t tool)
{
	mutex_lock(&hook_lock);
	WRITE_ONCE(tools[event], tool);
	update_spare();
	mutex_unlock(&hook_lock);
}

/* The probe stays, since events are enabled under the lock that registers one. */
int vperf_exit_hook_register(void (*function)(void))
{
	struct tracepoint *tracepoint = vperf_find_tracepoint("sched_process_exit");
	int err;

	if (!tracepoint)
		return 0;
	before_exit = function;
	err = tracepoint_probe_register(tracepoint, on_exit, NULL);
	if (!err)
		process_exit = tracepoint;
	return err;
}

void vperf_exit_hook_unregister(void)
{
	if (process_exit) {
		tracepoint_probe_unregister(process_exit, on_exit, NULL);
		tracepoint_synchronize_unregister();
	}
}
