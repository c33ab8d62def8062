/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which hardware events are counted, and what each stands for. */
#ifndef VPERF_MONITOR_EVENTS_H
#define VPERF_MONITOR_EVENTS_H

#include "host/host.h"
#include "tally-maps.h"

/* The two of a ratio are neighbours, so that they count at the same time. */
typedef enum Role {
    ROLE_CYCLES,
    ROLE_INSTRUCTIONS,
    ROLE_L1D_ACCESSES,
    ROLE_L1D_MISSES,
    ROLE_L1I_ACCESSES,
    ROLE_L1I_MISSES,
    ROLE_L2_ACCESSES,
    ROLE_L2_MISSES,
    ROLE_LLC_ACCESSES,
    ROLE_LLC_MISSES,
    ROLE_MEMORY_READS,
    ROLE_MEMORY_WRITES,
    ROLES,
} Role;

#define NO_EVENT (-1)

typedef struct Event {
    VPerfEvent event;
    char *name;
    bool listed;            /* by the user, so it has a column of its own */
    const char *refusal;    /* why the host cannot count it, once tried */
} Event;

typedef struct Events {
    VPerfHost host;
    unsigned count;
    Event list[TALLY_MAX_EVENTS];
    int roles[ROLES];       /* indices into list, or NO_EVENT */
    bool only_listed;
} Events;

const char *role_name(Role role);

/*
 * Fills in all but events->host. Each of the choices, which may be NULL, is a
 * list of EVENT and ROLE=EVENT with commas between.
 */
bool events_choose(Events *events, char *const *choices, GError **error);
void events_clear(Events *events);

#endif
