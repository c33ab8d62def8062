/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The device's life, from the front end's first call to its last. */
#include "internal.h"

static void start_control_socket(VPerfDevice *device)
{
    g_autoptr(GError) error = NULL;

    device->control = vperf_control_start(vperf_serve_operator, device, &error);
    if (error) {
        vperf_vm_log(&device->vm, "%s; the virtio-perf command will not find "
                     "this VM, so use QMP", error->message);
    }
}

VPerfDevice *vperf_device_new(const VPerfConfig *config,
                              const char *policy_path, GError **error)
{
    g_autoptr(VPerfPolicy) policy = vperf_policy_load(policy_path, error);
    VPerfDevice *device = g_atomic_rc_box_new0(VPerfDevice);

    vperf_vm_init(&device->vm, config);
    device->link.vm = &device->vm;
    device->samples = policy ? vperf_samples_new(&device->vm, error) : NULL;
    if (device->samples) {
        device->counters = vperf_counters_new(&device->link, device->samples,
                                              error);
    }
    if (!device->counters) {
        if (device->samples) {
            vperf_samples_stop(device->samples);
        }
        vperf_device_free(device);
        return NULL;
    }
    device->trace = vperf_trace_new(&device->link);
    device->streams = vperf_streams_new(&device->vm);
    device->profiled_at = g_new0(uint64_t, config->max_vcpus);

    vperf_begin_setup(device);
    vperf_set_policy(device, g_steal_pointer(&policy));
    start_control_socket(device);
    vperf_end_setup(device);
    vperf_worker_greet_broker(device);
    return device;
}

void vperf_device_reset(VPerfDevice *device)
{
    vperf_streams_close_all(device->streams);
    vperf_worker_cancel_request(device);
    vperf_begin_setup(device);
    device->vm.features = 0;
    vperf_close_all(device);
    vperf_end_setup(device);
}

void vperf_device_unplug(VPerfDevice *device)
{
    g_clear_pointer(&device->control, vperf_control_stop);
    vperf_device_reset(device);
    vperf_worker_stop(device);
    vperf_samples_stop(device->samples);
    vperf_trace_close_pipe(device->trace);
}

VPerfPage *vperf_device_pages(VPerfDevice *device)
{
    return device->vm.pages;
}

uint64_t vperf_device_offered_features(VPerfDevice *device)
{
    return VPERF_BIT(VIRTIO_PERF_F_AGENT) | VPERF_BIT(VIRTIO_PERF_F_TRACE) |
           VPERF_BIT(VIRTIO_PERF_F_CLOCK) | VPERF_BIT(VIRTIO_PERF_F_BATCH) |
           VPERF_BIT(VIRTIO_PERF_F_PROFILE) | VPERF_BIT(VIRTIO_PERF_F_FIT) |
           VPERF_BIT(VIRTIO_PERF_F_EXIT_MODES) |
           (device->vm.config.frontend->send_nmi ? VPERF_BIT(VIRTIO_PERF_F_NMI)
                                                 : 0);
}

bool vperf_device_set_features(VPerfDevice *device, uint64_t features)
{
    device->vm.features = features;
    return !(features & VPERF_BIT(VIRTIO_PERF_F_TRACE)) ||
           features & VPERF_BIT(VIRTIO_PERF_F_CLOCK);
}

struct virtio_perf_config vperf_device_config(VPerfDevice *device,
                                              unsigned vcpu)
{
    return (struct virtio_perf_config) {
        .max_vcpus = device->vm.config.max_vcpus,
        .vcpu = vcpu,
        .throttled_requests = device->vm.totals.throttled_requests,
    };
}

void vperf_device_set_doorbell(VPerfDevice *device, uint64_t address,
                               uint32_t call)
{
    VPERF_FOR_EACH_VCPU(vcpu, &device->vm) {
        VPERF_LOCK_GUARD(&device->vm.vcpus[vcpu].lock);

        device->vm.pages[vcpu].doorbell = address;
        device->vm.pages[vcpu].guest.doorbell_call = call;
    }
}
