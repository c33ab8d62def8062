/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One guest's programs, as its agent tells of them. It may lie. */
#ifndef VPERF_MONITOR_PROGRAMS_H
#define VPERF_MONITOR_PROGRAMS_H

#include "../guests/guests.h"
#include "report.h"

typedef struct Programs Programs;

/* The agent is to report several times in each interval; 0 if there is none. */
Programs *programs_new(const Identity *guest, const Events *events,
                       unsigned interval_ms);
void programs_free(Programs *programs);

/* Starts a session, unless one runs. */
void programs_connect(Programs *programs, const Guest *device);

void programs_stop(Programs *programs);

/*
 * Waits until the agent counts or, once stopped, has sent all. The deadline is
 * in g_get_monotonic_time().
 */
void programs_await(Programs *programs, int64_t deadline);

/* Moves what has arrived into the guest's row, or says why nothing has. */
void programs_take(Programs *programs, Row *row);

#endif
