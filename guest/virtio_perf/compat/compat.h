/* SPDX-License-Identifier: GPL-2.0-only */
/* What differs between the kernels that the driver builds for. */
#ifndef VPERF_COMPAT_H
#define VPERF_COMPAT_H

#include <linux/perf_event.h>
#include <linux/slab.h>
#include <linux/tracepoint.h>
#include <linux/version.h>
#include <linux/virtio_config.h>

#if KERNEL_VERSION(6, 1, 0) > LINUX_VERSION_CODE
#error "virtio_perf needs Linux 6.1 or later"
#endif

#if !defined(CONFIG_X86_64) && !defined(CONFIG_ARM64)
#error "virtio_perf knows the registers of x86-64 and arm64 only"
#endif

#ifndef VIRTIO_F_NOTIFICATION_DATA
#define VIRTIO_F_NOTIFICATION_DATA 38
#endif

#if KERNEL_VERSION(6, 11, 0) <= LINUX_VERSION_CODE
#define vperf_find_vqs virtio_find_vqs
#else
struct virtqueue_info {
	const char *name;
	vq_callback_t *callback;
};

static inline int vperf_find_vqs(struct virtio_device *vdev, unsigned int count,
				 struct virtqueue **vqs, struct virtqueue_info *info,
				 struct irq_affinity *spread)
{
	vq_callback_t **callbacks = kcalloc(count, sizeof(*callbacks), GFP_KERNEL);
	const char **names = kcalloc(count, sizeof(*names), GFP_KERNEL);
	int err = -ENOMEM;

	if (callbacks && names) {
		for (unsigned int i = 0; i < count; i++) {
			callbacks[i] = info[i].callback;
			names[i] = info[i].name;
		}
		err = virtio_find_vqs(vdev, count, vqs, callbacks, names, spread);
	}
	kfree(callbacks);
	kfree(names);
	return err;
}
#endif

/* Before 6.2 a PMU without this shares the CPU context of another. */
#if KERNEL_VERSION(6, 2, 0) <= LINUX_VERSION_CODE
#define VPERF_PMU_CAP_OWN_CONTEXT 0
#else
#define VPERF_PMU_CAP_OWN_CONTEXT PERF_PMU_CAP_HETEROGENEOUS_CPUS
#endif

/* Before 6.2 a task's context points to a PMU for as long as the task lives. */
#if KERNEL_VERSION(6, 2, 0) <= LINUX_VERSION_CODE
#define VPERF_TASKS_KEEP_PMU false

static inline struct pmu *vperf_task_pmu(struct task_struct *task)
{
	return NULL;
}
#else
#define VPERF_TASKS_KEEP_PMU true

static inline struct pmu *vperf_task_pmu(struct task_struct *task)
{
	struct perf_event_context *context = READ_ONCE(task->perf_event_ctxp[perf_hw_context]);

	return context ? READ_ONCE(context->pmu) : NULL;
}
#endif

struct vperf_tracepoint_search {
	const char *name;
	struct tracepoint *found;
};

static inline void vperf_match_tracepoint(struct tracepoint *tracepoint, void *data)
{
	struct vperf_tracepoint_search *search = data;

	if (!strcmp(search->name, tracepoint->name))
		search->found = tracepoint;
}

/* Few of the kernel's tracepoints are exported. NULL if it lacks this one. */
static inline struct tracepoint *vperf_find_tracepoint(const char *name)
{
	struct vperf_tracepoint_search search = { name };

	for_each_kernel_tracepoint(vperf_match_tracepoint, &search);
	return search.found;
}

#if KERNEL_VERSION(6, 16, 0) <= LINUX_VERSION_CODE
#define VPERF_PROCESS_EXIT_PARAMETERS struct task_struct *task, bool group_dead
#else
#define VPERF_PROCESS_EXIT_PARAMETERS struct task_struct *task
#endif

#if KERNEL_VERSION(6, 10, 0) <= LINUX_VERSION_CODE
#define vperf_assign_str(field) __assign_str(field)
#else
#define vperf_assign_str(field) __assign_str(field, field)
#endif

/* For sparse. */
#ifndef __has_include
#define __has_include(...) 0
#endif

/* trace_puts() itself would mark the kernel as one that is being debugged. */
#if __has_include("linux/trace_printk.h")
#include <linux/trace_printk.h>
#define vperf_trace_puts(text) __trace_puts(_THIS_IP_, text)
#else
#define vperf_trace_puts(text) __trace_puts(_THIS_IP_, text, strlen(text))
#endif

#endif
