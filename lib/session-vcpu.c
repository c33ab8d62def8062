/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a running vCPU waits for: cpuq requests and snapshots. */
#include "session-private.h"

#include <string.h>
#include <unistd.h>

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

void vperf_session_arm(VPerfSession *session, unsigned vcpu, uint64_t counters)
{
    VPerfVcpu *it = &session->vcpus[vcpu];
    VPerfPage *page = &session->pages[vcpu];

    page->quiet &= counters;
    page->is_sampling = (counters & session->sampling) != 0;
    vperf_session_tally_batch(session, vcpu);
    /* Disarm first: the host may have no counter to spare. */
    for (uint64_t leaving = it->armed & ~counters; leaving;) {
        unsigned counter = vperf_take_counter(&leaving);

        unlist(page, counter);
        vperf_meter_enable(it->meters[counter], false);
        it->armed &= ~VPERF_BIT(counter);
    }
    vperf_meters_share_timers(it->meters, counters & session->sampling);
    for (uint64_t coming = counters & ~it->armed; coming;) {
        unsigned counter = vperf_take_counter(&coming);

        if (it->meters[counter]) {
            vperf_meter_enable(it->meters[counter], true);
            enlist(page, counter);
            it->armed |= VPERF_BIT(counter);
        }
    }
}

static uint32_t serve_arm(VPerfSession *session, unsigned vcpu,
                          uint64_t counters)
{
    if (counters & ~session->open) {
        return VIRTIO_PERF_S_INVALID;
    }
    if (!vperf_session_may_arm(session, counters, NULL)) {
        session->totals.limit_refusals++;
        return VIRTIO_PERF_S_LIMIT;
    }
    vperf_session_arm(session, vcpu, counters);
    return VIRTIO_PERF_S_OK;
}

static void try_kicks(VPerfSession *session, VPerfVcpu *vcpu, VPerfMeter *meter)
{
    const VPerfLimits *limits = vperf_policy_limits(session->policy);

    if (meter->may_kick && session->descriptors < limits->descriptors &&
        gettid() == vcpu->meter_thread) {
        vperf_meter_try_kicks(meter);
        session->descriptors += meter->kick != NULL;
    }
}

void vperf_session_try_kicks(VPerfSession *session, unsigned vcpu)
{
    VPerfVcpu *it = &session->vcpus[vcpu];
    VPERF_LOCK_GUARD(&session->lock);

    for (uint64_t rings = it->with_rings; rings;) {
        try_kicks(session, it, it->meters[vperf_take_counter(&rings)]);
    }
}

static uint32_t serve_set_period(VPerfSession *session, unsigned vcpu,
                                 const struct virtio_perf_request *request)
{
    unsigned counter = request->counter;
    VPerfVcpu *it = &session->vcpus[vcpu];
    uint64_t period = request->set_period.period;
    uint64_t least = session->min_periods[counter];
    bool may_batch = request->set_period.flags & VIRTIO_PERF_PERIOD_BATCH;
    uint32_t needed = may_batch ? VIRTIO_PERF_EVENT_BATCH
                                : VIRTIO_PERF_EVENT_SAMPLING;

    if (!(session->open & VPERF_BIT(counter)) ||
        !(session->counters[counter].event.flags & needed)) {
        return VIRTIO_PERF_S_INVALID;
    }
    if (it->meters[counter]) {
        vperf_session_revoke_batch(session, vcpu, counter);
        vperf_session_tally_batch(session, vcpu);
        it->meters[counter]->may_batch = may_batch;
        try_kicks(session, it, it->meters[counter]);
        vperf_session_keep_apart(session, it, VPERF_BIT(counter),
                                 it->armed & session->sampling);
        vperf_meter_set_period(it->meters[counter],
                               request->set_period.deadline,
                               period ? MAX(period, least) : 0);
    }
    return VIRTIO_PERF_S_OK;
}

uint32_t vperf_session_cpu_request(VPerfSession *session, unsigned pair,
                                   const struct virtio_perf_request *request,
                                   size_t size)
{
    VPERF_LOCK_GUARD(&session->lock);
    int vcpu = pair < session->config.max_vcpus ? session->pair_vcpus[pair]
                                                : -1;
    uint32_t status = vperf_session_check_request(session, true, request, size);

    if (vcpu < 0) {
        status = VIRTIO_PERF_S_INVALID;
    } else if (!status && request->op == VIRTIO_PERF_OP_ARM) {
        status = serve_arm(session, vcpu, request->arm.counters);
    } else if (!status && request->op == VIRTIO_PERF_OP_SET_PERIOD) {
        status = serve_set_period(session, vcpu, request);
    }
    session->totals.invalid_requests += status == VIRTIO_PERF_S_INVALID ||
                                        status == VIRTIO_PERF_S_UNKNOWN_OP;
    return status;
}

int vperf_session_pair_vcpu(VPerfSession *session, unsigned pair)
{
    VPERF_LOCK_GUARD(&session->lock);

    return pair < session->config.max_vcpus ? session->pair_vcpus[pair] : -1;
}

int vperf_session_vcpu_pair(VPerfSession *session, unsigned vcpu)
{
    VPERF_LOCK_GUARD(&session->lock);

    return vcpu < session->config.max_vcpus ? session->vcpus[vcpu].pair : -1;
}

void vperf_session_snapshot(VPerfSession *session, unsigned vcpu)
{
    VPerfVcpu *it = &session->vcpus[vcpu];
    struct virtio_perf_page *page = &session->pages[vcpu].guest;
    VPERF_LOCK_GUARD(&session->lock);

    for (uint64_t armed = it->armed; armed;) {
        unsigned counter = vperf_take_counter(&armed);

        vperf_meter_read(it->meters[counter], &page->readings[counter]);
    }
    if (session->pages[vcpu].is_sampling) {
        page->batch_time = vperf_monotonic_time() >>
                           VIRTIO_PERF_BATCH_TIME_SHIFT;
    }
    __atomic_store_n(&page->sequence, page->sequence + 1, __ATOMIC_RELEASE);
}
