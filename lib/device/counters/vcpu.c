/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a running vCPU waits for: arming, periods and snapshots. */
#include <string.h>

#include "internal.h"

/*
 * The BPF program may be walking the list as it changes. It reads the count
 * first, so in this order it misses no counter that stays.
 */
static void unlist(VPerfPage *page, unsigned counter)
{
    uint8_t *place = memchr(page->armed, counter, page->armed_count);
    unsigned last = page->armed_count - 1;

    *place = page->armed[last];
    __atomic_store_n(&page->armed_count, last, __ATOMIC_RELEASE);
}

static void enlist(VPerfPage *page, unsigned counter)
{
    page->armed[page->armed_count] = counter;
    __atomic_store_n(&page->armed_count, page->armed_count + 1,
                     __ATOMIC_RELEASE);
}

void vperf_counters_set_armed(VPerfCounters *counters, unsigned vcpu,
                              uint64_t chosen)
{
    VPerfCountedVcpu *it = &counters->vcpus[vcpu];
    VPerfPage *page = &counters->vm->pages[vcpu];

    vperf_samples_arm(counters->samples, vcpu, chosen);
    /* Disarm first: the host may have no counter to spare. */
    VPERF_FOR_EACH_BIT(counter, it->armed & ~chosen) {
        unlist(page, counter);
        vperf_host_counter_enable(it->host_counters[counter], false);
        it->armed &= ~VPERF_BIT(counter);
    }
    VPERF_FOR_EACH_BIT(counter, chosen & ~it->armed) {
        if (it->host_counters[counter]) {
            vperf_host_counter_enable(it->host_counters[counter], true);
            enlist(page, counter);
            it->armed |= VPERF_BIT(counter);
        }
    }
}

VPerfHostCounter *vperf_counters_find(VPerfCounters *counters, unsigned vcpu,
                                      unsigned counter)
{
    VPERF_LOCK_GUARD(&counters->vm->vcpus[vcpu].lock);

    return counters->vcpus[vcpu].host_counters[counter];
}

bool vperf_counters_may_arm(const VPerfCounters *counters, uint64_t chosen,
                            const VPerfEvent *extra)
{
    uint32_t fixed = extra ? vperf_link_fixed_event(counters->link, extra) : 0;
    unsigned needed = extra != NULL;

    VPERF_FOR_EACH_BIT(counter, chosen & counters->in_slots) {
        fixed |= counters->fixed_events[counter];
        needed++;
    }
    return needed - __builtin_popcount(fixed) <= counters->link->max_armed;
}

uint32_t vperf_counters_arm(VPerfCounters *counters, unsigned vcpu,
                            uint64_t chosen)
{
    VPerfVm *vm = counters->vm;
    VPERF_LOCK_GUARD(&vm->vcpus[vcpu].lock);

    /* An ATTACH may have taken the vCPU's pair since the caller looked. */
    if (chosen & ~counters->open || vm->vcpus[vcpu].pair < 0) {
        return VIRTIO_PERF_S_INVALID;
    }
    if (!vperf_counters_may_arm(counters, chosen, NULL)) {
        vm->totals.limit_refusals++;
        return VIRTIO_PERF_S_LIMIT;
    }
    vperf_counters_set_armed(counters, vcpu, chosen);
    return VIRTIO_PERF_S_OK;
}

uint32_t vperf_counters_set_period(VPerfCounters *counters, unsigned vcpu,
                                   const struct virtio_perf_request *request)
{
    uint32_t needed = request->set_period.flags & VIRTIO_PERF_PERIOD_BATCH ?
                      VIRTIO_PERF_EVENT_BATCH : VIRTIO_PERF_EVENT_SAMPLING;
    VPERF_LOCK_GUARD(&counters->vm->vcpus[vcpu].lock);

    if (!(counters->flags[request->counter] & needed)) {
        return VIRTIO_PERF_S_INVALID;
    }
    vperf_samples_set_period(counters->samples, vcpu, request);
    return VIRTIO_PERF_S_OK;
}

void vperf_counters_snapshot(VPerfCounters *counters, unsigned vcpu)
{
    VPerfCountedVcpu *it = &counters->vcpus[vcpu];
    struct virtio_perf_page *page = &counters->vm->pages[vcpu].guest;
    VPERF_LOCK_GUARD(&counters->vm->vcpus[vcpu].lock);

    VPERF_FOR_EACH_BIT(counter, it->armed) {
        vperf_host_counter_read(it->host_counters[counter],
                                &page->readings[counter]);
    }
    if (counters->vm->pages[vcpu].is_sampling) {
        page->batch_time = vperf_monotonic_time() >>
                           VIRTIO_PERF_BATCH_TIME_SHIFT;
    }
    __atomic_store_n(&page->sequence, page->sequence + 1, __ATOMIC_RELEASE);
}
