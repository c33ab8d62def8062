/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Virtio performance monitoring device
 *
 * The device itself is in perf-lib/device/, which knows nothing of QEMU. The
 * virtio-perf*.c files are its front end.
 */
#include "qemu/osdep.h"
#include "block/thread-pool.h"
#include "hw/boards.h"
#include "hw/qdev-properties.h"
#include "qapi/error.h"
#include "qapi/qapi-types-virtio-perf.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"
#include "qemu/uuid.h"
#include "system/kvm.h"
#include "system/qtest.h"
#include "system/runstate.h"
#include "system/system.h"
#include "perf-lib/broker/broker.h"
#include "virtio-perf-internal.h"

#define MAX_VCPUS ((VIRTIO_QUEUE_MAX - VIRTIO_PERF_VQ_AGENT_NOTICE(0) - 1) / 2)

/* "-cpu host" alone brings a PMU too, which the operator may not know. */
static bool native_pmu_is_requested(void)
{
    Object *cpu = OBJECT(first_cpu);

    return qdev_find_global_prop(cpu, "pmu") &&
           object_property_get_bool(cpu, "pmu", NULL);
}

static VirtioPerfNativePmu native_pmu_state(void)
{
    if (!virtio_perf_target_has_native_pmu()) {
        return VIRTIO_PERF_NATIVE_PMU_OFF;
    }
    if (native_pmu_is_requested()) {
        return VIRTIO_PERF_NATIVE_PMU_REQUESTED;
    }
    return object_property_get_bool(OBJECT(first_cpu), "pmu", NULL) ?
           VIRTIO_PERF_NATIVE_PMU_IMPLIED : VIRTIO_PERF_NATIVE_PMU_UNTIL_RESET;
}

static VirtioPerfDriverState driver_state(const VirtIODevice *vdev)
{
    if (vdev->broken) {
        return VIRTIO_PERF_DRIVER_STATE_BROKEN;
    }
    if (vdev->status & VIRTIO_CONFIG_S_FAILED) {
        return VIRTIO_PERF_DRIVER_STATE_FAILED;
    }
    return vdev->status & VIRTIO_CONFIG_S_DRIVER_OK ?
           VIRTIO_PERF_DRIVER_STATE_READY : VIRTIO_PERF_DRIVER_STATE_ABSENT;
}

static void describe(void *opaque, const char **driver, const char **native_pmu)
{
    *driver = VirtioPerfDriverState_str(driver_state(opaque));
    *native_pmu = VirtioPerfNativePmu_str(native_pmu_state());
}

static void config_changed(void *opaque)
{
    virtio_notify_config(opaque);
}

static bool is_running(void *opaque)
{
    return runstate_is_running();
}

static void run_in_worker(int (*work)(void *job),
                          void (*done)(void *job, int result), void *job)
{
    thread_pool_submit_aio(work, job, done, job);
}

static void log_for_operator(const char *message)
{
    warn_report("virtio-perf: %s", message);
}

static VPerfFrontend frontend = {
    .pop = virtio_perf_pop,
    .push = virtio_perf_push,
    .put_back = virtio_perf_put_back,
    .drop = virtio_perf_drop,
    .has_buffer = virtio_perf_has_buffer,
    .interrupt = virtio_perf_interrupt,
    .config_changed = config_changed,
    .is_running = is_running,
    .find_threads = virtio_perf_find_threads,
    .wake_vcpu = virtio_perf_wake_vcpu,
    .use_kernel_doorbell = virtio_perf_use_kernel_doorbell,
    .describe = describe,
    .run_in_worker = run_in_worker,
    .log = log_for_operator,
};

static void virtio_perf_get_config(VirtIODevice *vdev, uint8_t *data)
{
    struct virtio_perf_config config =
        vperf_device_config(VIRTIO_PERF(vdev)->core,
                            virtio_perf_current_vcpu());

    /* data has what was last read, and no change comes with a notification. */
    vdev->generation += memcmp(data, &config, sizeof(config)) != 0;
    memcpy(data, &config, sizeof(config));
}

static uint64_t virtio_perf_get_features(VirtIODevice *vdev, uint64_t features,
                                         Error **errp)
{
    return features | vperf_device_offered_features(VIRTIO_PERF(vdev)->core);
}

static void virtio_perf_set_features(VirtIODevice *vdev, uint64_t features)
{
    vperf_device_set_features(VIRTIO_PERF(vdev)->core, features);
}

static int virtio_perf_validate_features(VirtIODevice *vdev)
{
    VirtIOPerf *vperf = VIRTIO_PERF(vdev);

    if (!vperf_device_set_features(vperf->core, vdev->guest_features)) {
        return -EINVAL;
    }
    virtio_perf_limit_queues(vperf);
    return 0;
}

static void virtio_perf_reset(VirtIODevice *vdev)
{
    vperf_device_reset(VIRTIO_PERF(vdev)->core);
}

static void virtio_perf_queue_reset(VirtIODevice *vdev, uint32_t index)
{
    vperf_device_reset_queue(VIRTIO_PERF(vdev)->core, index);
}

static bool create_core(VirtIOPerf *vperf, Error **errp)
{
    const char *broker = vperf->broker_path ?: VPERF_BROKER_SOCKET;
    g_autoptr(GError) error = NULL;

    vperf->guest_model = virtio_perf_target_model();
    vperf->uuid = qemu_uuid_set ? qemu_uuid_unparse_strdup(&qemu_uuid) : NULL;
    vperf->core = vperf_device_new(&(VPerfConfig) {
        .frontend = &frontend,
        .opaque = vperf,
        .max_vcpus = vperf->max_vcpus,
        /* Under qtest no emulator runs whose work could pass for a guest's. */
        .kvm = kvm_enabled() || qtest_enabled(),
        .has_kernel_doorbell = kvm_enabled(),
        .native_pmu_is_requested = native_pmu_is_requested(),
        .sample_signal = kvm_enabled() ? SIG_IPI : 0,
        .name = qemu_name,
        .uuid = vperf->uuid,
        .guest_model = vperf->guest_model,
        .broker_path = *broker ? broker : NULL,
    }, vperf->policy_path, &error);
    if (error) {
        error_setg(errp, "%s", error->message);
    }
    return vperf->core;
}

static void virtio_perf_realize(DeviceState *dev, Error **errp)
{
    VirtIOPerf *vperf = VIRTIO_PERF(dev);

    if (virtio_perf_find()) {
        error_setg(errp, "a VM can have only one virtio-perf device");
        return;
    }
    if (current_machine->cgs) {
        error_setg(errp, "virtio-perf cannot count in a confidential guest, "
                   "whose registers and memory are hidden from the host");
        return;
    }
    vperf->max_vcpus = current_machine->smp.max_cpus;
    if (vperf->max_vcpus > MAX_VCPUS) {
        error_setg(errp, "virtio-perf has queues for %d vCPUs, not %u",
                   MAX_VCPUS, vperf->max_vcpus);
        error_append_hint(errp, "Lower maxcpus in -smp.\n");
        return;
    }
    if (!virtio_perf_doorbell_init(vperf, errp)) {
        return;
    }
    if (!create_core(vperf, errp)) {
        virtio_perf_doorbell_cleanup(vperf);
        return;
    }

    virtio_init(VIRTIO_DEVICE(dev), VIRTIO_ID_PERF,
                sizeof(struct virtio_perf_config));
    virtio_perf_queues_init(vperf);
    virtio_perf_migration_init(vperf);
    virtio_perf_vcpus_init(vperf);
}

static void virtio_perf_unrealize(DeviceState *dev)
{
    VirtIOPerf *vperf = VIRTIO_PERF(dev);

    vperf_device_unplug(vperf->core);
    virtio_perf_vcpus_cleanup(vperf);
    virtio_perf_doorbell_cleanup(vperf);
    virtio_perf_migration_cleanup(vperf);
    virtio_perf_queues_cleanup(vperf);
    virtio_cleanup(VIRTIO_DEVICE(dev));
}

/* The pages must outlive the last user of the transport's memory region. */
static void virtio_perf_finalize(Object *obj)
{
    VirtIOPerf *vperf = VIRTIO_PERF(obj);

    g_clear_pointer(&vperf->core, vperf_device_free);
    g_free(vperf->guest_model);
    g_free(vperf->uuid);
}

static const Property virtio_perf_properties[] = {
    DEFINE_PROP_STRING("policy", VirtIOPerf, policy_path),
    DEFINE_PROP_STRING("broker", VirtIOPerf, broker_path),
};

static void virtio_perf_class_init(ObjectClass *klass, void *data)
{
    DeviceClass *dc = DEVICE_CLASS(klass);
    VirtioDeviceClass *vdc = VIRTIO_DEVICE_CLASS(klass);

    virtio_perf_target_complete(&frontend);
    device_class_set_props(dc, virtio_perf_properties);
    /* Only PCI has the shared memory and an interrupt for each vCPU. */
    dc->user_creatable = false;
    dc->vmsd = &vmstate_virtio_perf;
    vdc->vmsd = &vmstate_virtio_perf_device;
    vdc->realize = virtio_perf_realize;
    vdc->unrealize = virtio_perf_unrealize;
    vdc->reset = virtio_perf_reset;
    vdc->queue_reset = virtio_perf_queue_reset;
    vdc->get_config = virtio_perf_get_config;
    vdc->get_features = virtio_perf_get_features;
    vdc->set_features = virtio_perf_set_features;
    vdc->validate_features = virtio_perf_validate_features;
    vdc->start_ioeventfd = virtio_perf_start_ioeventfd;
    vdc->stop_ioeventfd = virtio_perf_stop_ioeventfd;
}

static const TypeInfo virtio_perf_types[] = {
    {
        .name = TYPE_VIRTIO_PERF,
        .parent = TYPE_VIRTIO_DEVICE,
        .instance_size = sizeof(VirtIOPerf),
        .instance_finalize = virtio_perf_finalize,
        .class_init = virtio_perf_class_init,
    },
};

DEFINE_TYPES(virtio_perf_types)
