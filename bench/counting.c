/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Workloads in which one task counts. */
#include <err.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "events.h"
#include "workloads.h"

#define TURNS_PER_SIZE 1000000

typedef struct GroupReading {
    uint64_t count, time_enabled, time_running;
    uint64_t values[EVENTS_MAX];
} GroupReading;

static void read_group(int leader, GroupReading *reading)
{
    if (leader >= 0 && read(leader, reading, sizeof(*reading)) <= 0) {
        err(EXIT_FAILURE, "read");
    }
}

/* One operation: a read() of one event, or of a group. */
long run_read(const Job *job)
{
    GroupReading first = { 0 }, last = { 0 };
    const Event *events[EVENTS_MAX];
    int leader = -1;

    events_choose(events, job->events);
    for (int i = 0; i < job->events; i++) {
        struct perf_event_attr attr = event_attr(events[i]);
        int fd;

        attr.read_format |= job->events > 1 ? PERF_FORMAT_GROUP : 0;
        fd = event_open(&attr, leader);
        leader = i ? leader : fd;
    }
    /* A new member starts to count when its group is next scheduled. */
    usleep(1000);

    stopwatch_start();
    read_group(leader, &first);
    for (long i = 1; i < job->size; i++) {
        read_group(leader, &last);
    }
    stopwatch_stop();

    for (int i = 0; i < job->events; i++) {
        /* A lone event's value is where a group has its count. */
        uint64_t grown = job->events > 1 ? last.values[i] - first.values[i]
                                         : last.count - first.count;

        if (grown < (uint64_t)job->size) {
            errx(EXIT_FAILURE, "%s did not count", events[i]->name);
        }
    }
    return job->size;
}

static long rotation_nanoseconds(void)
{
    char text[32] = "";
    glob_t found;
    FILE *file;

    if (glob("/sys/bus/event_source/devices/{cpu,armv}*/"
             "perf_event_mux_interval_ms", GLOB_BRACE, NULL, &found)) {
        errx(EXIT_FAILURE, "cannot find the CPU's PMU in sysfs");
    }
    file = fopen(found.gl_pathv[0], "r");
    if (!file || !fgets(text, sizeof(text), file)) {
        err(EXIT_FAILURE, "%s", found.gl_pathv[0]);
    }
    fclose(file);
    globfree(&found);
    return strtol(text, NULL, 10) * 1000000;
}

/* One operation: the kernel rotates more events than there are counters. */
long run_rotate(const Job *job)
{
    const Event *events[EVENTS_MAX];
    int fds[EVENTS_MAX];

    events_choose(events, job->events);
    for (int i = 0; i < job->events; i++) {
        struct perf_event_attr attr = event_attr(events[i]);

        fds[i] = event_open(&attr, -1);
    }

    /* Until each event has had a turn. */
    spin(job->size * TURNS_PER_SIZE / 4);
    stopwatch_start();
    spin(job->size * TURNS_PER_SIZE);
    stopwatch_stop();

    for (int i = 0; i < job->events; i++) {
        event_verify(events[i], fds[i], true);
    }
    return job->events ? stopwatch_nanoseconds() / rotation_nanoseconds() : 0;
}
