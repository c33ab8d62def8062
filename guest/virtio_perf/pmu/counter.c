// SPDX-License-Identifier: GPL-2.0-only
/* The device's counters, each opened once and shared by equal events. */
#include <linux/mutex.h>
#include <linux/slab.h>
#include <linux/smp.h>

#include "internal.h"

/* Guards all of the below. */
static DEFINE_MUTEX(counters_lock);
static LIST_HEAD(counters);
static bool device_is_ready;
static u32 throttled_requests;

static void note_throttling(void)
{
	u32 count = vperf_transport_throttled_requests();

	if (count != throttled_requests)
		vperf_note_delayed_requests();
	throttled_requests = count;
}

static bool is_stopped(const struct vperf_counter *counter)
{
	const struct virtio_perf_page *page = this_cpu_read(vperf_cpus.link.page);

	return !page || !counter->bit ||
	       le32_to_cpu(READ_ONCE(page->readings[counter->id].state)) != VIRTIO_PERF_STATE_OPEN;
}

static int open_on_device(struct vperf_counter *counter)
{
	struct virtio_perf_request request = {
		.op = cpu_to_le16(VIRTIO_PERF_OP_OPEN),
		.open = counter->spec,
	};
	struct virtio_perf_response response;
	int err = vperf_request(&request, &response);

	note_throttling();
	if (err) {
		vperf_note_refusal(err, response.reason);
		return err;
	}
	if (le16_to_cpu(response.open.counter) >= VIRTIO_PERF_MAX_COUNTERS)
		return -EIO;

	counter->id = le16_to_cpu(response.open.counter);
	counter->min_period = le64_to_cpu(response.open.min_period) ?: 1;
	vperf_slots_note_counter(counter->id, &response);
	/* Pairs with claim_counters(), which reads the id after the bit. */
	smp_store_release(&counter->bit, BIT_ULL(counter->id));
	return 0;
}

static struct vperf_counter *open_counter(const struct virtio_perf_event *spec)
{
	struct vperf_counter *counter = kzalloc(sizeof(*counter), GFP_KERNEL);
	int err;

	if (!counter)
		return ERR_PTR(-ENOMEM);

	counter->spec = *spec;
	counter->needs_slot = le32_to_cpu(spec->type) != VIRTIO_PERF_TYPE_VCPU;
	strscpy(counter->model, vperf_offer.model, sizeof(counter->model));
	err = open_on_device(counter);
	if (err) {
		kfree(counter);
		return ERR_PTR(err);
	}
	refcount_set(&counter->users, 1);
	list_add_tail(&counter->node, &counters);
	if (vperf_counter_has_batch(counter))
		vperf_batch_count_counter(1);
	return counter;
}

static struct vperf_counter *share_counter(const struct virtio_perf_event *spec)
{
	struct vperf_counter *counter;

	list_for_each_entry(counter, &counters, node) {
		if (!memcmp(&counter->spec, spec, sizeof(*spec)) && !is_stopped(counter)) {
			refcount_inc(&counter->users);
			return counter;
		}
	}
	return NULL;
}

struct vperf_counter *vperf_counter_get(const struct virtio_perf_event *spec)
{
	struct vperf_counter *counter = ERR_PTR(-ENODEV);

	mutex_lock(&counters_lock);
	if (device_is_ready)
		counter = share_counter(spec) ?: open_counter(spec);
	mutex_unlock(&counters_lock);
	return counter;
}

static bool has_used(int cpu, void *counter)
{
	return READ_ONCE(per_cpu(vperf_cpus, cpu).used) &
	       ((struct vperf_counter *)counter)->bit;
}

void vperf_counter_put(struct vperf_counter *counter)
{
	struct virtio_perf_request request = {
		.op = cpu_to_le16(VIRTIO_PERF_OP_CLOSE),
	};
	struct virtio_perf_response response;

	if (!refcount_dec_and_mutex_lock(&counter->users, &counters_lock))
		return;

	list_del(&counter->node);
	if (counter->bit) {
		request.counter = cpu_to_le16(counter->id);
		/* First, so that no CPU asks to arm what is closed. */
		on_each_cpu_cond(has_used, vperf_cpu_forget, counter, true);
		vperf_request(&request, &response);
	}
	mutex_unlock(&counters_lock);
	if (vperf_counter_has_batch(counter))
		vperf_batch_count_counter(-1);
	kfree(counter);
}

static void reopen(struct vperf_counter *counter)
{
	/* On another model, the same code would count something else. */
	if (le32_to_cpu(counter->spec.type) == VIRTIO_PERF_TYPE_RAW &&
	    strcmp(counter->model, vperf_offer.model))
		vperf_note_refusal(-ENOENT, "a raw event was opened for another CPU model");
	else
		open_on_device(counter);
}

/* Events that outlived the last device, or a suspend, count again. */
void vperf_counters_start(void)
{
	struct vperf_counter *counter;

	mutex_lock(&counters_lock);
	device_is_ready = true;
	throttled_requests = vperf_transport_throttled_requests();
	list_for_each_entry(counter, &counters, node)
		reopen(counter);
	if (!list_empty(&counters))
		on_each_cpu(vperf_cpu_reclaim, NULL, true);
	mutex_unlock(&counters_lock);
}

/* Until the next start, events stay enabled and do not run. */
void vperf_counters_stop(void)
{
	struct vperf_counter *counter;

	mutex_lock(&counters_lock);
	device_is_ready = false;
	list_for_each_entry(counter, &counters, node)
		WRITE_ONCE(counter->bit, 0);
	mutex_unlock(&counters_lock);
}

void vperf_counters_recheck(void)
{
	struct vperf_counter *counter;
	unsigned int stopped = 0;

	mutex_lock(&counters_lock);
	list_for_each_entry(counter, &counters, node)
		stopped += counter->bit && is_stopped(counter);
	mutex_unlock(&counters_lock);
	if (!stopped)
		return;

	/* Divide the time that they ran from the time that they will not. */
	on_each_cpu(vperf_cpu_snapshot, NULL, true);
	pr_notice("denied: the host has stopped %u running counter(s), after a new policy or a migration\n",
		  stopped);
}
