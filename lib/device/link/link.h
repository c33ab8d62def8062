/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The device's link to the host: through the broker while there is one, and
 * straight to the kernel while there is not. All of it needs the setup lock.
 */
#ifndef VPERF_LINK_H
#define VPERF_LINK_H

#include "../../broker/broker.h"
#include "../vm/vm.h"

/* Other parts may read the members. It starts with vm set, and zeros. */
typedef struct VPerfLink {
    VPerfVm *vm;
    VPerfBroker *broker;        /* or NULL */
    VPerfBroker *dialled;       /* one that has yet to answer, or NULL */
    VPerfPatience patience;
    bool was_refused;           /* by the broker, at the last attempt */
    bool host_is_probed;
    VPerfHost host;
    VPerfRoom room;             /* what the host's pinned events leave free */
    int64_t room_expires_at;
    /* How many slots a vCPU may have armed: all but the host's reserve. */
    _Atomic unsigned max_armed;
} VPerfLink;

/* Returns whether there was a broker, and it has gone. */
bool vperf_link_drop_dead_broker(VPerfLink *link);
/* Does nothing if there is a broker already. */
void vperf_link_connect(VPerfLink *link);
void vperf_link_close(VPerfLink *link);

/* Whether a broker is there, and does not answer. */
static inline bool vperf_link_is_stalled(const VPerfLink *link)
{
    return link->patience.silent_since;
}

/* Finds out what the host can count, unless that is known. */
void vperf_link_probe(VPerfLink *link);
void vperf_link_follow_policy(VPerfLink *link);

/* The policy's verdict on an event, for this host's CPU and this guest's. */
bool vperf_link_allows(const VPerfLink *link, const VPerfEvent *event,
                       VPerfDenial *denial);

/* Opens the host's events for a guest's counter on a thread, or gives NULL. */
VPerfHostCounter *vperf_link_open(VPerfLink *link, const VPerfEvent *event,
                                  unsigned counter, pid_t thread,
                                  GError **error);

/* How many slots the guest is offered. */
unsigned vperf_link_slots(const VPerfLink *link);
void vperf_link_measure_room(VPerfLink *link);
/* The event's fixed counter, as a bit of fixed_events; 0 if it has none. */
uint32_t vperf_link_fixed_event(const VPerfLink *link, const VPerfEvent *event);
/* Fills in the members of OPEN's response that are about slots. */
void vperf_link_describe_slots(VPerfLink *link, const VPerfEvent *event,
                               struct virtio_perf_response *response);
/* Whether the host can run those of the events that the bitmap has, at once. */
bool vperf_link_can_run_together(VPerfLink *link, const VPerfEvent *events,
                                 uint64_t chosen);

#endif
