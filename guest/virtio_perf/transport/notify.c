// SPDX-License-Identifier: GPL-2.0-only
/* Whether the driver may write to a queue's notification register itself. */
#include <linux/mm.h>
#include <linux/string.h>

#include "transport.h"

bool vperf_notifies_directly __read_mostly;

/*
 * No transport exports the register, but virtio-pci keeps it in vq->priv. That
 * is an ioremap() address unless the register is an I/O port. Anywhere else the
 * driver goes through the transport, and its exits count like any other.
 */
void vperf_notify_init(struct virtqueue *vq)
{
	const char *transport = dev_driver_string(vq->vdev->dev.parent);

	vperf_notifies_directly = !strcmp(transport, "virtio-pci") && is_vmalloc_addr(vq->priv);
}
