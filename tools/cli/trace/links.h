/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The sessions with the traced machines, from their start to their end. */
#ifndef VPERF_CLI_TRACE_LINKS_H
#define VPERF_CLI_TRACE_LINKS_H

#include "../common/common.h"
#include "../guests/guests.h"
#include "output.h"

/* Starts zeroed. Each function prints its errors, and sets "failed". */
typedef struct Links {
    GPtrArray *sources;     /* of TraceSource, the host first */
    GPtrArray *clients;     /* beside each source; NULL once it has ended */
    pid_t host_tracer;
    bool failed;
} Links;

/* Comes first. With no fields, the host has no events. */
void links_add_host(Links *links, const char *const *fields, uint64_t max_size);
void links_add_guest(Links *links, const Guest *guest,
                     const char *const *fields, uint64_t max_size);

/* Waits until every machine has accepted, or one has not. */
void links_await(Links *links);

/* Runs the command once all are tracing, and returns once all have ended. */
void links_record(Links *links, TraceOutput *output, Run *run, char **command);

void links_clear(Links *links);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Links, links_clear)

#endif
