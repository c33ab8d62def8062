/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Virtio performance monitoring device */
#ifndef HW_VIRTIO_PERF_H
#define HW_VIRTIO_PERF_H

#include "hw/virtio/virtio.h"
#include "hw/virtio/perf-lib/device/device.h"
#include "qom/object.h"

#define TYPE_VIRTIO_PERF "virtio-perf-device"
OBJECT_DECLARE_SIMPLE_TYPE(VirtIOPerf, VIRTIO_PERF)

/* The BQL guards all of this. */
struct VirtIOPerf {
    VirtIODevice parent_obj;

    char *policy_path;
    char *broker_path;

    VPerfDevice *core;
    unsigned max_vcpus;
    char *guest_model;
    char *uuid;

    /* virtio-perf-migration.c */
    VMChangeStateEntry *vm_state;
    NotifierWithReturn migration;
    VPerfState state;

    /* virtio-perf-doorbell.c */
    EventNotifier doorbell;
    MemoryListener doorbell_listener;
    bool ioeventfd_started;
    bool doorbell_is_wanted;
    bool doorbell_assigned;

    /* virtio-perf-vcpu.c */
    Notifier vcpu_return;
    DeviceListener vcpu_listener;
    unsigned long *vcpus_woken;
};

/*
 * The VM's device, or NULL. Without the BQL, call it under the RCU read lock.
 */
VirtIOPerf *virtio_perf_find(void);

#endif
