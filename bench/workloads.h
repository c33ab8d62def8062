/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Each workload does the same work with events or with none. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <stdint.h>

typedef struct Job {
    int events;
    long size;
    char **command;
} Job;

/* Each calls these once, around the part that is measured. */
void stopwatch_start(void);
void stopwatch_stop(void);
uint64_t stopwatch_nanoseconds(void);

/* Each returns the number of operations, having checked its events. */
long run_switch(const Job *job);
long run_switch_threads(const Job *job);
long run_read(const Job *job);
long run_rotate(const Job *job);
long run_sample(const Job *job);
long run_sample_callchain(const Job *job);
long run_sample_signal(const Job *job);
long run_fork(const Job *job);
long run_command(const Job *job);

/* Executes two or three instructions for each turn. */
static inline void spin(long turns)
{
    for (long i = 0; i < turns; i++) {
        asm volatile("");
    }
}

#endif
