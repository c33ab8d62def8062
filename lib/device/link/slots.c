/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * How many of the host's hardware counters a guest is offered, and which of its
 * counters can run together.
 *
 * The offer follows what the host's pinned events, such as its NMI watchdog,
 * leave free. The limit on arming does not, so a driver that goes by an old
 * offer is multiplexed by the host, and is not refused.
 */
#include "link.h"

/* Between two looks for counters that have come free; a perf run needs one. */
#define ROOM_LIFETIME_US (100 * G_TIME_SPAN_MILLISECOND)

static unsigned reserve(const VPerfLink *link)
{
    return vperf_policy_limits(link->vm->policy)->host_reserve;
}

static unsigned less_reserve(const VPerfLink *link, unsigned slots)
{
    return link->vm->config.kvm ? slots - MIN(slots, reserve(link)) : 0;
}

void vperf_link_follow_policy(VPerfLink *link)
{
    link->max_armed = less_reserve(link, link->host.slots);
}

unsigned vperf_link_slots(const VPerfLink *link)
{
    /* One event can always wait for the host to give a counter back. */
    return MIN(less_reserve(link, link->host.slots),
               MAX(less_reserve(link, link->room.slots), 1));
}

static VPerfRoom ask_for_room(VPerfLink *link, VPerfBeside beside)
{
    return vperf_broker_room(link->broker, &link->host, beside);
}

static unsigned count_fitting(VPerfLink *link, const VPerfFit *fit)
{
    return __builtin_popcount(vperf_broker_fit(link->broker, &link->host, fit));
}

static void set_room(VPerfLink *link, VPerfRoom room)
{
    link->room = room;
    link->room_expires_at = g_get_monotonic_time() + ROOM_LIFETIME_US;
}

void vperf_link_measure_room(VPerfLink *link)
{
    if (link->vm->config.kvm && link->host.slots) {
        set_room(link, ask_for_room(link, VPERF_BESIDE_PINNED));
    }
}

/* Unlike a full measurement, this never disturbs the operator's events. */
static void notice_freed_counters(VPerfLink *link)
{
    VPerfRoom room = link->room, idle;

    if (g_get_monotonic_time() < link->room_expires_at ||
        (room.slots >= link->host.slots &&
         room.fixed_events == link->host.fixed_events)) {
        return;
    }
    idle = ask_for_room(link, VPERF_BESIDE_ALL);
    set_room(link, (VPerfRoom) { MAX(room.slots, idle.slots),
                                 room.fixed_events | idle.fixed_events });
}

uint32_t vperf_link_fixed_event(const VPerfLink *link, const VPerfEvent *event)
{
    VPerfEvent generic = vperf_event_as_generic(link->host.model, *event);

    return generic.type == VIRTIO_PERF_TYPE_HARDWARE ?
           link->host.fixed_events & (1U << generic.config) : 0;
}

void vperf_link_describe_slots(VPerfLink *link, const VPerfEvent *event,
                               struct virtio_perf_response *response)
{
    uint32_t fixed = vperf_link_fixed_event(link, event);
    VPerfFit copies = { 0 };
    unsigned usable;

    notice_freed_counters(link);
    response->open.slots = vperf_link_slots(link);
    response->open.fixed_slot = __builtin_ffs(fixed & link->room.fixed_events);
    /* The generic hardware events run on any slot, or only on a fixed one. */
    if (event->type == VIRTIO_PERF_TYPE_HARDWARE &&
        event->config != VIRTIO_PERF_HW_REF_CYCLES) {
        return;
    }
    vperf_fit_add(&copies, *event, link->host.slots + !!fixed);
    usable = count_fitting(link, &copies);
    if (usable < copies.count) {
        response->open.slot_limit = MAX(usable, 1 + !!fixed) - !!fixed;
    }
}

/* Other events stand in for what lies outside the room, and for the reserve. */
static bool fits_in(VPerfLink *link, const VPerfEvent *events, uint64_t chosen,
                    VPerfRoom room)
{
    const VPerfHost *host = &link->host;
    unsigned taken = host->slots - MIN(host->slots, room.slots) + reserve(link);
    VPerfFit fit = { 0 };
    bool is_whole = vperf_fit_add_general(&fit, host, taken);

    VPERF_FOR_EACH_BIT(config, host->fixed_events & ~room.fixed_events) {
        VPerfEvent event = { VIRTIO_PERF_TYPE_HARDWARE, .config = config };

        is_whole &= vperf_fit_add(&fit, event, 1);
    }
    VPERF_FOR_EACH_BIT(index, chosen) {
        is_whole &= vperf_fit_add(&fit, events[index], 1);
    }
    return is_whole && count_fitting(link, &fit) == fit.count;
}

bool vperf_link_can_run_together(VPerfLink *link, const VPerfEvent *events,
                                 uint64_t chosen)
{
    if (fits_in(link, events, chosen, ask_for_room(link, VPERF_BESIDE_ALL))) {
        return true;
    }
    vperf_link_measure_room(link);
    return fits_in(link, events, chosen, link->room);
}
