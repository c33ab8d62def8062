/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Taking samples from the host's rings to the guest.
 *
 * The host records no guest stack, so the guest has to take its interrupt
 * before it runs on. An overflow therefore stops the vCPU, and the vCPU's own
 * thread queues the sample on its way back into the guest.
 */
#include "internal.h"

typedef struct Delivery {
    VPerfSamples *samples;
    unsigned vcpu;
    unsigned eventq;
    bool has_queued;
    bool wants_nmi;
} Delivery;

/*
 * The counters that have samples waiting, armed or not: a ring that was left
 * full would never wake anybody again.
 */
static uint64_t waiting(const VPerfSampledVcpu *vcpu, VPerfPage *page)
{
    uint64_t overflowed = page->overflowed ?
        __atomic_exchange_n(&page->overflowed, 0, __ATOMIC_RELAXED) : 0;
    uint64_t found = 0;

    VPERF_FOR_EACH_BIT(counter, vcpu->present) {
        VPerfSampler *sampler = vcpu->samplers[counter];

        sampler->has_overflowed |= overflowed >> counter & 1;
        if (vperf_sampler_has_more(sampler)) {
            found |= VPERF_BIT(counter);
        }
    }
    return found;
}

bool vperf_samples_are_waiting(VPerfSamples *samples, unsigned vcpu)
{
    VPerfVcpu *shared = &samples->vm->vcpus[vcpu];

    /* Every exit to the VMM asks, so take no lock while nobody samples. */
    if (samples->vcpus[vcpu].present && shared->pair >= 0) {
        VPERF_LOCK_GUARD(&shared->lock);

        return waiting(&samples->vcpus[vcpu], &samples->vm->pages[vcpu]);
    }
    return false;
}

static bool take_sample(Delivery *delivery, unsigned counter,
                        struct virtio_perf_sample *sample)
{
    VPerfSampledVcpu *vcpu = &delivery->samples->vcpus[delivery->vcpu];
    VPerfSampler *sampler = vcpu->samplers[counter];
    uint64_t lost_before;
    bool found;

    if (!sampler || !vperf_sampler_has_more(sampler)) {
        return false;
    }
    lost_before = sampler->lost;
    if (!vperf_ring_is_empty(sampler->ring)) {
        vperf_sampler_rearm(delivery->samples, sampler);
    }
    found = vperf_sampler_next(sampler, vcpu, sample);
    vperf_samples_count_lost(delivery->samples, counter,
                             sampler->lost - lost_before);
    if (found) {
        sample->counter = counter;
        sample->lost = MIN(sampler->lost, UINT32_MAX);
        sampler->lost = 0;
    }
    return found;
}

/* False if the eventq has no room. */
static bool queue_sample(Delivery *delivery, struct virtio_perf_sample *sample,
                         bool *needs_nmi)
{
    VPerfVm *vm = delivery->samples->vm;
    VPerfBuffer *buffer = vperf_vm_pop_writable(vm, delivery->eventq,
                                                sizeof(*sample));

    if (!buffer) {
        return false;
    }
    /*
     * The address comes from the vCPU, since the host's own record may have
     * skidded out of the guest. In user mode the guest has the registers
     * anyway.
     */
    if (sample->context != VIRTIO_PERF_CONTEXT_GUEST_USER) {
        VPerfVcpuState state = VPERF_FRONTEND(vm, vcpu_state);

        sample->ip = state.ip;
        *needs_nmi = state.needs_nmi;
    }
    if (sample->context == VIRTIO_PERF_CONTEXT_GUEST_KERNEL &&
        (int64_t)sample->ip >= 0) {
        sample->context = VIRTIO_PERF_CONTEXT_GUEST_USER;
    }
    vperf_vm_push(vm, delivery->eventq, buffer, sample, sizeof(*sample));
    delivery->has_queued = true;
    return true;
}

/*
 * An NMI resets a CPU that has no handler, so it must go only to a driver. A
 * driver that leaves disarms its counters, unless its kernel crashes. Code that
 * then runs masked in the lower half of the address space is a crash kernel's
 * loader, and there is no driver until the next snapshot shows one.
 */
static bool driver_handles_nmi(VPerfSampledVcpu *vcpu, const VPerfPage *page,
                               uint64_t ip)
{
    uint64_t sequence = page->guest.sequence + 1ULL;

    if ((int64_t)ip >= 0) {
        vcpu->driverless_at = sequence;
    }
    return page->armed_count && vcpu->driverless_at != sequence;
}

/* An NMI handler cannot use a queue, so it finds the sample in the page. */
static void show_to_nmi_handler(Delivery *delivery,
                                const struct virtio_perf_sample *sample)
{
    VPerfVm *vm = delivery->samples->vm;
    VPerfPage *page = &vm->pages[delivery->vcpu];

    if (!delivery->wants_nmi && vperf_vm_has_feature(vm, VIRTIO_PERF_F_NMI) &&
        driver_handles_nmi(&delivery->samples->vcpus[delivery->vcpu], page,
                           sample->ip)) {
        page->guest.nmi_sample = *sample;
        page->guest.nmi_count++;
        delivery->wants_nmi = true;
    }
}

/* Needs the vCPU's lock, and lets go of it while it uses the queue. */
static void deliver_counter(Delivery *delivery, unsigned counter)
{
    VPerfSamples *samples = delivery->samples;
    VPerfSampler **sampler = &samples->vcpus[delivery->vcpu].samplers[counter];
    VPerfVm *vm = samples->vm;
    struct virtio_perf_sample sample;
    bool guest_expects_batch = false;

    while (take_sample(delivery, counter, &sample)) {
        bool is_queued, needs_nmi = false;

        g_mutex_unlock(&vm->vcpus[delivery->vcpu].lock);
        is_queued = queue_sample(delivery, &sample, &needs_nmi);
        g_mutex_lock(&vm->vcpus[delivery->vcpu].lock);

        guest_expects_batch = is_queued &&
                              sample.flags & VIRTIO_PERF_SAMPLE_BATCHING;
        if (is_queued) {
            samples->tallies[counter].samples++;
            vm->totals.samples++;
            if (sample.flags & VIRTIO_PERF_SAMPLE_THROTTLED) {
                vm->totals.throttled_samples++;
            }
        } else if (*sampler) {
            (*sampler)->lost += sample.lost + 1ULL;
            vperf_samples_count_lost(samples, counter, 1);
        }
        if (needs_nmi) {
            show_to_nmi_handler(delivery, &sample);
        }
    }
    if (guest_expects_batch && *sampler && (*sampler)->may_batch) {
        vperf_batch_grant(samples, delivery->vcpu, counter);
    } else {
        vm->pages[delivery->vcpu].quiet &= ~VPERF_BIT(counter);
    }
}

void vperf_samples_deliver(VPerfSamples *samples, unsigned vcpu)
{
    VPerfVm *vm = samples->vm;
    int pair = vm->vcpus[vcpu].pair;
    Delivery delivery = { samples, vcpu, VIRTIO_PERF_VQ_EVENT(pair) };
    uint64_t counters;

    if (pair < 0) {
        return;
    }
    g_mutex_lock(&vm->vcpus[vcpu].lock);
    counters = waiting(&samples->vcpus[vcpu], &vm->pages[vcpu]);
    vperf_keep_apart(&samples->vcpus[vcpu], counters, counters);
    VPERF_FOR_EACH_BIT(counter, counters) {
        deliver_counter(&delivery, counter);
    }
    g_mutex_unlock(&vm->vcpus[vcpu].lock);

    if (delivery.wants_nmi) {
        VPERF_FRONTEND(vm, send_nmi);
    }
    if (delivery.has_queued) {
        VPERF_FRONTEND(vm, interrupt, delivery.eventq);
    }
}
