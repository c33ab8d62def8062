/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <err.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "events.h"

#define CYCLES PERF_COUNT_HW_CPU_CYCLES
#define INSTRUCTIONS PERF_COUNT_HW_INSTRUCTIONS
#define FRONTEND PERF_COUNT_HW_STALLED_CYCLES_FRONTEND
#define BACKEND PERF_COUNT_HW_STALLED_CYCLES_BACKEND
#define BRANCHES PERF_COUNT_HW_BRANCH_INSTRUCTIONS
#define MISSES PERF_COUNT_HW_BRANCH_MISSES

/* The emulated PMU has no branch events, and its stall events read 0. */
static const Event candidates[] = {
    { "instructions", INSTRUCTIONS, true, true },
    { "cycles", CYCLES, true, true },
    { "instructions:u", INSTRUCTIONS, true, false },
    { "cycles:u", CYCLES, true, false },
    { "instructions:k", INSTRUCTIONS, false, true },
    { "cycles:k", CYCLES, false, true },
    { "branches", BRANCHES, true, true },
    { "branches:u", BRANCHES, true, false },
    { "branch-misses", MISSES, true, true, true },
    { "branch-misses:u", MISSES, true, false, true },
    { "stalled-cycles-frontend", FRONTEND, true, true, true },
    { "stalled-cycles-backend", BACKEND, true, true, true },
    { "stalled-cycles-frontend:u", FRONTEND, true, false, true },
    { "stalled-cycles-backend:u", BACKEND, true, false, true },
};

const Event *const user_instructions = &candidates[2];

struct perf_event_attr event_attr(const Event *event)
{
    return (struct perf_event_attr) {
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_HARDWARE,
        .config = event->config,
        .exclude_user = !event->user,
        .exclude_kernel = !event->kernel,
        .exclude_hv = !event->user || !event->kernel,
        .exclude_guest = 1,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                       PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
}

static int try_open(struct perf_event_attr *attr, int group)
{
    return syscall(SYS_perf_event_open, attr, 0, -1, group,
                   PERF_FLAG_FD_CLOEXEC);
}

int event_open(struct perf_event_attr *attr, int group)
{
    int fd = try_open(attr, group);

    if (fd < 0) {
        err(EXIT_FAILURE, "cannot open hardware event %llu", attr->config);
    }
    return fd;
}

void events_choose(const Event **chosen, int count)
{
    size_t total = sizeof(candidates) / sizeof(candidates[0]);
    int found = 0;

    for (size_t i = 0; i < total && found < count; i++) {
        struct perf_event_attr attr = event_attr(&candidates[i]);
        int fd;

        attr.disabled = 1;
        fd = try_open(&attr, -1);
        if (fd >= 0) {
            chosen[found++] = &candidates[i];
            close(fd);
        }
    }
    if (found < count) {
        errx(EXIT_FAILURE, "only %d of %d distinct events open", found, count);
    }
}

int events_that_fit(const Event **chosen, int limit)
{
    int fds[EVENTS_MAX];
    int count;

    events_choose(chosen, limit);
    for (count = 0; count < limit; count++) {
        struct perf_event_attr attr = event_attr(chosen[count]);

        fds[count] = try_open(&attr, count ? fds[0] : -1);
        if (fds[count] < 0) {
            break;
        }
    }
    for (int i = 0; i < count; i++) {
        close(fds[i]);
    }
    return count;
}

Reading event_verify(const Event *event, int fd, bool multiplexed)
{
    Reading reading;
    double share;

    if (read(fd, &reading, sizeof(reading)) != sizeof(reading)) {
        err(EXIT_FAILURE, "cannot read %s", event->name);
    }
    if (!reading.time_running || !(reading.value || event->may_read_zero)) {
        errx(EXIT_FAILURE, "%s did not count", event->name);
    }
    share = (double)reading.time_running / reading.time_enabled;
    if (multiplexed != (share < 0.98)) {
        errx(EXIT_FAILURE, "%s ran %.1f%% of the time", event->name,
             100 * share);
    }
    return reading;
}
