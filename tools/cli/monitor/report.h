/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the guests did in one interval. Times are in nanoseconds. */
#ifndef VPERF_MONITOR_REPORT_H
#define VPERF_MONITOR_REPORT_H

#include <sys/types.h>

#include "events.h"

#define NS_PER_SECOND 1e9

typedef struct Row Row;

typedef enum CauseKind {
    CAUSE_GUEST,
    CAUSE_SELF,
    CAUSE_HOST,
    CAUSE_IDLE,
    CAUSE_UNKNOWN,
    CAUSE_KINDS,
} CauseKind;

/* Who had the CPU while a guest's vCPUs waited for it. */
typedef struct Cause {
    CauseKind kind;
    const Row *guest;                   /* of CAUSE_GUEST */
    char process[TALLY_NAME_SIZE + 1];  /* of CAUSE_HOST */
    uint64_t time;
} Cause;

typedef struct Identity {
    uint64_t serial;        /* unlike a pid, never reused */
    pid_t pid;
    uid_t uid;
    /* Anyone's bytes, but for the label, which is printable and never NULL. */
    char *name;
    char *uuid;
    char *label;
    unsigned vcpus;
    bool kvm;
} Identity;

/* A guest, or one of its programs. */
struct Row {
    const Identity *guest;
    char *program;          /* printable; NULL for the whole guest */
    bool idle;              /* it is the guest's idle time, and no program */
    uint64_t duration;      /* for which it was watched */
    TallyAccount used;
    /* For a program: a bit for each event that its guest cannot count. */
    uint32_t refused_events;
    /* The rest is a whole guest's. */
    bool ended;
    uint64_t caused;        /* other guests' waits behind it */
    GArray *causes;         /* of Cause, in no order */
    GPtrArray *programs;    /* of Row, busiest first; or NULL */
    char *no_programs;      /* why not, if they were asked for; printable */
};

typedef struct Report {
    const Events *events;
    bool sees_kvm;
    uint64_t time;          /* of its end, since the start */
    uint64_t duration;
    GPtrArray *rows;        /* the guests that the user asked for */
    GPtrArray *all_rows;
} Report;

typedef struct Hog {
    const Cause *cause;     /* one of the victim's */
    const Row *victim;
    bool rival;             /* the victim uses about as much CPU */
} Hog;

/* Counted references. */
Identity *identity_new(void);
void identity_release(Identity *identity);

Row *row_new(const Identity *guest);
void row_free(void *row);
uint64_t row_cpu_time(const Row *row);

Report *report_new(const Events *events);
void report_free(Report *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Report, report_free)

/* Once all causes are in: adds what none explains. */
void row_finish_causes(Row *row);
/* The label of the longest, or NULL. */
char *row_main_cause(const Row *row);

const char *cause_kind_name(CauseKind kind);
/* Printable. */
char *cause_label(const Cause *cause);

/* False if nobody keeps a guest waiting for long. */
bool report_find_hog(const Report *report, Hog *hog);
/* One printable sentence on that. */
char *report_verdict(const Report *report);

#endif
