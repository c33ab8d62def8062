/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Changes that come from outside the guest's requests, and touch every part. */
#include "internal.h"

void vperf_set_policy(VPerfDevice *device, VPerfPolicy *policy)
{
    vperf_policy_free(device->vm.policy);
    device->vm.policy = policy;
    device->vm.max_descriptors = vperf_policy_limits(policy)->descriptors;
    vperf_link_follow_policy(&device->link);
    vperf_samples_follow_policy(device->samples);
    vperf_trace_follow_policy(device->trace);
    vperf_counters_follow_policy(device->counters);
}

void vperf_follow_host(VPerfDevice *device, const pid_t *threads)
{
    VPerfVm *vm = &device->vm;
    bool broker_was_lost = vperf_link_drop_dead_broker(&device->link);

    if (broker_was_lost) {
        vperf_trace_lose_broker(device->trace);
    }
    VPERF_FOR_EACH_VCPU(vcpu, vm) {
        if (vm->threads[vcpu] && vm->threads[vcpu] != threads[vcpu]) {
            vperf_counters_leave_vcpu(device->counters, vcpu);
        }
        vm->threads[vcpu] = threads[vcpu];
    }
    vperf_link_connect(&device->link);
    vperf_counters_follow_broker(device->counters, broker_was_lost);
    vperf_trace_follow_vcpus(device->trace);
}

void vperf_close_all(VPerfDevice *device)
{
    vperf_counters_reset(device->counters);
    vperf_trace_reset(device->trace);
    device->vm.own_exits = (VPerfCodeRange) { 0 };
}
