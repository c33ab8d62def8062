/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Time one workload. measure.py compares a run with events to one without. */
#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "events.h"
#include "marks.h"
#include "workloads.h"

/* No more than this many distinct events count on the emulated PMU. */
#define SLOTS_MAX 6

static const struct {
    const char *name;
    long (*run)(const Job *job);
} workloads[] = {
    { "switch", run_switch },
    { "switch-threads", run_switch_threads },
    { "read", run_read },
    { "rotate", run_rotate },
    { "sample", run_sample },
    { "sample-callchain", run_sample_callchain },
    { "sample-signal", run_sample_signal },
    { "fork", run_fork },
    { "command", run_command },
};

static uint64_t started, stopped;

static uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void mark(void)
{
    char byte;

    if (getenv("BENCH_MARKS") && (write(STDOUT_FILENO, MARK, strlen(MARK)) < 0 ||
                                  read(STDIN_FILENO, &byte, 1) != 1)) {
        errx(EXIT_FAILURE, "nobody answered a mark");
    }
}

void stopwatch_start(void)
{
    mark();
    started = now();
}

void stopwatch_stop(void)
{
    stopped = now();
    mark();
}

uint64_t stopwatch_nanoseconds(void)
{
    return stopped - started;
}

static void stay_on_one_cpu(void)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(sched_getcpu(), &set);
    if (sched_setaffinity(0, sizeof(set), &set)) {
        err(EXIT_FAILURE, "sched_setaffinity");
    }
}

static void print_events_that_fit(void)
{
    const Event *events[SLOTS_MAX];
    int count = events_that_fit(events, SLOTS_MAX);

    for (int i = 0; i < count; i++) {
        puts(events[i]->name);
    }
}

static void __attribute__((noreturn)) usage(void)
{
    errx(2, "usage: virtio-perf-bench WORKLOAD EVENTS SIZE [CMD...] | slots");
}

int main(int argc, char **argv)
{
    Job job;

    if (argc == 2 && !strcmp(argv[1], "slots")) {
        print_events_that_fit();
        return 0;
    }
    if (argc < 4) {
        usage();
    }
    job = (Job) { atoi(argv[2]), atol(argv[3]), &argv[4] };
    if (job.events < 0 || job.events > EVENTS_MAX || job.size < 1) {
        usage();
    }

    stay_on_one_cpu();
    for (size_t i = 0; i < sizeof(workloads) / sizeof(workloads[0]); i++) {
        if (!strcmp(argv[1], workloads[i].name)) {
            long operations = workloads[i].run(&job);

            printf("nanoseconds=%" PRIu64 "\noperations=%ld\n",
                   stopwatch_nanoseconds(), operations);
            return 0;
        }
    }
    usage();
}
