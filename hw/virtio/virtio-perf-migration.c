/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Virtio performance monitoring device: migration
 *
 * The counter pages are not migrated as RAM: the host's kernel writes them
 * behind the back of dirty tracking. They are part of the session's state,
 * which perf-lib/saved-state.h describes. No request is in flight while the VM
 * is stopped, so the stream has none.
 */
#include "qemu/osdep.h"
#include "hw/core/cpu.h"
#include "migration/vmstate.h"
#include "qemu/error-report.h"
#include "system/runstate.h"
#include "virtio-perf-internal.h"

static int virtio_perf_pre_save(void *opaque)
{
    VirtIOPerf *vperf = opaque;
    size_t size;

    g_free(vperf->saved);
    vperf->saved = (uint8_t *)vperf_session_save(vperf->session, &size);
    vperf->saved_size = size;
    vperf->own_exits = vperf_session_own_exits(vperf->session);
    return 0;
}

static int virtio_perf_pre_load(void *opaque)
{
    VirtIOPerf *vperf = opaque;

    g_clear_pointer(&vperf->saved, g_free);
    vperf->own_exits = (VPerfCodeRange) { 0 };
    return 0;
}

static bool saved_size_is_possible(void *opaque, int version_id)
{
    VirtIOPerf *vperf = opaque;

    return vperf->saved_size <= vperf_saved_size(VIRTIO_QUEUE_MAX / 2,
                                                 UINT64_MAX);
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
    g_autofree void *saved = g_steal_pointer(&vperf->saved);
    g_autoptr(GError) error = NULL;

    virtio_perf_requests_meet_host(vperf);
    vperf_session_set_own_exits(vperf->session, vperf->own_exits);
    if (!vperf_session_restore(vperf->session, saved, vperf->saved_size,
                               &error)) {
        error_report("virtio-perf: %s", error->message);
        return -EINVAL;
    }
    vperf->has_moved = true;
    return 0;
}

static bool own_exits_needed(void *opaque)
{
    VirtIOPerf *vperf = opaque;

    return vperf->own_exits.end;
}

/* Sources of host events are not saved: the driver starts them again. */
static const VMStateDescription vmstate_own_exits = {
    .name = "virtio-perf-device/own-exits",
    .version_id = 1,
    .minimum_version_id = 1,
    .needed = own_exits_needed,
    .fields = (const VMStateField[]) {
        VMSTATE_UINT64(own_exits.start, VirtIOPerf),
        VMSTATE_UINT64(own_exits.end, VirtIOPerf),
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
    .pre_load = virtio_perf_pre_load,
    .post_load = virtio_perf_post_load,
    .fields = (const VMStateField[]) {
        VMSTATE_VALIDATE("queue sizes are possible", queue_sizes_are_possible),
        VMSTATE_UINT32(saved_size, VirtIOPerf),
        VMSTATE_VALIDATE("saved_size is possible", saved_size_is_possible),
        VMSTATE_VBUFFER_ALLOC_UINT32(saved, VirtIOPerf, 0, NULL, saved_size),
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

static void arrive_on_vcpu(CPUState *cpu, run_on_cpu_data data)
{
    VirtIOPerf *vperf = virtio_perf_find();

    if (vperf) {
        vperf_session_try_kicks(vperf->session, cpu->cpu_index);
    }
}

/* Not at load time: the interrupt controller's state may come after ours. */
static void arrive(VirtIOPerf *vperf)
{
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        async_run_on_cpu(cpu, arrive_on_vcpu, RUN_ON_CPU_NULL);
    }
    virtio_notify_config(VIRTIO_DEVICE(vperf));
}

static void vm_state_changed(void *opaque, bool running, RunState state)
{
    VirtIOPerf *vperf = opaque;

    if (!running) {
        virtio_perf_requests_settle(vperf);
        return;
    }
    g_clear_pointer(&vperf->saved, g_free);
    if (vperf->has_moved) {
        vperf->has_moved = false;
        arrive(vperf);
    }
    virtio_perf_requests_resume(vperf);
    virtio_perf_samples_resume(vperf);
}

void virtio_perf_migration_init(VirtIOPerf *vperf)
{
    vperf->vm_state = qemu_add_vm_change_state_handler(vm_state_changed, vperf);
}

void virtio_perf_migration_cleanup(VirtIOPerf *vperf)
{
    qemu_del_vm_change_state_handler(vperf->vm_state);
    g_clear_pointer(&vperf->saved, g_free);
}
