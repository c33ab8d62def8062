/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * How many of the host's hardware counters a guest is offered, and which of its
 * counters can run together.
 *
 * The offer follows what the host's pinned events, such as its NMI watchdog,
 * leave free. The limit on arming does not, so that a driver whose news is old
 * is multiplexed and not refused.
 */
#include "session-private.h"

#include "raw-event.h"

/* Between two looks for counters that have come free; a perf run needs one. */
#define ROOM_LIFETIME_US (100 * G_TIME_SPAN_MILLISECOND)

static uint32_t ask_host(VPerfSession *session, const VPerfFit *fit)
{
    return vperf_broker_fit(session->broker, &session->host, fit);
}

static unsigned less_reserve(const VPerfSession *session, unsigned slots)
{
    unsigned reserve = vperf_policy_limits(session->policy)->host_reserve;

    return session->config.kvm ? slots - MIN(slots, reserve) : 0;
}

unsigned vperf_session_slots(const VPerfSession *session)
{
    /* One event can always wait for the host to give a counter back. */
    return MIN(less_reserve(session, session->host.slots),
               MAX(less_reserve(session, session->room.slots), 1));
}

static void set_room(VPerfSession *session, VPerfRoom room)
{
    VPERF_LOCK_GUARD(&session->lock);

    session->room = room;
    session->room_expires_at = g_get_monotonic_time() + ROOM_LIFETIME_US;
}

void vperf_session_measure_room(VPerfSession *session)
{
    if (session->config.kvm && session->host.slots) {
        set_room(session, vperf_broker_room(session->broker, &session->host,
                                            VPERF_BESIDE_PINNED));
    }
}

/* Unlike a full measurement, this never disturbs the operator's events. */
static void notice_freed_counters(VPerfSession *session)
{
    VPerfRoom room = session->room, idle;

    if (g_get_monotonic_time() < session->room_expires_at ||
        (room.slots >= session->host.slots &&
         room.fixed_events == session->host.fixed_events)) {
        return;
    }
    idle = vperf_broker_room(session->broker, &session->host, VPERF_BESIDE_ALL);
    set_room(session, (VPerfRoom) { MAX(room.slots, idle.slots),
                                    room.fixed_events | idle.fixed_events });
}

/* As a bit of fixed_events; 0 if the event has no fixed counter. */
static uint32_t fixed_bit(const VPerfSession *session, const VPerfEvent *event)
{
    VPerfEvent generic = vperf_event_as_generic(session->host.model, *event);

    return generic.type == VIRTIO_PERF_TYPE_HARDWARE ?
           session->host.fixed_events & (1U << generic.config) : 0;
}

bool vperf_session_may_arm(const VPerfSession *session, uint64_t counters,
                           const VPerfEvent *extra)
{
    unsigned limit = less_reserve(session, session->host.slots);
    unsigned needed = !!extra;
    uint32_t fixed = extra ? fixed_bit(session, extra) : 0;

    counters &= session->in_slots;
    needed += __builtin_popcountll(counters);
    while (counters && needed > limit) {
        unsigned counter = vperf_take_counter(&counters);

        fixed |= fixed_bit(session, &session->counters[counter].event);
    }
    return needed - __builtin_popcount(fixed) <= limit;
}

void vperf_session_describe_slots(VPerfSession *session, const VPerfEvent *event,
                                  struct virtio_perf_response *response)
{
    uint32_t fixed = fixed_bit(session, event);
    VPerfFit copies = { 0 };
    unsigned usable;

    notice_freed_counters(session);
    response->open.slots = vperf_session_slots(session);
    response->open.fixed_slot = __builtin_ffs(fixed &
                                              session->room.fixed_events);
    /* The generic hardware events run on any slot, or only on a fixed one. */
    if (event->type == VIRTIO_PERF_TYPE_HARDWARE &&
        event->config != VIRTIO_PERF_HW_REF_CYCLES) {
        return;
    }
    vperf_fit_add(&copies, *event, session->host.slots + !!fixed);
    usable = __builtin_popcount(ask_host(session, &copies));
    if (usable < copies.count) {
        response->open.slot_limit = MAX(usable, 1 + !!fixed) - !!fixed;
    }
}

/* Other events stand in for what lies outside the room, and for the reserve. */
static bool fits_in(VPerfSession *session, uint64_t counters, VPerfRoom room)
{
    const VPerfHost *host = &session->host;
    uint64_t taken_fixed = host->fixed_events & ~room.fixed_events;
    unsigned taken = host->slots - MIN(host->slots, room.slots) +
                     vperf_policy_limits(session->policy)->host_reserve;
    VPerfFit fit = { 0 };
    bool is_whole = vperf_fit_add_general(&fit, host, taken);

    while (taken_fixed) {
        VPerfEvent event = { .type = VIRTIO_PERF_TYPE_HARDWARE,
                             .config = vperf_take_counter(&taken_fixed) };

        is_whole &= vperf_fit_add(&fit, event, 1);
    }
    while (counters) {
        unsigned counter = vperf_take_counter(&counters);

        is_whole &= vperf_fit_add(&fit, session->counters[counter].event, 1);
    }
    return is_whole && __builtin_popcount(ask_host(session, &fit)) == fit.count;
}

bool vperf_session_can_run_together(VPerfSession *session, uint64_t counters)
{
    counters &= session->in_slots;
    if (!counters) {
        return true;
    }
    if (!vperf_session_may_arm(session, counters, NULL)) {
        return false;
    }
    if (fits_in(session, counters, vperf_broker_room(session->broker,
                                                     &session->host,
                                                     VPERF_BESIDE_ALL))) {
        return true;
    }
    vperf_session_measure_room(session);
    return fits_in(session, counters, session->room);
}
