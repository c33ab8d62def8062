/* SPDX-License-Identifier: GPL-2.0-only */
/* The cpuqs' buffers, for the rest of the transport. */
#ifndef VPERF_CPUQ_H
#define VPERF_CPUQ_H

#include "transport.h"

/* The one request that a cpuq can hold, and its response. */
struct vperf_cpuq_message {
	struct virtio_perf_request request;
	/* Requests other than CLOCK get its status alone. */
	struct virtio_perf_clock response;
} ____cacheline_aligned;

struct vperf_cpuq {
	struct virtqueue *vq;
	const struct vring *ring;
	struct vperf_cpuq_message *message;
	u16 sent;
} ____cacheline_aligned;

struct vperf_cpuqs {
	size_t size;			/* of all messages */
	struct vperf_cpuq_message *messages;
	dma_addr_t address;
	struct vperf_cpuq by_pair[];
};

static inline int vperf_status_to_errno(__le32 status)
{
	/*
	 * perf takes EACCES for a matter of perf_event_paranoid and gives up the
	 * whole run. With ENXIO or ENOENT it shows <not supported> and goes on.
	 */
	switch (le32_to_cpu(status)) {
	case VIRTIO_PERF_S_OK:
		return 0;
	case VIRTIO_PERF_S_DENIED:
		return -ENXIO;
	case VIRTIO_PERF_S_CANNOT_COUNT:
		return -ENOENT;
	case VIRTIO_PERF_S_LIMIT:
		return -ENOSPC;
	case VIRTIO_PERF_S_INVALID:
		return -EINVAL;
	default:
		return -EIO;
	}
}

/* These may sleep, and the device must not be using its queues. */
struct vperf_cpuqs *vperf_cpuqs_new(struct virtio_device *vdev, struct virtqueue **vqs,
				    unsigned int pairs);
void vperf_cpuqs_free(struct virtio_device *vdev, struct vperf_cpuqs *cpuqs);

#endif
