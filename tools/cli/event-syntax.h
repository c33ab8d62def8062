/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events in the syntax of perf's -e. */
#ifndef VPERF_CLI_EVENT_SYNTAX_H
#define VPERF_CLI_EVENT_SYNTAX_H

#include "event.h"

/*
 * Reads an event as a guest's user would give it to perf: "cycles:u", "r1a3",
 * "cpu/event=0xa3,umask=1,inv/". Vendors' names need own_cpu, which says that
 * the model is this machine's.
 */
bool cli_parse_event(const char *text, const char *model, bool own_cpu,
                     VPerfEvent *event, GError **error);

#endif
