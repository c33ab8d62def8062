/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Watches every QEMU of the host, for stat, top and export. */
#ifndef VPERF_WATCHER_H
#define VPERF_WATCHER_H

#include "../guests/guests.h"
#include "report.h"

typedef struct MonitorOptions {
    char **events;
    int counters;           /* 0 to go by the guests' policies */
    char *by;               /* "guest", "program" or NULL */
    unsigned interval_ms;   /* between reports; 0 if there is only one */
    char **guests;          /* the operands */
    bool may_be_absent;     /* it is no error if they do not run yet */
} MonitorOptions;

/* Entries for a command's table of options. */
#define MONITOR_EVENT_OPTION(options)                                       \
    { "event", 'e', 0, G_OPTION_ARG_STRING_ARRAY, &(options).events,        \
      "Count only these events; or with ROLE=, this one for that role",     \
      "[ROLE=]EVENT,..." }

#define MONITOR_COUNTERS_OPTION(options)                                    \
    { "counters", 0, 0, G_OPTION_ARG_INT, &(options).counters,              \
      "Use at most N hardware counters of each CPU at a time", "N" }

#define MONITOR_BY_OPTION(options)                                          \
    { "by", 0, 0, G_OPTION_ARG_STRING, &(options).by,                       \
      "With \"program\", split the guests whose agents allow it",           \
      "guest|program" }

typedef struct Monitor Monitor;

/* Starts the first interval. Exits on misuse; else says why it gives NULL. */
Monitor *monitor_new(const MonitorOptions *options);
void monitor_free(Monitor *monitor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Monitor, monitor_free)

/*
 * Runs GLib's main loop until monitor_quit(), a signal, or the end of the
 * command, which may be NULL. Returns the exit status that is due.
 */
int monitor_run(Monitor *monitor, char **command);
void monitor_quit(Monitor *monitor);

/* All of the host's, also those that the user did not ask for. */
const Vms *monitor_vms(const Monitor *monitor);

/* Looks for guests that have started or ended. */
void monitor_follow(Monitor *monitor);

/* Does so too, then ends the interval and starts the next. */
Report *monitor_take(Monitor *monitor);

/* The same for the last time: waits briefly for what agents still have. */
Report *monitor_take_last(Monitor *monitor);

#endif
