/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a running vCPU waits for: cpuq requests, snapshots and samples. */
#include "session-private.h"

#include <string.h>
#include <sys/epoll.h>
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
    if (__builtin_popcountll(counters & session->in_slots) > session->slots) {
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

/* Skews the next period of these counters, if several share the PMU. */
static void keep_apart(VPerfSession *session, VPerfVcpu *vcpu,
                       uint64_t counters, uint64_t from)
{
    from &= session->in_slots;
    if (from & (from - 1)) {
        for (counters &= from; counters;) {
            vcpu->meters[vperf_take_counter(&counters)]->needs_skew = true;
        }
    }
}

static uint32_t serve_set_period(VPerfSession *session, unsigned vcpu,
                                 const struct virtio_perf_request *request)
{
    unsigned counter = request->counter;
    VPerfVcpu *it = &session->vcpus[vcpu];
    uint64_t period = request->set_period.period;
    uint64_t least = session->min_periods[counter];

    if (!(session->open & VPERF_BIT(counter)) ||
        !(session->counters[counter].event.flags &
          VIRTIO_PERF_EVENT_SAMPLING)) {
        return VIRTIO_PERF_S_INVALID;
    }
    if (it->meters[counter]) {
        try_kicks(session, it, it->meters[counter]);
        keep_apart(session, it, VPERF_BIT(counter),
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
    uint32_t status;

    if (vcpu < 0 || !vperf_request_is_well_formed(request, size)) {
        status = VIRTIO_PERF_S_INVALID;
    } else if (request->op == VIRTIO_PERF_OP_ARM) {
        status = serve_arm(session, vcpu, request->arm.counters);
    } else if (request->op == VIRTIO_PERF_OP_SET_PERIOD) {
        status = serve_set_period(session, vcpu, request);
    } else if (request->op == VIRTIO_PERF_OP_CLOCK) {
        status = VIRTIO_PERF_S_OK;
    } else {
        status = VIRTIO_PERF_S_UNKNOWN_OP;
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

void vperf_session_snapshot(VPerfSession *session, unsigned vcpu)
{
    VPerfVcpu *it = &session->vcpus[vcpu];
    struct virtio_perf_page *page = &session->pages[vcpu].guest;
    VPERF_LOCK_GUARD(&session->lock);

    for (uint64_t armed = it->armed; armed;) {
        unsigned counter = vperf_take_counter(&armed);

        vperf_meter_read(it->meters[counter], &page->readings[counter]);
    }
    __atomic_store_n(&page->sequence, page->sequence + 1, __ATOMIC_RELEASE);
}

static void count_lost(VPerfSession *session, unsigned counter, uint64_t lost)
{
    session->counters[counter].lost_samples += lost;
    session->totals.lost_samples += lost;
}

/* Armed or not: a ring that was left full would never wake anybody again. */
static bool can_sample(VPerfSession *session, const VPerfVcpu *vcpu,
                       unsigned counter)
{
    return vcpu->pair >= 0 && session->sampling & VPERF_BIT(counter) &&
           vcpu->meters[counter];
}

static bool take_sample(VPerfSession *session, VPerfVcpu *vcpu,
                        unsigned counter, struct virtio_perf_sample *sample)
{
    VPerfMeter *meter = vcpu->meters[counter];
    uint64_t lost_before;
    bool found;

    if (!can_sample(session, vcpu, counter)) {
        return false;
    }
    lost_before = meter->lost;
    found = vperf_meter_next_sample(meter, &vcpu->sample_rate,
                                    __builtin_popcountll(session->sampling),
                                    sample);
    count_lost(session, counter, meter->lost - lost_before);
    if (found) {
        sample->counter = counter;
        sample->lost = MIN(meter->lost, UINT32_MAX);
        meter->lost = 0;
    }
    return found;
}

/* Needs lock, and lets go of it for each delivery. */
static void drain_meter(VPerfSession *session, VPerfVcpu *vcpu,
                        unsigned counter, VPerfDeliver *deliver, void *opaque)
{
    struct virtio_perf_sample sample;

    while (take_sample(session, vcpu, counter, &sample)) {
        unsigned pair = vcpu->pair;
        bool delivered;

        g_mutex_unlock(&session->lock);
        delivered = deliver(opaque, pair, &sample);
        g_mutex_lock(&session->lock);

        if (delivered) {
            session->counters[counter].samples++;
            session->totals.samples++;
            session->totals.throttled_samples +=
                !!(sample.flags & VIRTIO_PERF_SAMPLE_THROTTLED);
        } else if (vcpu->meters[counter]) {
            vcpu->meters[counter]->lost += sample.lost + 1ULL;
            count_lost(session, counter, 1);
        }
    }
}

/* The counters that have samples waiting on a vCPU. Needs lock. */
static uint64_t waiting(VPerfSession *session, const VPerfVcpu *vcpu)
{
    uint64_t found = 0;

    for (uint64_t sampling = session->sampling; sampling;) {
        unsigned counter = vperf_take_counter(&sampling);

        if (can_sample(session, vcpu, counter) &&
            !vperf_ring_is_empty(vcpu->meters[counter]->ring)) {
            found |= VPERF_BIT(counter);
        }
    }
    return found;
}

bool vperf_session_has_samples(VPerfSession *session, unsigned vcpu)
{
    bool found = false;

    /* Every exit to the VMM asks, so take no lock while nobody samples. */
    if (__atomic_load_n(&session->sampling, __ATOMIC_RELAXED)) {
        VPERF_LOCK_GUARD(&session->lock);

        found = waiting(session, &session->vcpus[vcpu]);
    }
    return found;
}

void vperf_session_drain(VPerfSession *session, unsigned vcpu,
                         VPerfDeliver *deliver, void *opaque)
{
    VPerfVcpu *it = &session->vcpus[vcpu];
    VPERF_LOCK_GUARD(&session->lock);
    uint64_t counters = waiting(session, it);

    keep_apart(session, it, counters, counters);
    while (counters) {
        drain_meter(session, it, vperf_take_counter(&counters), deliver,
                    opaque);
    }
}

int vperf_session_sample_fd(VPerfSession *session)
{
    return session->sample_fd;
}

void vperf_session_poll(VPerfSession *session,
                        void (*ready)(void *opaque, unsigned vcpu),
                        void *opaque)
{
    struct epoll_event events[VIRTIO_PERF_MAX_COUNTERS];

    /*
     * This only quiets the descriptor. A perf event is readable just once for
     * each wake-up, and the caller's poll has used that up, so ask the rings.
     */
    epoll_wait(session->sample_fd, events, G_N_ELEMENTS(events), 0);

    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        if (vperf_session_has_samples(session, vcpu)) {
            ready(opaque, vcpu);
        }
    }
}
