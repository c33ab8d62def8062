/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The service "count": see lib/agent/agent.h. */
#ifndef VPERF_AGENT_COUNT_H
#define VPERF_AGENT_COUNT_H

#include "agent/agent.h"
#include "event/event.h"
#include "service/service.h"

extern const AgentService count_service;

/* What all CPUs share. */
typedef struct CountPlan {
    VPerfEvent events[VPERF_COUNT_MAX_EVENTS];
    unsigned event_count;
    uint64_t refused_events;
    /* Of the tracepoint sched_switch. */
    int switch_id;
    int name_offset;
    /* The program of a thread that has just run. */
    VPerfCountProgram *(*find_program)(void *opaque, pid_t pid, pid_t tid,
                                       const char *thread_name);
    void *opaque;
} CountPlan;

typedef struct CountCpu CountCpu;

/* Adds to plan->refused_events. NULL, with errno, on failure. */
CountCpu *count_cpu_new(CountPlan *plan, int number);
void count_cpu_free(void *cpu);

/* It is readable when count_cpu_drain() is due. */
int count_cpu_fd(const CountCpu *cpu);

/*
 * Whether its events have stood still since the last call. Linux stops them for
 * good when the CPU goes offline, even if it comes back.
 */
bool count_cpu_has_stopped(CountCpu *cpu);

/* Charges the programs that have left the CPU. */
void count_cpu_drain(CountCpu *cpu);

/* Moves this thread there, so that all have; drains; and starts a new turn. */
void count_cpu_visit(CountCpu *cpu);

#endif
