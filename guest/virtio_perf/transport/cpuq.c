// SPDX-License-Identifier: GPL-2.0-only
/*
 * Requests that the device answers at once, which a task switch may make.
 *
 * virtqueue_add_sgs() maps its buffers each time. Behind an IOMMU that can
 * allocate, and so wake kswapd under the run queue's lock. The virtio core has
 * no way to add a chain that is already mapped in both directions. So each cpuq
 * has two descriptors that never change, and this file moves the ring itself.
 */
#include <linux/dma-mapping.h>
#include <linux/slab.h>
#include <linux/virtio_ring.h>

#include "cpuq.h"

enum { REQUEST_DESC, RESPONSE_DESC };

static void write_descriptors(struct vperf_cpuq *cpuq, dma_addr_t message)
{
	struct virtio_device *vdev = cpuq->vq->vdev;
	dma_addr_t response = message + offsetof(struct vperf_cpuq_message, response);

	cpuq->ring->desc[REQUEST_DESC] = (struct vring_desc) {
		.addr = cpu_to_virtio64(vdev, message),
		.len = cpu_to_virtio32(vdev, sizeof(cpuq->message->request)),
		.flags = cpu_to_virtio16(vdev, VRING_DESC_F_NEXT),
		.next = cpu_to_virtio16(vdev, RESPONSE_DESC),
	};
	cpuq->ring->desc[RESPONSE_DESC] = (struct vring_desc) {
		.addr = cpu_to_virtio64(vdev, response),
		.len = cpu_to_virtio32(vdev, sizeof(cpuq->message->response)),
		.flags = cpu_to_virtio16(vdev, VRING_DESC_F_WRITE),
	};
	for (unsigned int i = 0; i < cpuq->ring->num; i++)
		cpuq->ring->avail->ring[i] = cpu_to_virtio16(vdev, REQUEST_DESC);
}

struct vperf_cpuqs *vperf_cpuqs_new(struct virtio_device *vdev, struct virtqueue **vqs,
				    unsigned int pairs)
{
	struct vperf_cpuqs *cpuqs = kzalloc(struct_size(cpuqs, by_pair, pairs), GFP_KERNEL);

	if (!cpuqs)
		return ERR_PTR(-ENOMEM);

	cpuqs->size = array_size(pairs, sizeof(*cpuqs->messages));
	if (virtio_has_dma_quirk(vdev)) {
		cpuqs->messages = kzalloc(cpuqs->size, GFP_KERNEL);
		cpuqs->address = cpuqs->messages ? virt_to_phys(cpuqs->messages) : 0;
	} else {
		cpuqs->messages = dma_alloc_coherent(vdev->dev.parent, cpuqs->size,
						     &cpuqs->address, GFP_KERNEL);
	}
	if (!cpuqs->messages) {
		kfree(cpuqs);
		return ERR_PTR(-ENOMEM);
	}

	for (unsigned int pair = 0; pair < pairs; pair++) {
		struct vperf_cpuq *cpuq = &cpuqs->by_pair[pair];

		cpuq->vq = vqs[VIRTIO_PERF_VQ_CPU(pair)];
		cpuq->ring = virtqueue_get_vring(cpuq->vq);
		cpuq->message = &cpuqs->messages[pair];
		if (cpuq->ring->num <= RESPONSE_DESC) {
			vperf_cpuqs_free(vdev, cpuqs);
			return ERR_PTR(-EINVAL);
		}
		write_descriptors(cpuq, cpuqs->address + pair * sizeof(*cpuq->message));
	}
	return cpuqs;
}

void vperf_cpuqs_free(struct virtio_device *vdev, struct vperf_cpuqs *cpuqs)
{
	if (virtio_has_dma_quirk(vdev))
		kfree(cpuqs->messages);
	else
		dma_free_coherent(vdev->dev.parent, cpuqs->size, cpuqs->messages, cpuqs->address);
	kfree(cpuqs);
}

static bool is_answered(const struct vperf_cpuq *cpuq)
{
	return virtio16_to_cpu(cpuq->vq->vdev, READ_ONCE(cpuq->ring->used->idx)) == cpuq->sent;
}

static int exchange(struct vperf_link *link, const struct virtio_perf_request *request,
		    size_t response_size)
{
	struct vperf_cpuq *cpuq = link->requests;
	const struct vring_used_elem *used;

	if (!link->page)
		return -ENODEV;
	/* Nothing can wait here, and a late answer must not pass for the next. */
	if (unlikely(!is_answered(cpuq)))
		return -EIO;

	used = &cpuq->ring->used->ring[cpuq->sent & (cpuq->ring->num - 1)];
	cpuq->message->request = *request;
	virtio_wmb(true);
	WRITE_ONCE(cpuq->ring->avail->idx, cpu_to_virtio16(cpuq->vq->vdev, ++cpuq->sent));
	vperf_notify(cpuq->vq);
	if (unlikely(!is_answered(cpuq)))
		return -EIO;

	virtio_rmb(true);
	if (unlikely(virtio32_to_cpu(cpuq->vq->vdev, used->len) < response_size))
		return -EIO;
	return vperf_status_to_errno(READ_ONCE(cpuq->message->response.status));
}

int vperf_link_request(struct vperf_link *link, const struct virtio_perf_request *request)
{
	return exchange(link, request, sizeof(__le32));
}

int vperf_link_read_clock(struct vperf_link *link, struct virtio_perf_clock *reading)
{
	struct virtio_perf_request request = { .op = cpu_to_le16(VIRTIO_PERF_OP_CLOCK) };
	int err;

	if (link->page && !__virtio_test_bit(link->cpuq->vdev, VIRTIO_PERF_F_CLOCK))
		return -EOPNOTSUPP;

	err = exchange(link, &request, sizeof(*reading));
	if (!err)
		*reading = link->requests->message->response;
	return err;
}
