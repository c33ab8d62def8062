/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Virtio performance monitoring device
 *
 * The counters themselves are in perf-lib/, which knows nothing of QEMU.
 */
#include "qemu/osdep.h"
#include "block/thread-pool.h"
#include "hw/boards.h"
#include "hw/core/cpu.h"
#include "hw/qdev-properties.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/lockable.h"
#include "qemu/main-loop.h"
#include "system/kvm.h"
#include "system/qtest.h"
#include "perf-lib/broker-client.h"
#include "virtio-perf-control.h"
#include "virtio-perf-internal.h"

#define MAX_VCPUS ((VIRTIO_QUEUE_MAX - VIRTIO_PERF_VQ_AGENT_NOTICE(0) - 1) / 2)

static VirtIOPerf *the_device;

VirtIOPerf *virtio_perf_find(void)
{
    return qatomic_rcu_read(&the_device);
}

/* "-cpu host" alone brings a PMU too, which the operator may not know. */
static bool native_pmu_is_requested(void)
{
    Object *cpu = OBJECT(first_cpu);

    return qdev_find_global_prop(cpu, "pmu") &&
           object_property_get_bool(cpu, "pmu", NULL);
}

VirtioPerfNativePmu virtio_perf_native_pmu(void)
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

typedef struct PolicyChange {
    VPerfSession *session;
    const char *path;
    GError **error;
} PolicyChange;

/* On a worker, since it waits for the file and for the request in flight. */
static int change_policy(void *opaque)
{
    PolicyChange *change = opaque;
    VPerfPolicy *policy = vperf_policy_load(change->path, change->error);

    if (!policy) {
        return -EINVAL;
    }
    vperf_session_set_policy(change->session, policy);
    return 0;
}

bool coroutine_fn virtio_perf_load_policy(VirtIOPerf *vperf, const char *path,
                                          Error **errp)
{
    /* It may be unplugged while this waits. */
    g_autoptr(Object) owner = object_ref(OBJECT(vperf)->parent);
    g_autoptr(GError) error = NULL;
    PolicyChange change = { .session = vperf->session, .error = &error };

    QEMU_LOCK_GUARD(&vperf->policy_lock);
    change.path = path ?: vperf->policy_path;
    if (thread_pool_submit_co(change_policy, &change) < 0) {
        error_setg(errp, "%s", error->message);
        return false;
    }
    if (path) {
        g_free(vperf->policy_path);
        vperf->policy_path = g_strdup(path);
    }
    if (DEVICE(owner)->realized) {
        virtio_notify_config(VIRTIO_DEVICE(vperf));
    }
    return true;
}

static void virtio_perf_get_config(VirtIODevice *vdev, uint8_t *data)
{
    VirtIOPerf *vperf = VIRTIO_PERF(vdev);
    g_auto(VPerfStatus) status = { 0 };
    struct virtio_perf_config config;

    vperf_session_get_status(vperf->session, &status);
    config.max_vcpus = vperf->max_vcpus;
    config.vcpu = current_cpu ? current_cpu->cpu_index : VIRTIO_PERF_NO_VCPU;
    config.throttled_requests = status.totals.throttled_requests;
    /* data has what was last read, and no change comes with a notification. */
    vdev->generation += memcmp(data, &config, sizeof(config)) != 0;
    memcpy(data, &config, sizeof(config));
}

static uint64_t virtio_perf_get_features(VirtIODevice *vdev, uint64_t features,
                                         Error **errp)
{
    virtio_add_feature(&features, VIRTIO_PERF_F_AGENT);
    virtio_add_feature(&features, VIRTIO_PERF_F_TRACE);
    virtio_add_feature(&features, VIRTIO_PERF_F_CLOCK);
    virtio_add_feature(&features, VIRTIO_PERF_F_BATCH);
    virtio_add_feature(&features, VIRTIO_PERF_F_PROFILE);
    virtio_add_feature(&features, VIRTIO_PERF_F_FIT);
    if (virtio_perf_target_has_nmi()) {
        virtio_add_feature(&features, VIRTIO_PERF_F_NMI);
    }
    return features;
}

static void virtio_perf_set_features(VirtIODevice *vdev, uint64_t features)
{
    vperf_session_set_features(VIRTIO_PERF(vdev)->session, features);
}

static int virtio_perf_validate_features(VirtIODevice *vdev)
{
    if (virtio_vdev_has_feature(vdev, VIRTIO_PERF_F_TRACE) &&
        !virtio_vdev_has_feature(vdev, VIRTIO_PERF_F_CLOCK)) {
        return -EINVAL;
    }
    virtio_perf_limit_queues(VIRTIO_PERF(vdev));
    return 0;
}

static void virtio_perf_reset(VirtIODevice *vdev)
{
    VirtIOPerf *vperf = VIRTIO_PERF(vdev);

    virtio_perf_agent_reset(vperf);
    virtio_perf_requests_reset(vperf);
    vperf_session_reset(vperf->session);
    virtio_perf_trace_reset(vperf);
}

static void virtio_perf_queue_reset(VirtIODevice *vdev, uint32_t index)
{
    if (index == VIRTIO_PERF_VQ_REQUEST) {
        virtio_perf_requests_reset(VIRTIO_PERF(vdev));
    }
}

static void log_for_operator(void *opaque, const char *message)
{
    warn_report("virtio-perf: %s", message);
}

static bool create_session(VirtIOPerf *vperf, Error **errp)
{
    g_autofree char *model = virtio_perf_target_model();
    const char *broker = vperf->broker_path ?: VPERF_BROKER_SOCKET;
    VPerfSessionConfig config = {
        .max_vcpus = vperf->max_vcpus,
        /* Under qtest no emulator runs whose work could pass for a guest's. */
        .kvm = kvm_enabled() || qtest_enabled(),
        .ioeventfd = kvm_enabled(),
        .native_pmu_is_requested = native_pmu_is_requested(),
        .guest_model = model,
        .broker_path = *broker ? broker : NULL,
        .sample_signal = kvm_enabled() ? SIG_IPI : 0,
        .log = log_for_operator,
    };
    g_autoptr(GError) error = NULL;
    VPerfPolicy *policy = vperf_policy_load(vperf->policy_path, &error);

    if (policy) {
        vperf->session = vperf_session_new(&config, policy, &error);
    }
    if (!vperf->session) {
        error_setg(errp, "%s", error->message);
        return false;
    }
    return true;
}

static void virtio_perf_realize(DeviceState *dev, Error **errp)
{
    VirtIOPerf *vperf = VIRTIO_PERF(dev);

    if (the_device) {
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
    if (!create_session(vperf, errp)) {
        return;
    }
    if (!virtio_perf_doorbell_init(vperf, errp)) {
        return;
    }

    virtio_init(VIRTIO_DEVICE(dev), VIRTIO_ID_PERF,
                sizeof(struct virtio_perf_config));
    qemu_co_mutex_init(&vperf->policy_lock);
    virtio_perf_queues_init(vperf);
    virtio_perf_agent_init(vperf);
    virtio_perf_requests_init(vperf);
    virtio_perf_trace_init(vperf);
    virtio_perf_samples_init(vperf);
    virtio_perf_migration_init(vperf);
    qatomic_rcu_set(&the_device, vperf);
    virtio_perf_control_start();
}

static void virtio_perf_unrealize(DeviceState *dev)
{
    VirtIODevice *vdev = VIRTIO_DEVICE(dev);
    VirtIOPerf *vperf = VIRTIO_PERF(dev);

    virtio_perf_control_stop();
    qatomic_set(&the_device, NULL);
    virtio_perf_reset(vdev);
    virtio_perf_agent_cleanup(vperf);
    virtio_perf_samples_cleanup(vperf);
    virtio_perf_trace_cleanup(vperf);
    virtio_perf_requests_cleanup(vperf);
    virtio_perf_doorbell_cleanup(vperf);
    virtio_perf_migration_cleanup(vperf);
    virtio_perf_queues_cleanup(vperf);
    virtio_cleanup(vdev);
}

/* The pages must outlive the last user of the transport's memory region. */
static void virtio_perf_finalize(Object *obj)
{
    g_clear_pointer(&VIRTIO_PERF(obj)->session, vperf_session_free);
}

static const Property virtio_perf_properties[] = {
    DEFINE_PROP_STRING("policy", VirtIOPerf, policy_path),
    DEFINE_PROP_STRING("broker", VirtIOPerf, broker_path),
};

static void virtio_perf_class_init(ObjectClass *klass, void *data)
{
    DeviceClass *dc = DEVICE_CLASS(klass);
    VirtioDeviceClass *vdc = VIRTIO_DEVICE_CLASS(klass);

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
