/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a vCPU's thread does for the device on its way back into the guest. */
#include "internal.h"

bool vperf_device_vcpu_has_samples(VPerfDevice *device, unsigned vcpu)
{
    return vperf_samples_are_waiting(device->samples, vcpu);
}

/*
 * "virtio-perf record" has sampled this vCPU. The guest gets an interrupt
 * before it runs on, and learns nothing of the sample but roughly when it was
 * taken.
 */
static void ask_for_stack(VPerfDevice *device, unsigned vcpu)
{
    VPerfVm *vm = &device->vm;
    uint64_t now = vperf_monotonic_time(), epoch = vm->clock.epoch;
    int pair = vm->vcpus[vcpu].pair;
    struct virtio_perf_profile record = {
        .type = VIRTIO_PERF_RECORD_PROFILE,
        .vcpu = vcpu,
        .after = MAX(device->profiled_at[vcpu], epoch) - epoch,
        .until = now - epoch,
    };
    VPerfBuffer *buffer;

    device->profiled_at[vcpu] = now;
    if (pair < 0 || !vperf_vm_has_feature(vm, VIRTIO_PERF_F_PROFILE)) {
        return;
    }
    buffer = vperf_vm_pop_writable(vm, VIRTIO_PERF_VQ_EVENT(pair),
                                   sizeof(record));
    if (buffer) {
        record.ip = VPERF_FRONTEND(vm, vcpu_state).ip;
        vperf_vm_push(vm, VIRTIO_PERF_VQ_EVENT(pair), buffer, &record,
                      sizeof(record));
        VPERF_FRONTEND(vm, interrupt, VIRTIO_PERF_VQ_EVENT(pair));
    }
}

void vperf_device_serve_vcpu(VPerfDevice *device, unsigned vcpu,
                             bool was_profiled)
{
    vperf_samples_deliver(device->samples, vcpu);
    vperf_trace_deliver_preemptions(device->trace, vcpu);
    if (was_profiled) {
        ask_for_stack(device, vcpu);
    }
}
