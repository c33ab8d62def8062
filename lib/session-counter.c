/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening and closing a counter's meters, within the limits. */
#include "session-private.h"

#include <errno.h>
#include <sys/epoll.h>

#include "raw-event.h"

/* Without a signal a sample is late and its handler, emulated, is slow. */
#define POLLED_SAMPLES_PER_SECOND 5000

static bool is_sampling(const VPerfEvent *event)
{
    return event->flags & VIRTIO_PERF_EVENT_SAMPLING;
}

static bool has_room(VPerfSession *session, const VPerfEvent *event,
                     unsigned meters, GError **error)
{
    const VPerfLimits *limits = vperf_policy_limits(session->policy);
    unsigned descriptors = meters * vperf_host_parts(&session->host, event);
    VPERF_LOCK_GUARD(&session->lock);

    if (session->descriptors + descriptors > limits->descriptors) {
        return vperf_over_limit(error, "descriptors", limits->descriptors);
    }
    if (is_sampling(event) && (session->rings + meters) * vperf_ring_size() >
                              limits->locked_memory_kib * (size_t)1024) {
        return vperf_over_limit(error, "locked-memory-kib",
                                limits->locked_memory_kib);
    }
    return true;
}

static VPerfMeter *open_meter(VPerfSession *session, const VPerfEvent *event,
                              unsigned counter, pid_t thread, GError **error)
{
    g_autoptr(VPerfMeter) meter = g_new0(VPerfMeter, 1);
    struct epoll_event watch = { .events = EPOLLIN | EPOLLET };
    int signal = session->config.sample_signal;

    meter->event = *event;
    while (meter->parts < vperf_host_parts(&session->host, event)) {
        int fd = vperf_session_open_part(session, event, counter, meter->parts,
                                         thread, error);

        if (fd < 0) {
            return NULL;
        }
        meter->fds[meter->parts++] = fd;
    }
    if (!is_sampling(event)) {
        return g_steal_pointer(&meter);
    }
    if (!vperf_meter_prepare_sampling(meter, thread, signal, error)) {
        return NULL;
    }
    if (!signal &&
        epoll_ctl(session->sample_fd, EPOLL_CTL_ADD, meter->fds[0], &watch)) {
        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_LIMIT,
                    "the host cannot wait for samples (%s)", g_strerror(errno));
        return NULL;
    }
    return g_steal_pointer(&meter);
}

/*
 * Puts a meter, or NULL, in the place of another, which it closes. A meter goes
 * on from the reading of a stopped one.
 */
static void replace_meter(VPerfSession *session, unsigned vcpu,
                          unsigned counter, VPerfMeter *meter, uint32_t state)
{
    VPerfVcpu *it = &session->vcpus[vcpu];
    VPerfPage *page = &session->pages[vcpu];
    struct virtio_perf_reading *reading = &page->guest.readings[counter];
    VPerfMeter *old = it->meters[counter];

    g_mutex_lock(&session->lock);
    vperf_session_arm(session, vcpu, it->armed & ~VPERF_BIT(counter));
    if (old) {
        if (state == VIRTIO_PERF_STATE_STOPPED) {
            vperf_meter_read(old, reading);
        }
        session->descriptors -= old->parts + (old->kick != NULL);
        session->rings -= old->ring != NULL;
        page->two_parts &= ~VPERF_BIT(counter);
    }
    if (state == VIRTIO_PERF_STATE_CLOSED ||
        reading->state == VIRTIO_PERF_STATE_CLOSED) {
        *reading = (struct virtio_perf_reading) { 0 };
    }
    if (meter) {
        meter->base = page->bases[counter] = (VPerfCount) {
            reading->value, reading->time_enabled, reading->time_running
        };
        session->descriptors += meter->parts;
        session->rings += meter->ring != NULL;
        page->two_parts |= meter->parts > 1 ? VPERF_BIT(counter) : 0;
    }
    reading->state = state;
    g_mutex_lock(&it->meters_lock);
    it->meters[counter] = meter;
    it->with_rings &= ~VPERF_BIT(counter);
    it->with_rings |= meter && meter->ring ? VPERF_BIT(counter) : 0;
    g_mutex_unlock(&it->meters_lock);
    g_mutex_unlock(&session->lock);

    vperf_meter_free(old);
}

static bool can_count(VPerfSession *session, const VPerfEvent *event,
                      unsigned meters, GError **error)
{
    const VPerfLimits *limits = vperf_policy_limits(session->policy);

    if (vperf_event_needs_slot(event) && !session->config.kvm) {
        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT,
                    "the guest's CPU is emulated, so the host's counters would "
                    "measure the emulator; it needs KVM");
        return false;
    }
    if (!meters) {
        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT,
                    "no attached vCPU has a host thread of its own; it needs "
                    "KVM or multi-threaded TCG");
        return false;
    }
    if (vperf_event_needs_slot(event) && session->host.slots &&
        !vperf_session_slots(session)) {
        return vperf_over_limit(error, "host-reserve", limits->host_reserve);
    }
    if (__builtin_popcountll(session->open) >=
        MIN(limits->counters, VIRTIO_PERF_MAX_COUNTERS)) {
        return vperf_over_limit(error, "counters", limits->counters);
    }
    return has_room(session, event, meters, error);
}

static void publish(VPerfSession *session, unsigned counter,
                    const VPerfEvent *event)
{
    const VPerfLimits *limits = vperf_policy_limits(session->policy);
    VPerfEvent generic = vperf_event_as_generic(session->host.model, *event);
    uint32_t rate = limits->samples_per_vcpu_second;
    VPERF_LOCK_GUARD(&session->lock);

    if (!session->config.sample_signal) {
        rate = MIN(rate, POLLED_SAMPLES_PER_SECOND);
    }
    session->counters[counter] = (VPerfCounterStatus) {
        .counter = counter,
        .event = *event,
    };
    session->min_periods[counter] = vperf_min_period(&generic, rate);
    session->open |= VPERF_BIT(counter);
    if (is_sampling(event)) {
        session->sampling |= VPERF_BIT(counter);
    }
    if (vperf_event_needs_slot(event)) {
        session->in_slots |= VPERF_BIT(counter);
    }
}

bool vperf_session_open_counter_as(VPerfSession *session, unsigned counter,
                                   const VPerfEvent *event, GError **error)
{
    unsigned vcpus = session->config.max_vcpus;
    unsigned meters = 0;

    for (unsigned vcpu = 0; vcpu < vcpus; vcpu++) {
        meters += vperf_session_live_thread(session, vcpu) != 0;
    }
    if (!can_count(session, event, meters, error)) {
        return false;
    }

    for (unsigned vcpu = 0; vcpu < vcpus; vcpu++) {
        pid_t thread = vperf_session_live_thread(session, vcpu);
        VPerfMeter *meter;

        if (!thread) {
            continue;
        }
        meter = open_meter(session, event, counter, thread, error);
        if (!meter) {
            vperf_session_end_counter(session, counter,
                                      VIRTIO_PERF_STATE_CLOSED);
            return false;
        }
        replace_meter(session, vcpu, counter, meter, VIRTIO_PERF_STATE_OPEN);
    }
    publish(session, counter, event);
    vperf_session_bind_counter(session, counter);
    return true;
}

int vperf_session_open_counter(VPerfSession *session, const VPerfEvent *event,
                               GError **error)
{
    /* If every number is taken, so is the limit of counters. */
    int counter = __builtin_ffsll(~session->open) - 1;

    return vperf_session_open_counter_as(session, counter, event, error) ?
           counter : -1;
}

void vperf_session_add_stopped(VPerfSession *session, unsigned counter,
                               const VPerfEvent *event)
{
    publish(session, counter, event);
    vperf_session_end_counter(session, counter, VIRTIO_PERF_STATE_STOPPED);
}

void vperf_session_end_counter(VPerfSession *session, unsigned counter,
                               uint32_t state)
{
    g_mutex_lock(&session->lock);
    session->sampling &= ~VPERF_BIT(counter);
    session->in_slots &= ~VPERF_BIT(counter);
    if (state == VIRTIO_PERF_STATE_STOPPED) {
        session->counters[counter].stopped = true;
        session->totals.stopped_counters++;
    } else {
        session->open &= ~VPERF_BIT(counter);
    }
    g_mutex_unlock(&session->lock);

    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        /* The page of a vCPU that never had it need not become resident. */
        if (session->pages[vcpu].guest.readings[counter].state !=
            VIRTIO_PERF_STATE_CLOSED) {
            replace_meter(session, vcpu, counter, NULL, state);
        }
    }
    vperf_session_unbind_counter(session, counter);
}

/* Brings a counter to a vCPU that came after it was opened. */
static void extend_counter(VPerfSession *session, unsigned vcpu,
                           unsigned counter)
{
    const VPerfCounterStatus *status = &session->counters[counter];
    pid_t thread = session->vcpus[vcpu].meter_thread;
    g_autoptr(GError) error = NULL;
    VPerfMeter *meter = NULL;

    replace_meter(session, vcpu, counter, NULL, VIRTIO_PERF_STATE_STOPPED);
    if (thread && !status->stopped &&
        has_room(session, &status->event, 1, &error)) {
        meter = open_meter(session, &status->event, counter, thread, &error);
    }
    if (meter) {
        replace_meter(session, vcpu, counter, meter, VIRTIO_PERF_STATE_OPEN);
    } else if (error) {
        vperf_session_log(session, "counter %u is stopped on vCPU %u: %s",
                          counter, vcpu, error->message);
    }
}

/* Needs lock. */
static void detach(VPerfSession *session, int vcpu)
{
    if (vcpu >= 0 && session->vcpus[vcpu].pair >= 0) {
        vperf_session_arm(session, vcpu, 0);
        session->pair_vcpus[session->vcpus[vcpu].pair] = -1;
        session->vcpus[vcpu].pair = -1;
    }
}

void vperf_session_attach(VPerfSession *session, unsigned vcpu, unsigned pair)
{
    VPerfVcpu *it = &session->vcpus[vcpu];
    bool is_new_thread;

    g_mutex_lock(&session->lock);
    detach(session, vcpu);
    detach(session, session->pair_vcpus[pair]);
    it->pair = pair;
    session->pair_vcpus[pair] = vcpu;
    is_new_thread = it->meter_thread != it->thread;
    it->meter_thread = it->thread;
    g_mutex_unlock(&session->lock);

    for (uint64_t open = session->open; open;) {
        unsigned counter = vperf_take_counter(&open);

        if (is_new_thread || !it->meters[counter]) {
            extend_counter(session, vcpu, counter);
        }
    }
    vperf_session_bind_vcpu(session, vcpu);
    vperf_session_trace_follow_vcpus(session);
}

static bool forget_old_thread(VPerfSession *session, unsigned vcpu)
{
    VPerfVcpu *it = &session->vcpus[vcpu];
    VPERF_LOCK_GUARD(&session->lock);

    if (!it->meter_thread || it->meter_thread == it->thread) {
        return false;
    }
    it->meter_thread = 0;
    return true;
}

void vperf_session_release_threads(VPerfSession *session)
{
    VPERF_LOCK_GUARD(&session->slow_lock);

    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        if (!forget_old_thread(session, vcpu)) {
            continue;
        }
        for (uint64_t open = session->open; open;) {
            replace_meter(session, vcpu, vperf_take_counter(&open), NULL,
                          VIRTIO_PERF_STATE_STOPPED);
        }
        vperf_session_trace_follow_vcpus(session);
    }
}
