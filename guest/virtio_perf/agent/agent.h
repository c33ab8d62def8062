/* SPDX-License-Identifier: GPL-2.0-only */
/* The agent's character device. */
#ifndef VPERF_AGENT_H
#define VPERF_AGENT_H

#include <linux/virtio.h>

/* May sleep. The device must be ready. Does nothing if it has no streams. */
int vperf_agent_start(struct virtio_device *vdev);
/* May sleep. The device must have been reset. Ends every stream. */
void vperf_agent_stop(void);

void vperf_agent_interrupt(struct virtqueue *noticeq);

#endif
