/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The service "trace", which streams an ftrace instance of its own.
 *
 * The request has any number of "event=PATTERN", each of which may be followed
 * by "filter=EXPRESSION"; any number of "function=PATTERN"; "buffer-kb=N" for
 * each CPU; and "interval-ms=N", the time between PROGRESS frames.
 */
#ifndef VPERF_AGENT_TRACE_H
#define VPERF_AGENT_TRACE_H

#include "../service/service.h"

#define TRACE_CLOCK "mono"

enum {
    /* First these, in this order. */
    TRACE_FRAME_MACHINE = VPERF_FRAME_SERVICE,  /* a TraceMachine */
    TRACE_FRAME_FORMAT,     /* a system's name, a NUL, and an event's format */
    TRACE_FRAME_SYMBOLS,    /* a piece of /proc/kallsyms */
    TRACE_FRAME_STRINGS,    /* a piece of printk_formats */
    TRACE_FRAME_STARTED,
    /* Then these. A guest also sends VPERF_FRAME_CLOCK, once before STARTED. */
    TRACE_FRAME_PAGES,      /* of the ring buffer of the CPU in the channel */
    TRACE_FRAME_TASKS,      /* all of saved_cmdlines */
    TRACE_FRAME_PROGRESS,   /* a TraceProgress */
};

typedef struct TraceMachine {
    uint32_t page_size;
    uint32_t cpus;
} TraceMachine;

typedef struct TraceProgress {
    uint64_t time_ns;       /* no earlier event is still to come */
    uint64_t lost;          /* since the start */
} TraceProgress;

extern const AgentService trace_service;

#endif
