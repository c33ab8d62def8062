/* SPDX-License-Identifier: GPL-2.0-only */
/* The driver's lower layer: calls to the device, with nothing of perf. */
#ifndef VPERF_TRANSPORT_H
#define VPERF_TRANSPORT_H

#include <linux/arm-smccc.h>
#include <linux/virtio.h>
#include <linux/virtio_config.h>

#include "standard-headers/linux/virtio_perf.h"

struct vperf_link_buffers;

/* One CPU's way to the device. All its functions need interrupts off. */
struct vperf_link {
	const struct virtio_perf_page *page;	/* NULL without a device */
	const struct virtio_perf_batch *batch;
	struct virtqueue *doorbell;
	bool can_call;				/* a hypercall reaches the host */
	struct virtqueue *cpuq;
	struct virtqueue *eventq;
	struct vperf_link_buffers *buffers;
	bool has_backlog;	/* the device has asked for a notification of the eventq */
};

/* May sleep. @on_samples runs in the interrupt of the CPU's own eventq. */
int vperf_transport_start(struct virtio_device *vdev, vq_callback_t *on_samples);
void vperf_transport_stop(void);

/* Whether each CPU has an interrupt of its own, which sampling needs. */
bool vperf_transport_can_sample(void);
bool vperf_transport_has_feature(unsigned int feature);
u32 vperf_transport_throttled_requests(void);

/* May sleep. Returns 0 or an errno; @response then has the device's reason. */
int vperf_request(const struct virtio_perf_request *request,
		  struct virtio_perf_response *response);

/* May sleep, and must be bound to the CPU that @link is for. */
int vperf_link_attach(struct vperf_link *link);

/* Also takes a snapshot. */
int vperf_link_request(struct vperf_link *link,
		       const struct virtio_perf_request *request);

int vperf_link_read_clock(struct vperf_link *link, struct virtio_perf_clock *reading);

bool vperf_link_next_sample(struct vperf_link *link,
			    struct virtio_perf_sample *sample);

/* Whether a queue's priv is its notification register, as with virtio-pci. */
extern bool vperf_owns_notifications;

/* notify-*.S */
void vperf_write_notification(void __iomem *address, u16 queue);
void vperf_hypercall(u32 function);
extern const char vperf_own_exits_start[], vperf_own_exits_end[];

/*
 * virtqueue_notify() shares its store with other devices. With one of our own,
 * the host can tell which exits are this device's, and leave them uncounted.
 */
static inline void vperf_notify(struct virtqueue *vq)
{
	if (likely(vperf_owns_notifications))
		vperf_write_notification((void __force __iomem *)vq->priv, vq->index);
	else
		virtqueue_notify(vq);
}

static inline void vperf_link_ring_doorbell(struct vperf_link *link)
{
#ifdef CONFIG_ARM64
	u32 call = le32_to_cpu(READ_ONCE(link->page->doorbell_call));

	if (likely(call && link->can_call)) {
		vperf_hypercall(call);
		return;
	}
#endif
	vperf_notify(link->doorbell);
}

/* Makes the page fresh. Touches no ring, so an NMI may call it. */
static inline void vperf_link_snapshot(struct vperf_link *link)
{
	__le32 sequence;

	if (unlikely(!link->page))
		return;

	/* The device runs on this CPU, so no hardware barrier is needed. */
	sequence = READ_ONCE(link->page->sequence);
	vperf_link_ring_doorbell(link);
	if (unlikely(READ_ONCE(link->page->sequence) == sequence))
		vperf_notify(link->cpuq);
}

#endif
