/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The device's part in batching. The broker's BPF program appends samples to a
 * vCPU's batch until it reaches a limit in the page. The next sample comes to
 * the device the usual way, which moves the limit on if the rate allows.
 */
#include "internal.h"

/* Half the ring, so that a driver that is late by one grant loses nothing. */
#define MAX_GRANT (VIRTIO_PERF_BATCH_SIZE / 2)

void vperf_batch_tally(VPerfSamples *samples, unsigned vcpu)
{
    VPerfVm *vm = samples->vm;
    VPerfSampledVcpu *it = &samples->vcpus[vcpu];
    uint32_t head = __atomic_load_n(&vm->pages[vcpu].guest.batch_head,
                                    __ATOMIC_ACQUIRE);
    uint32_t count = MIN(head - it->batch_tallied, VIRTIO_PERF_BATCH_SIZE);

    for (uint32_t i = head - count; i != head; i++) {
        const struct virtio_perf_batched_sample *sample =
            &vperf_batch(vm, vcpu)->samples[i % VIRTIO_PERF_BATCH_SIZE];
        unsigned counter = sample->counter % VIRTIO_PERF_MAX_COUNTERS;
        VPerfSampler *sampler = it->samplers[counter];

        samples->tallies[counter].samples++;
        if (sampler) {
            sampler->deadline = sample->value + sampler->programmed;
        }
    }
    it->batch_tallied = head;
    vm->totals.samples += count;
    vperf_rate_charge(&it->rate, it->batch_granted_at, count);
}

void vperf_batch_grant(VPerfSamples *samples, unsigned vcpu, unsigned counter)
{
    VPerfSampledVcpu *it = &samples->vcpus[vcpu];
    VPerfPage *page = &samples->vm->pages[vcpu];
    uint32_t grant;

    vperf_batch_tally(samples, vcpu);
    it->batch_granted_at = g_get_monotonic_time();
    /* The other half is left for samples that cannot be batched. */
    grant = vperf_rate_available(&it->rate, it->batch_granted_at) / 2;
    page->batch_limit = it->batch_tallied + MIN(grant, MAX_GRANT);
    page->quiet |= VPERF_BIT(counter) & it->armed;
}
