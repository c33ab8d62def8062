/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The device's queues: their sizes, and who serves each. */
#include "internal.h"

/* Requests are served one at a time. */
#define REQUESTQ_SIZE 16
#define DOORBELL_SIZE 2
/* 10 ms of samples at the default rate, for a guest with interrupts off. */
#define EVENTQ_SIZE 256
/* Two descriptors for each request of a batch. */
#define CPUQ_SIZE 32
/* One call of the agent, with a descriptor for each page of its data. */
#define CALLQ_SIZE 128
#define NOTICEQ_SIZE 2

static unsigned pair_of(unsigned queue)
{
    return (queue - VIRTIO_PERF_VQ_EVENT(0)) / 2;
}

unsigned vperf_device_queue_size(VPerfDevice *device, unsigned queue)
{
    unsigned vcpus = device->vm.config.max_vcpus;

    if (queue < VIRTIO_PERF_VQ_EVENT(0)) {
        return queue == VIRTIO_PERF_VQ_REQUEST ? REQUESTQ_SIZE : DOORBELL_SIZE;
    }
    if (pair_of(queue) < vcpus) {
        return queue == VIRTIO_PERF_VQ_EVENT(pair_of(queue)) ? EVENTQ_SIZE
                                                             : CPUQ_SIZE;
    }
    return queue == VIRTIO_PERF_VQ_AGENT_CALL(vcpus) ? CALLQ_SIZE :
           queue == VIRTIO_PERF_VQ_AGENT_NOTICE(vcpus) ? NOTICEQ_SIZE : 0;
}

static void ring_doorbell(VPerfDevice *device, unsigned ringer)
{
    if (ringer != VIRTIO_PERF_NO_VCPU) {
        vperf_counters_snapshot(device->counters, ringer);
        return;
    }
    VPERF_FOR_EACH_VCPU(vcpu, &device->vm) {
        vperf_counters_snapshot(device->counters, vcpu);
    }
}

/* A queue's size bounds one call, since another vCPU could keep it full. */
void vperf_device_notify(VPerfDevice *device, unsigned queue, unsigned vcpu)
{
    unsigned vcpus = device->vm.config.max_vcpus;

    if (queue == VIRTIO_PERF_VQ_DOORBELL) {
        ring_doorbell(device, vcpu);
    } else if (queue == VIRTIO_PERF_VQ_REQUEST) {
        vperf_worker_start_next(device);
    } else if (queue == VIRTIO_PERF_VQ_AGENT_CALL(vcpus)) {
        vperf_streams_serve_calls(device->streams, CALLQ_SIZE);
    } else if (queue == VIRTIO_PERF_VQ_AGENT_NOTICE(vcpus)) {
        vperf_streams_send_notice(device->streams);
    } else if (queue == VIRTIO_PERF_VQ_CPU(pair_of(queue))) {
        vperf_serve_cpuq(device, pair_of(queue), CPUQ_SIZE);
    } else {
        int owner = device->vm.pair_vcpus[pair_of(queue)];

        if (owner >= 0) {
            vperf_trace_flush(device->trace, owner);
        }
    }
}

void vperf_device_reset_queue(VPerfDevice *device, unsigned queue)
{
    if (queue == VIRTIO_PERF_VQ_REQUEST) {
        vperf_worker_cancel_request(device);
    }
}
