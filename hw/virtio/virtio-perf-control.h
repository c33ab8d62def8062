/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef HW_VIRTIO_PERF_CONTROL_H
#define HW_VIRTIO_PERF_CONTROL_H

/*
 * Serve the virtio-perf command, for the VM's one device. BQL held.
 * The device works without it, so a failure to start is only a warning.
 */
void virtio_perf_control_start(void);
void virtio_perf_control_stop(void);

#endif
