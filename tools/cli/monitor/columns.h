/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The figures that stat and top show, and how each is worked out. */
#ifndef VPERF_MONITOR_COLUMNS_H
#define VPERF_MONITOR_COLUMNS_H

#include "report.h"

typedef enum State {
    STATE_KNOWN,
    STATE_UNDEFINED,        /* it divides by 0, or only a whole guest has it */
    STATE_NOT_COUNTED,      /* the event had no counter while the guest ran */
    STATE_NOT_SUPPORTED,
} State;

typedef struct Value {
    State state;
    double number;
} Value;

typedef enum Formula {
    FORMULA_CPU,
    FORMULA_PLACE,          /* the CPU time in one place, such as guest mode */
    FORMULA_WAIT,
    FORMULA_CAUSED,
    FORMULA_EXITS,
    FORMULA_COUNTED,
    /* These are of two events, or for a rate, of one or the sum of two. */
    FORMULA_RATE,
    FORMULA_RATIO,
    FORMULA_HITS,
    FORMULA_MISSES,
} Formula;

typedef struct Column {
    char *key;
    char *heading;
    Formula formula;
    /*
     * The formula's operands. For FORMULA_PLACE, first is a place of the tally.
     * For a formula of events, each is an index in Events.list, or NO_EVENT.
     */
    int first;
    int second;
    /* Where it comes from, and why this host has no figure, if so. */
    char *source;
    char *refusal;
} Column;

/* Of Column. Which there are depends only on the user's choice of events. */
GPtrArray *columns_new(const Report *report);

Value column_value(const Column *column, const Report *report, const Row *row);

/* The count, scaled up to all of the row's CPU time. */
Value event_estimate(const Report *report, const Row *row, int event);

/* Why the host cannot split a guest's vCPU time or count its exits; or NULL. */
const char *kvm_refusal(const Report *report);

/* For all but STATE_KNOWN. */
const char *state_name(State state);

#endif
