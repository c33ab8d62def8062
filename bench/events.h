/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Hardware events that no PMU can serve from one counter. */
#ifndef BENCH_EVENTS_H
#define BENCH_EVENTS_H

#include <linux/perf_event.h>
#include <stdint.h>

#define EVENTS_MAX 10

typedef struct Event {
    const char *name; /* as perf spells it */
    uint64_t config;
    bool user, kernel;
    bool may_read_zero;
} Event;

typedef struct Reading {
    uint64_t value, time_enabled, time_running;
} Reading;

/* The first @count events that this PMU has. Exits if it has fewer. */
void events_choose(const Event **chosen, int count);
/* How many of those, up to @limit, fit on the PMU at once. */
int events_that_fit(const Event **chosen, int limit);

extern const Event *const user_instructions;

/* An enabled counting event, which reads as a Reading. */
struct perf_event_attr event_attr(const Event *event);
/* Opens on the calling thread, or exits. */
int event_open(struct perf_event_attr *attr, int group);
/* Exits unless the event has really counted. */
Reading event_verify(const Event *event, int fd, bool multiplexed);

#endif
