/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Restoring a session, as a rule on another host.
 *
 * Each counter arrives stopped, with its total. If this host may and can count
 * it, new host events go on from there.
 */
#include "session-private.h"

static void show_totals(VPerfSession *session, const VPerfSaved *saved,
                        unsigned counter)
{
    for (unsigned vcpu = 0; vcpu < saved->max_vcpus; vcpu++) {
        const VPerfSavedMeter *meter = vperf_saved_meter(saved, vcpu, counter);

        if (meter->shown.state != VIRTIO_PERF_STATE_CLOSED) {
            session->pages[vcpu].guest.readings[counter] =
                (struct virtio_perf_reading) {
                    .value = meter->total.value,
                    .time_enabled = meter->total.time_enabled,
                    .time_running = meter->total.time_running,
                    .state = VIRTIO_PERF_STATE_STOPPED,
                };
        }
    }
}

/* Without a reserve, the kernel multiplexes what is armed beyond the slots. */
static bool eats_into_reserve(VPerfSession *session, const VPerfSaved *saved,
                              unsigned counter)
{
    const VPerfEvent *event = &vperf_saved_counter(saved, counter)->event;

    if (!vperf_policy_limits(session->policy)->host_reserve ||
        !vperf_event_needs_slot(event)) {
        return false;
    }
    for (unsigned vcpu = 0; vcpu < saved->max_vcpus; vcpu++) {
        uint64_t armed = vperf_saved_vcpu(saved, vcpu)->armed;

        if (armed & VPERF_BIT(counter) &&
            !vperf_session_may_arm(session, armed, event)) {
            return true;
        }
    }
    return false;
}

/* Returns NULL, or what to tell the operator. */
static char *reopen(VPerfSession *session, const VPerfSaved *saved,
                    unsigned counter)
{
    const VPerfEvent *event = &vperf_saved_counter(saved, counter)->event;
    g_autofree char *name = vperf_event_name(event);
    g_auto(VPerfDenial) denial = { 0 };
    g_autoptr(GError) error = NULL;

    if (event->type == VIRTIO_PERF_TYPE_RAW &&
        !g_str_equal(saved->model, session->host.model)) {
        return g_strdup_printf("event \"%s\" is a code of CPU model \"%s\", "
                               "and this host is \"%s\"; open it again with "
                               "this model's code", name, saved->model,
                               session->host.model);
    }
    if (!vperf_session_allows(session, event, &denial)) {
        return g_strdup(denial.for_operator);
    }
    if (eats_into_reserve(session, saved, counter)) {
        return g_strdup_printf("event \"%s\": \"host-reserve\" under [limits] "
                               "leaves it no slot; open it again, and the "
                               "guest will multiplex", name);
    }
    if (!vperf_session_open_counter_as(session, counter, event, &error)) {
        return g_strdup_printf("event \"%s\": %s", name, error->message);
    }
    return NULL;
}

static void restore_counter(VPerfSession *session, const VPerfSaved *saved,
                            unsigned counter)
{
    const VPerfSavedCounter *it = vperf_saved_counter(saved, counter);
    g_autofree char *refusal = NULL;

    show_totals(session, saved, counter);
    if (!it->stopped) {
        refusal = reopen(session, saved, counter);
    }
    if (refusal) {
        vperf_session_log(session, "counter stopped: %s", refusal);
        /* An attempt that fails halfway wipes the readings. */
        show_totals(session, saved, counter);
    }
    if (refusal || it->stopped) {
        vperf_session_add_stopped(session, counter, &it->event);
    }

    g_mutex_lock(&session->lock);
    session->counters[counter].samples = it->samples;
    session->counters[counter].lost_samples = it->lost_samples;
    if (refusal) {
        g_free(session->last_refusal);
        session->last_refusal = g_steal_pointer(&refusal);
    }
    g_mutex_unlock(&session->lock);
}

/*
 * A first period repeats until its sample is read, and none is while the VM is
 * paused. So an event that counts outside the guest starts with a whole one.
 */
static uint64_t next_deadline(const VPerfEvent *event,
                              const VPerfSavedMeter *saved, uint64_t period)
{
    if (event->flags & (VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL)) {
        return saved->deadline;
    }
    return MAX(saved->deadline,
               saved->total.value + MIN(period, VPERF_PERIOD_NEVER));
}

/* Needs lock. */
static void resume_meter(VPerfSession *session, unsigned vcpu, unsigned counter,
                         const VPerfSavedMeter *saved)
{
    struct virtio_perf_page *page = &session->pages[vcpu].guest;
    VPerfMeter *meter = session->vcpus[vcpu].meters[counter];
    uint32_t lost = saved->waiting;

    if (meter && saved->period) {
        uint64_t period = MAX(saved->period, session->min_periods[counter]);
        uint64_t deadline = next_deadline(&meter->event, saved, period);

        /* A deadline that has passed takes the first waiting sample again. */
        lost -= lost && deadline <= saved->total.value;
        meter->may_batch = saved->flags & VIRTIO_PERF_PERIOD_BATCH;
        vperf_meter_set_period(meter, deadline, period);
    }
    if (meter) {
        meter->lost = saved->lost + lost;
    }
    if (meter && saved->shown.state == VIRTIO_PERF_STATE_OPEN) {
        page->readings[counter] = saved->shown;
    }
    session->counters[counter].lost_samples += lost;
    session->totals.lost_samples += lost;
}

static void resume_vcpu(VPerfSession *session, const VPerfSaved *saved,
                        unsigned vcpu)
{
    const VPerfSavedVcpu *it = vperf_saved_vcpu(saved, vcpu);
    struct virtio_perf_page *page = &session->pages[vcpu].guest;
    VPERF_LOCK_GUARD(&session->lock);

    page->sequence = it->sequence;
    page->nmi_count = it->nmi_count;
    page->nmi_sample = it->nmi_sample;
    page->batch_head = session->vcpus[vcpu].batch_tallied = it->batch_head;
    page->batch_time = it->batch_time;
    *vperf_session_batch(session, vcpu) = it->batch;
    vperf_session_arm(session, vcpu, it->armed);
    for (uint64_t open = saved->open; open;) {
        unsigned counter = vperf_take_counter(&open);

        resume_meter(session, vcpu, counter,
                     vperf_saved_meter(saved, vcpu, counter));
    }
}

static void rebuild(VPerfSession *session, const VPerfSaved *saved)
{
    VPERF_LOCK_GUARD(&session->slow_lock);

    for (unsigned vcpu = 0; vcpu < saved->max_vcpus; vcpu++) {
        uint32_t pair = vperf_saved_vcpu(saved, vcpu)->pair;

        if (pair != VPERF_SAVED_NO_PAIR) {
            vperf_session_attach(session, vcpu, pair);
        }
    }
    for (uint64_t open = saved->open; open;) {
        vperf_session_probe_host(session);
        restore_counter(session, saved, vperf_take_counter(&open));
    }
    for (unsigned vcpu = 0; vcpu < saved->max_vcpus; vcpu++) {
        resume_vcpu(session, saved, vcpu);
    }
    g_mutex_lock(&session->lock);
    session->totals.throttled_requests = saved->throttled_requests;
    g_mutex_unlock(&session->lock);
}

bool vperf_session_restore(VPerfSession *session, const VPerfSaved *saved,
                           size_t size, GError **error)
{
    VPerfCodeRange own_exits = vperf_session_own_exits(session);

    if (!vperf_saved_check(saved, size, session->config.max_vcpus, error)) {
        return false;
    }
    vperf_session_reset(session);
    vperf_session_set_own_exits(session, own_exits);
    /* The guest's own clocks jump, even if the host is the same. */
    vperf_clock_start(&session->clock);
    rebuild(session, saved);
    return true;
}
