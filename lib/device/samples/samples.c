/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Which samplers each vCPU has, and what the guest and the policy set for them.
 */
#include <errno.h>
#include <glib-unix.h>
#include <sys/epoll.h>

#include "internal.h"

/* Only 10 ms worth of samples may come at once. */
#define BURSTS_PER_SECOND 100
#define MIN_BURST 8

void vperf_samples_wake_vcpus(VPerfSamples *samples)
{
    VPERF_FOR_EACH_VCPU(vcpu, samples->vm) {
        if (vperf_samples_are_waiting(samples, vcpu)) {
            VPERF_FRONTEND(samples->vm, wake_vcpu, vcpu);
        }
    }
}

static gboolean some_ring_is_readable(int fd, GIOCondition condition,
                                      void *samples)
{
    struct epoll_event events[VIRTIO_PERF_MAX_COUNTERS];

    /*
     * This only quiets the descriptor. A perf event is readable just once for
     * each wake-up, and the main loop has used that up, so ask the rings.
     */
    epoll_wait(fd, events, G_N_ELEMENTS(events), 0);
    vperf_samples_wake_vcpus(samples);
    return G_SOURCE_CONTINUE;
}

VPerfSamples *vperf_samples_new(VPerfVm *vm, GError **error)
{
    VPerfSamples *samples = g_malloc0(sizeof(*samples) + vm->config.max_vcpus *
                                      sizeof(samples->vcpus[0]));

    samples->vm = vm;
    samples->epoll_fd = -1;
    if (vm->config.sample_signal) {
        return samples;
    }
    samples->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (samples->epoll_fd < 0) {
        vperf_fail(error, VIRTIO_PERF_S_LIMIT, "cannot watch for samples: %s",
                   g_strerror(errno));
        g_free(samples);
        return NULL;
    }
    samples->watch = g_unix_fd_add(samples->epoll_fd, G_IO_IN,
                                   some_ring_is_readable, samples);
    return samples;
}

void vperf_samples_stop(VPerfSamples *samples)
{
    g_clear_handle_id(&samples->watch, g_source_remove);
}

void vperf_samples_free(VPerfSamples *samples)
{
    vperf_close(&samples->epoll_fd);
    g_free(samples);
}

VPerfSampleTally *vperf_samples_tally(VPerfSamples *samples, unsigned counter)
{
    return &samples->tallies[counter];
}

void vperf_samples_follow_policy(VPerfSamples *samples)
{
    VPerfVm *vm = samples->vm;
    uint32_t rate = vperf_policy_limits(vm->policy)->samples_per_vcpu_second;

    VPERF_FOR_EACH_VCPU(vcpu, vm) {
        VPERF_LOCK_GUARD(&vm->vcpus[vcpu].lock);

        vperf_rate_set(&samples->vcpus[vcpu].rate, rate,
                       MAX(rate / BURSTS_PER_SECOND, MIN(rate, MIN_BURST)));
    }
}

VPerfSampler *vperf_samples_replace(VPerfSamples *samples, unsigned vcpu,
                                    unsigned counter, VPerfSampler *sampler)
{
    VPerfSampledVcpu *it = &samples->vcpus[vcpu];
    VPerfPage *page = &samples->vm->pages[vcpu];
    VPerfSampler *old = it->samplers[counter];

    page->sample_signal = samples->vm->config.sample_signal;
    __atomic_fetch_and(&page->overflowed, ~VPERF_BIT(counter),
                       __ATOMIC_RELAXED);
    it->samplers[counter] = sampler;
    it->present &= ~VPERF_BIT(counter);
    it->in_slots &= ~VPERF_BIT(counter);
    if (sampler) {
        it->present |= VPERF_BIT(counter);
        it->in_slots |= (uint64_t)vperf_event_needs_slot(
            &sampler->counter->event) << counter;
    }
    return old;
}

void vperf_samples_arm(VPerfSamples *samples, unsigned vcpu, uint64_t counters)
{
    VPerfSampledVcpu *it = &samples->vcpus[vcpu];
    VPerfPage *page = &samples->vm->pages[vcpu];

    it->armed = counters & it->present;
    page->quiet &= counters;
    page->is_sampling = it->armed != 0;
    vperf_batch_tally(samples, vcpu);
    vperf_samplers_share_timers(it);
}

void vperf_samples_set_period(VPerfSamples *samples, unsigned vcpu,
                              const struct virtio_perf_request *request)
{
    VPerfSampledVcpu *it = &samples->vcpus[vcpu];
    VPerfSampler *sampler = it->samplers[request->counter];

    if (!sampler) {
        return;
    }
    samples->vm->pages[vcpu].quiet &= ~VPERF_BIT(request->counter);
    vperf_batch_tally(samples, vcpu);
    sampler->may_batch = request->set_period.flags & VIRTIO_PERF_PERIOD_BATCH;
    vperf_keep_apart(it, VPERF_BIT(request->counter), it->armed);
    vperf_sampler_set_period(sampler, request->set_period.deadline,
                             request->set_period.period);
}
