/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The events on each host CPU, and how many hardware counters they take. */
#ifndef VPERF_MONITOR_COUNTERS_H
#define VPERF_MONITOR_COUNTERS_H

#include "../guests/guests.h"
#include "events.h"
#include "tally.h"

typedef struct Counters Counters;

/*
 * Notes each event's refusal. None counts before the first limit is set. The
 * interval is that between reports, or 0 if there is only one.
 */
Counters *counters_new(Events *events, Tally *tally, unsigned interval_ms);
void counters_free(Counters *counters);

/* If the events are more than that, they take turns from the main loop. */
void counters_set_limit(Counters *counters, unsigned limit);

/*
 * Sets the limit that spares these guests' own counting: an array of Guest.
 * All commands that keep to a reserve take turns at it.
 */
void counters_spare(Counters *counters, const GPtrArray *guests);

#endif
