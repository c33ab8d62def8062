/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The cpuqs, whose requests are served at once, on the vCPU's thread. */
#include "internal.h"

static uint32_t serve(VPerfDevice *device, int vcpu,
                      const VPerfMessage *message)
{
    const struct virtio_perf_request *request = &message->request;
    uint32_t status = vcpu < 0 ? VIRTIO_PERF_S_INVALID :
                      vperf_check_request(device->vm.features, true, message);

    if (!status && request->op == VIRTIO_PERF_OP_ARM) {
        status = vperf_counters_arm(device->counters, vcpu,
                                    request->arm.counters);
    } else if (!status && request->op == VIRTIO_PERF_OP_SET_PERIOD) {
        status = vperf_counters_set_period(device->counters, vcpu, request);
    }
    if (status == VIRTIO_PERF_S_INVALID || status == VIRTIO_PERF_S_UNKNOWN_OP) {
        device->vm.totals.invalid_requests++;
    }
    return status;
}

static void snapshot(VPerfDevice *device, int vcpu)
{
    if (vcpu >= 0) {
        vperf_counters_snapshot(device->counters, vcpu);
    }
}

/* The snapshot lies between the readings, where it does not widen the error. */
static struct virtio_perf_clock serve_clock(VPerfDevice *device, int vcpu,
                                            VPerfMessage *message)
{
    const VPerfClock *clock = &device->vm.clock;
    uint64_t arrived = vperf_clock_read(clock);
    struct virtio_perf_clock response = { 0 };

    if (message->buffer->writable.size < sizeof(response)) {
        message->size = 0;
    }
    response.status = serve(device, vcpu, message);
    snapshot(device, vcpu);
    if (response.status == VIRTIO_PERF_S_OK) {
        response.clock_id = clock->id;
        response.arrived = arrived;
        response.left = vperf_clock_read(clock);
    }
    return response;
}

void vperf_serve_cpuq(VPerfDevice *device, unsigned pair, unsigned most)
{
    VPerfVm *vm = &device->vm;
    unsigned cpuq = VIRTIO_PERF_VQ_CPU(pair), served = 0;
    bool has_snapshot = false;
    VPerfMessage message;

    for (; served < most &&
           vperf_vm_pop_message(vm, cpuq, sizeof(uint32_t), &message);
         served++) {
        struct virtio_perf_clock response;

        has_snapshot = message.request.op == VIRTIO_PERF_OP_CLOCK;
        if (has_snapshot) {
            response = serve_clock(device, vm->pair_vcpus[pair], &message);
        } else {
            response.status = serve(device, vm->pair_vcpus[pair], &message);
        }
        vperf_vm_push(vm, cpuq, message.buffer, &response,
                      has_snapshot ? sizeof(response) :
                                     sizeof(response.status));
    }
    if (!has_snapshot) {
        snapshot(device, vm->pair_vcpus[pair]);
    }
    if (served) {
        VPERF_FRONTEND(vm, interrupt, cpuq);
    }
}
