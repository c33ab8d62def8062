/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The agent's service "count", which splits a guest's events by its programs.
 *
 * The request has "period=MILLISECONDS", and for each event, in the order of
 * its index, "event=TYPE:FLAGS:CONFIG" as in a VPerfEvent, in decimal. The
 * agent sends an empty report once it counts, one in each period, and a last
 * one when it is stopped. Times are in nanoseconds.
 */
#ifndef VPERF_AGENT_COUNT_REPORT_H
#define VPERF_AGENT_COUNT_REPORT_H

#include "agent-stream.h"

#define VPERF_COUNT_SERVICE "count"
#define VPERF_COUNT_MAX_EVENTS 16
#define VPERF_COUNT_MIN_PERIOD_MS 20
#define VPERF_COUNT_MAX_PERIOD_MS 1000
/* In one report; the last of so many is VPERF_COUNT_OTHERS. */
#define VPERF_COUNT_MAX_PROGRAMS 256

/* The names of what is no program. */
#define VPERF_COUNT_IDLE "(idle)"
#define VPERF_COUNT_OTHERS "(others)"
#define VPERF_COUNT_LOST "(lost)"

#define VPERF_FRAME_COUNT_REPORT VPERF_FRAME_SERVICE

/* What happened since the last one. Any number of programs follow it. */
typedef struct VPerfCountReport {
    uint64_t duration;
    uint64_t refused_events;    /* a bit for each that the guest cannot count */
} VPerfCountReport;

typedef struct VPerfCountProgram {
    char name[16];
    uint64_t time;              /* on any of the guest's CPUs */
    uint64_t counts[VPERF_COUNT_MAX_EVENTS];
    /* The part of that time in which the event had a counter. */
    uint64_t counted[VPERF_COUNT_MAX_EVENTS];
} VPerfCountProgram;

#endif
