// SPDX-License-Identifier: GPL-2.0-only
/* Keeping the device's sources in step with the trace events that are enabled. */
#include <linux/mutex.h>
#include <linux/sched/clock.h>
#include <linux/string.h>
#include <linux/workqueue.h>

#include "internal.h"

#define NAMED_SOURCES	(BIT_ULL(VIRTIO_PERF_TRACE_OTHER) - 1)
/* How long a tool may take from enabling an event to turning tracing on. */
#define NOTICE_PATIENCE	(5 * HZ)

/* Guards all of the below. */
static DEFINE_MUTEX(sources_lock);
/* Bitmaps of sources. In @enabled, VIRTIO_PERF_TRACE_OTHER stands for all others. */
static u64 enabled, running;
static struct vperf_source sources[VIRTIO_PERF_TRACE_SOURCES];
static char notice[4 * VIRTIO_PERF_REASON_SIZE];
static unsigned long notice_deadline;

static void write_notice(struct work_struct *work);
static DECLARE_DELAYED_WORK(notice_work, write_notice);

static void write_notice(struct work_struct *work)
{
	mutex_lock(&sources_lock);
	if (!*notice || vperf_trace_puts(notice) > 0 || time_after(jiffies, notice_deadline))
		notice[0] = '\0';
	else
		schedule_delayed_work(&notice_work, 1);
	mutex_unlock(&sources_lock);
}

/*
 * trace-cmd ignores an event that fails to enable, and nothing tells a tool of
 * one that stops. So say it in the trace as well, once that is turned on.
 */
static void report_refusal(int err, const char *reason)
{
	size_t length = strlen(notice);

	vperf_note_refusal(err, reason);
	if (!strstr(notice, reason))
		snprintf(notice + length, sizeof(notice) - length, KBUILD_MODNAME ": %s\n", reason);
	notice_deadline = jiffies + NOTICE_PATIENCE;
	schedule_delayed_work(&notice_work, 0);
}

static int request(u16 op, unsigned int source, struct virtio_perf_response *response)
{
	struct virtio_perf_request request = {
		.op = cpu_to_le16(op),
		.trace.source = cpu_to_le16(source),
	};

	return vperf_request(&request, response);
}

static int start_source(unsigned int number)
{
	struct vperf_source *source = &sources[number];
	struct virtio_perf_response response;
	int err;

	source->started_at = local_clock();
	err = request(VIRTIO_PERF_OP_TRACE_START, number, &response);
	if (err) {
		report_refusal(err, response.reason);
		return err;
	}
	strscpy(source->description, response.description, sizeof(source->description));
	/* Pairs with vperf_find_source(). */
	smp_store_release(&running, running | BIT_ULL(number));
	return 0;
}

const struct vperf_source *vperf_find_source(unsigned int number)
{
	/* Pairs with start_source(). */
	if (number >= VIRTIO_PERF_TRACE_SOURCES || !(smp_load_acquire(&running) & BIT_ULL(number)))
		return NULL;
	return &sources[number];
}

static u64 sources_of(u64 events)
{
	return events & BIT_ULL(VIRTIO_PERF_TRACE_OTHER) ? events | ~NAMED_SOURCES : events;
}

static int list_sources(struct virtio_perf_response *response)
{
	if (!vperf_transport_has_feature(VIRTIO_PERF_F_TRACE))
		return -ENODEV;
	return request(VIRTIO_PERF_OP_TRACE_LIST, 0, response);
}

/* Returns the last error. Asking for a source that has gone gets the reason. */
static int start_events(u64 events)
{
	struct virtio_perf_response list;
	u64 known = running, missing;
	int err = list_sources(&list);

	if (err) {
		WRITE_ONCE(running, 0);
		report_refusal(err, "no device sends host events; ask the host's operator for one");
		return err;
	}
	if (!vperf_transport_can_sample()) {
		report_refusal(-EOPNOTSUPP, "host events need an interrupt for each CPU");
		return -EOPNOTSUPP;
	}
	known |= GENMASK_ULL(clamp(le16_to_cpu(list.trace_list.sources) - 1,
				   VIRTIO_PERF_TRACE_OTHER, VIRTIO_PERF_TRACE_SOURCES - 1), 0);
	WRITE_ONCE(running, running & le64_to_cpu(list.trace_list.running));

	for (missing = sources_of(events) & known & ~running; missing; missing &= missing - 1)
		err = start_source(__ffs64(missing)) ?: err;
	return err;
}

void vperf_sources_recheck(void)
{
	mutex_lock(&sources_lock);
	if (enabled)
		start_events(enabled);
	mutex_unlock(&sources_lock);
}

u64 vperf_sources_lost(void)
{
	struct virtio_perf_response list;

	return list_sources(&list) ? 0 : le64_to_cpu(list.trace_list.lost);
}

/* The device queues all its records before it lists the sources. */
static void fetch_records(void)
{
	struct virtio_perf_response list;

	if (!list_sources(&list))
		vperf_transport_drain_eventqs();
}

int vperf_sources_init(void)
{
	return vperf_exit_hook_register(fetch_records);
}

void vperf_sources_exit(void)
{
	vperf_exit_hook_unregister();
	cancel_delayed_work_sync(&notice_work);
}

/* The event for all other sources works if any of them does. */
static int enable_event(unsigned int event)
{
	int err;

	mutex_lock(&sources_lock);
	err = start_events(BIT_ULL(event));
	if (running & sources_of(BIT_ULL(event))) {
		enabled |= BIT_ULL(event);
		err = 0;
		/* Preemptions arrive at once. */
		if (event != VIRTIO_PERF_TRACE_PREEMPT)
			vperf_exit_hook_set_tool(event, task_tgid_nr(current));
	}
	mutex_unlock(&sources_lock);
	return err;
}

static void disable_event(unsigned int event)
{
	struct virtio_perf_response response;
	u64 ending;

	mutex_lock(&sources_lock);
	enabled &= ~BIT_ULL(event);
	vperf_exit_hook_set_tool(event, 0);
	ending = running & sources_of(BIT_ULL(event));
	for (u64 left = ending; left; left &= left - 1) {
		if (request(VIRTIO_PERF_OP_TRACE_STOP, __ffs64(left), &response) == -ENOENT)
			report_refusal(-ENOENT, response.reason);
	}
	/* The tracing core removes its probe only after this, so it gets the last records. */
	if (ending)
		vperf_transport_drain_eventqs();
	WRITE_ONCE(running, running & ~ending);
	mutex_unlock(&sources_lock);
}

/* The tracing core does not say which event it means. */
#define DEFINE_SWITCHES(name, event)		\
int vperf_##name##_enable(void)			\
{						\
	return enable_event(event);		\
}						\
						\
void vperf_##name##_disable(void)		\
{						\
	disable_event(event);			\
}

DEFINE_SWITCHES(preempt, VIRTIO_PERF_TRACE_PREEMPT)
DEFINE_SWITCHES(wakeup, VIRTIO_PERF_TRACE_WAKEUP)
DEFINE_SWITCHES(exit, VIRTIO_PERF_TRACE_EXIT)
DEFINE_SWITCHES(fault, VIRTIO_PERF_TRACE_FAULT)
DEFINE_SWITCHES(other, VIRTIO_PERF_TRACE_OTHER)
