/* SPDX-License-Identifier: GPL-2.0-only */
/* The driver's lower layer: calls to the device, with nothing of perf. */
#ifndef VPERF_TRANSPORT_H
#define VPERF_TRANSPORT_H

#include <linux/arm-smccc.h>
#include <linux/cache.h>
#include <linux/virtio.h>
#include <linux/virtio_config.h>

#include "../compat/compat.h"
#include "standard-headers/linux/virtio_perf.h"

/*
 * The driver notifies the device from its own code.
 *
 * The host knows an exit only by its address, and virtqueue_notify() shares its
 * store with all other devices. From an address of our own, the exits that
 * measuring causes stay out of what is measured.
 */
extern bool vperf_notifies_directly;

/* Comes before the first notification of each device. */
void vperf_notify_init(struct virtqueue *vq);

/* notify-*.S */
void vperf_write_notification(void __iomem *address, __le16 queue);
void vperf_hypercall(u32 function);
extern const char vperf_own_exits_start[], vperf_own_exits_end[];

/* Any context. Ignores suppression, and leaves the ring alone. */
static inline void vperf_notify(struct virtqueue *vq)
{
	if (likely(vperf_notifies_directly))
		vperf_write_notification((void __force __iomem *)vq->priv, cpu_to_le16(vq->index));
	else
		virtqueue_notify(vq);
}

/* An eventq buffer. */
union vperf_record {
	__le16 type;
	struct virtio_perf_sample sample;
	struct virtio_perf_profile profile;
	u8 bytes[128];		/* two common trace records fit */
};

struct vperf_cpuq;
struct vperf_link_buffers;

/* One CPU's way to the device. All its functions need interrupts off. */
struct vperf_link {
	const struct virtio_perf_page *page;	/* NULL without a device */
	const struct virtio_perf_batch *batch;	/* NULL without that feature */
	struct virtqueue *doorbell;
	bool can_call;				/* a hypercall reaches the host */
	struct virtqueue *cpuq;
	struct vperf_cpuq *requests;		/* what goes through the cpuq */
	struct virtqueue *eventq;
	struct vperf_link_buffers *buffers;
};

/* These may sleep. The callbacks are those of the eventqs and of the noticeq. */
int vperf_transport_start(struct virtio_device *vdev, vq_callback_t *on_records,
			  vq_callback_t *on_notice);
/* Resets the device. Its queues last until vperf_transport_free(). */
void vperf_transport_stop(struct virtio_device *vdev);
void vperf_transport_free(struct virtio_device *vdev);

/* False if the device has none. */
bool vperf_transport_agent_queues(struct virtio_device *vdev, struct virtqueue **callq,
				  struct virtqueue **noticeq);

/* Whether each CPU has an interrupt of its own, which eventq records need. */
bool vperf_transport_can_sample(void);
bool vperf_transport_has_feature(unsigned int feature);
u32 vperf_transport_throttled_requests(void);

/* May sleep. Has each CPU take the records that wait for it, announced or not. */
void vperf_transport_drain_eventqs(void);

/* May sleep. Returns 0 or an errno; @response then has the device's reason. */
int vperf_request(const struct virtio_perf_request *request,
		  struct virtio_perf_response *response);

/* May sleep, and must be bound to the CPU that @link is for. */
int vperf_link_attach(struct vperf_link *link);

/* Also takes a snapshot. */
int vperf_link_request(struct vperf_link *link,
		       const struct virtio_perf_request *request);

int vperf_link_read_clock(struct vperf_link *link, struct virtio_perf_clock *reading);

/* One moment on both clocks, in nanoseconds. */
struct vperf_clock_sync {
	u64 device;
	u64 guest;
	u64 error;	/* @guest is at most this far from the truth */
	u32 clock_id;	/* changes when the device's clock jumps, as in a migration */
};

/*
 * Not in an NMI. Takes the best of a few exchanges with the device, each of them
 * one exit. @guest_clock is, for example, ktime_get_mono_fast_ns. Fails with
 * -ENODEV without a device, and with -EOPNOTSUPP if that has no clock.
 */
int vperf_clock_sync(struct vperf_link *link, u64 (*guest_clock)(void),
		     struct vperf_clock_sync *sync);

/*
 * These need a device. Taking and returning a record change its DMA mapping, so
 * a task switch must do neither. @length is the device's word, and may exceed
 * the buffer.
 */
static inline union vperf_record *vperf_link_take_record(struct vperf_link *link,
							 unsigned int *length)
{
	return virtqueue_get_buf(link->eventq, length);
}

void vperf_link_return_record(struct vperf_link *link, union vperf_record *record);
/*
 * Looks at a record that waits, with @ahead others before it, and leaves it to
 * be taken. NULL if there is none, or if it is still in a bounce buffer.
 */
union vperf_record *vperf_link_peek_record(struct vperf_link *link, unsigned int ahead);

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
