/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Virtio performance monitoring device */
#ifndef HW_VIRTIO_PERF_H
#define HW_VIRTIO_PERF_H

#include "hw/virtio/virtio.h"
#include "hw/virtio/perf-lib/session.h"
#include "qapi/qapi-types-virtio-perf.h"
#include "qemu/coroutine.h"
#include "qom/object.h"

#define TYPE_VIRTIO_PERF "virtio-perf-device"
OBJECT_DECLARE_SIMPLE_TYPE(VirtIOPerf, VIRTIO_PERF)

typedef struct VirtIOPerfAgent VirtIOPerfAgent;
typedef struct VirtIOPerfJob VirtIOPerfJob;
typedef struct VirtIOPerfTrace VirtIOPerfTrace;

/* The BQL guards all of this. */
struct VirtIOPerf {
    VirtIODevice parent_obj;

    char *policy_path;
    char *broker_path;
    CoMutex policy_lock;    /* keeps reloads in order */

    VPerfSession *session;
    unsigned max_vcpus;

    /* virtio-perf-migration.c */
    VMChangeStateEntry *vm_state;
    uint8_t *saved;
    uint32_t saved_size;
    VPerfCodeRange own_exits;
    bool has_moved;     /* and the driver has yet to be told */

    /* virtio-perf-agent.c */
    VirtIOPerfAgent *agent;

    /* virtio-perf-request.c */
    VirtIOPerfJob *job;
    QEMUTimer *request_timer;
    QEMUTimer *broker_timer;
    int broker_fd;
    guint broker_watch;
    bool broker_check_is_due;
    DeviceListener vcpu_listener;

    /* virtio-perf-doorbell.c */
    EventNotifier doorbell;
    MemoryListener doorbell_listener;
    bool ioeventfd_started;
    bool doorbell_assigned;

    /* virtio-perf-sample.c */
    Notifier vcpu_return;
    unsigned long *drain_is_queued;

    /* virtio-perf-trace.c */
    VirtIOPerfTrace *trace;
};

/* The VM's device, or NULL. */
VirtIOPerf *virtio_perf_find(void);

/* Whether the guest has a PMU of its own beside the device, and why. */
VirtioPerfNativePmu virtio_perf_native_pmu(void);

/* A NULL path reads the present file again. On failure nothing changes. */
bool coroutine_fn virtio_perf_load_policy(VirtIOPerf *vperf, const char *path,
                                          Error **errp);

#endif
