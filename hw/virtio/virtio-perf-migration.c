/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Virtio performance monitoring device: migration
 *
 * The device's state is one block, which perf-lib/device/migration/ describes.
 * No request is in flight while the VM is stopped, so the stream has none.
 */
#include "qemu/osdep.h"
#include "migration/misc.h"
#include "migration/vmstate.h"
#include "qemu/error-report.h"
#include "system/runstate.h"
#include "virtio-perf-internal.h"

static int forget_state(void *opaque)
{
    VirtIOPerf *vperf = opaque;

    g_free(vperf->state.bytes);
    vperf->state = (VPerfState) { 0 };
    return 0;
}

static int virtio_perf_pre_save(void *opaque)
{
    VirtIOPerf *vperf = opaque;

    forget_state(vperf);
    vperf->state = vperf_device_save(vperf->core);
    return 0;
}

static bool state_size_is_possible(void *opaque, int version_id)
{
    VirtIOPerf *vperf = opaque;

    return vperf->state.size <=
           vperf_device_max_state_size(VIRTIO_QUEUE_MAX / 2);
}

/* virtio_load() lets through sizes that the rings' code cannot handle. */
static bool queue_sizes_are_possible(void *opaque, int version_id)
{
    VirtIODevice *vdev = opaque;

    for (int queue = 0; queue < VIRTIO_QUEUE_MAX; queue++) {
        unsigned size = virtio_queue_get_num(vdev, queue);

        if (size > VIRTQUEUE_MAX_SIZE ||
            !size != !virtio_queue_get_max_num(vdev, queue)) {
            return false;
        }
    }
    return true;
}

static int virtio_perf_post_load(void *opaque, int version_id)
{
    VirtIOPerf *vperf = opaque;
    g_autoptr(GError) error = NULL;

    if (!vperf_device_restore(vperf->core, &vperf->state, &error)) {
        error_report("virtio-perf: %s", error->message);
        return -EINVAL;
    }
    return 0;
}

static bool own_exits_needed(void *opaque)
{
    VirtIOPerf *vperf = opaque;

    return vperf->state.own_exits.end;
}

static const VMStateDescription vmstate_own_exits = {
    .name = "virtio-perf-device/own-exits",
    .version_id = 1,
    .minimum_version_id = 1,
    .needed = own_exits_needed,
    .fields = (const VMStateField[]) {
        VMSTATE_UINT64(state.own_exits.start, VirtIOPerf),
        VMSTATE_UINT64(state.own_exits.end, VirtIOPerf),
        VMSTATE_END_OF_LIST()
    },
};

static bool hidden_pmu_needed(void *opaque)
{
    return virtio_perf_target_pmu_is_hidden();
}

static int hidden_pmu_post_load(void *opaque, int version_id)
{
    virtio_perf_target_hide_pmu();
    return 0;
}

/* Without this, the guest booted with KVM's PMU in sight, and keeps it. */
static const VMStateDescription vmstate_hidden_pmu = {
    .name = "virtio-perf-device/hidden-pmu",
    .version_id = 1,
    .minimum_version_id = 1,
    .needed = hidden_pmu_needed,
    .post_load = hidden_pmu_post_load,
    .fields = (const VMStateField[]) {
        VMSTATE_END_OF_LIST()
    },
};

const VMStateDescription vmstate_virtio_perf_device = {
    .name = "virtio-perf-device",
    .version_id = 1,
    .minimum_version_id = 1,
    .pre_save = virtio_perf_pre_save,
    .pre_load = forget_state,
    .post_load = virtio_perf_post_load,
    .fields = (const VMStateField[]) {
        VMSTATE_VALIDATE("queue sizes are possible", queue_sizes_are_possible),
        VMSTATE_UINT32(state.size, VirtIOPerf),
        VMSTATE_VALIDATE("saved_size is possible", state_size_is_possible),
        VMSTATE_VBUFFER_ALLOC_UINT32(state.bytes, VirtIOPerf, 0, NULL,
                                     state.size),
        VMSTATE_END_OF_LIST()
    },
    .subsections = (const VMStateDescription * const []) {
        &vmstate_own_exits,
        &vmstate_hidden_pmu,
        NULL
    },
};

/* A device that has no driver has not been through this yet. */
static int limit_queues(void *opaque)
{
    virtio_perf_limit_queues(opaque);
    return 0;
}

const VMStateDescription vmstate_virtio_perf = {
    .name = "virtio-perf",
    .version_id = 1,
    .minimum_version_id = 1,
    .pre_save = limit_queues,
    .fields = (const VMStateField[]) {
        VMSTATE_VIRTIO_DEVICE,
        VMSTATE_END_OF_LIST()
    },
};

static void vm_state_changed(void *opaque, bool running, RunState state)
{
    VirtIOPerf *vperf = opaque;

    if (running) {
        forget_state(vperf);
    }
    vperf_device_set_running(vperf->core, running);
}

static int migration_changed(NotifierWithReturn *notifier,
                             MigrationEvent *event, Error **errp)
{
    if (event->type == MIG_EVENT_PRECOPY_DONE) {
        vperf_device_end_streams(container_of(notifier, VirtIOPerf,
                                              migration)->core);
    }
    return 0;
}

void virtio_perf_migration_init(VirtIOPerf *vperf)
{
    vperf->vm_state = qemu_add_vm_change_state_handler(vm_state_changed, vperf);
    migration_add_notifier(&vperf->migration, migration_changed);
}

void virtio_perf_migration_cleanup(VirtIOPerf *vperf)
{
    migration_remove_notifier(&vperf->migration);
    qemu_del_vm_change_state_handler(vperf->vm_state);
    forget_state(vperf);
}
