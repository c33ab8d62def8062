/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The samples' part of a saved VM. */
#include "internal.h"

void vperf_samples_save(VPerfSamples *samples, unsigned vcpu, VPerfSaved *saved)
{
    const struct virtio_perf_page *page = &samples->vm->pages[vcpu].guest;
    VPerfSavedVcpu *saved_vcpu = vperf_saved_vcpu(saved, vcpu);

    vperf_batch_tally(samples, vcpu);
    saved_vcpu->nmi_count = page->nmi_count;
    saved_vcpu->nmi_sample = page->nmi_sample;
    saved_vcpu->batch_head = page->batch_head;
    saved_vcpu->batch_time = page->batch_time;
    saved_vcpu->batch = *vperf_batch(samples->vm, vcpu);

    VPERF_FOR_EACH_BIT(counter, samples->vcpus[vcpu].present) {
        const VPerfSampler *sampler = samples->vcpus[vcpu].samplers[counter];
        VPerfSavedReading *it = vperf_saved_reading(saved, vcpu, counter);

        it->lost = sampler->lost;
        if (sampler->period) {
            it->deadline = sampler->deadline;
            it->period = sampler->period;
            it->flags = sampler->may_batch ? VIRTIO_PERF_PERIOD_BATCH : 0;
            it->waiting = vperf_ring_count(sampler->ring, PERF_RECORD_SAMPLE);
        }
    }
}

/*
 * A first period repeats until its sample is read, and none is while the VM is
 * paused. So an event that counts outside the guest starts with a whole period.
 */
static uint64_t next_deadline(const VPerfSampler *sampler,
                              const VPerfSavedReading *saved)
{
    if (sampler->counter->event.flags & (VIRTIO_PERF_EVENT_USER |
                                         VIRTIO_PERF_EVENT_KERNEL)) {
        return saved->deadline;
    }
    return MAX(saved->deadline,
               saved->total.value + CLAMP(saved->period, sampler->min_period,
                                          VPERF_PERIOD_NEVER));
}

/* Returns how many of the samples that waited on the last host are lost. */
static uint32_t resume(VPerfSampler *sampler, const VPerfSavedReading *saved)
{
    uint32_t lost = saved->waiting;

    if (saved->period) {
        uint64_t deadline = next_deadline(sampler, saved);

        /* A deadline that has passed takes the first waiting sample again. */
        lost -= lost && deadline <= saved->total.value;
        sampler->may_batch = saved->flags & VIRTIO_PERF_PERIOD_BATCH;
        vperf_sampler_set_period(sampler, deadline, saved->period);
    }
    sampler->lost = saved->lost + lost;
    return lost;
}

void vperf_samples_restore(VPerfSamples *samples, unsigned vcpu,
                           const VPerfSaved *saved)
{
    const VPerfSavedVcpu *saved_vcpu = vperf_saved_vcpu(saved, vcpu);
    struct virtio_perf_page *page = &samples->vm->pages[vcpu].guest;

    page->nmi_count = saved_vcpu->nmi_count;
    page->nmi_sample = saved_vcpu->nmi_sample;
    page->batch_head = saved_vcpu->batch_head;
    page->batch_time = saved_vcpu->batch_time;
    *vperf_batch(samples->vm, vcpu) = saved_vcpu->batch;
    samples->vcpus[vcpu].batch_tallied = saved_vcpu->batch_head;

    VPERF_FOR_EACH_BIT(counter, saved->open) {
        const VPerfSavedReading *it = vperf_saved_reading(saved, vcpu, counter);
        VPerfSampler *sampler = samples->vcpus[vcpu].samplers[counter];

        vperf_samples_count_lost(samples, counter,
                                 sampler ? resume(sampler, it) : it->waiting);
    }
}
