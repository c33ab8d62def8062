/* SPDX-License-Identifier: GPL-2.0-or-later */
/* An ftrace instance, set up as the host asks and the guest's admin allows. */
#ifndef VPERF_AGENT_TRACE_INSTANCE_H
#define VPERF_AGENT_TRACE_INSTANCE_H

#include <tracefs.h>

#include "../service/service.h"

typedef struct TraceInstance {
    struct tracefs_instance *tracefs;
    GHashTable *events;     /* a set of "system:name" */
    bool has_functions;
} TraceInstance;

/* Tracing is still off. Clear the instance even if this fails. */
bool trace_instance_create(TraceInstance *instance, const AgentSession *session,
                           GError **error);
void trace_instance_clear(TraceInstance *instance);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TraceInstance, trace_instance_clear)

/* Removes the instances of processes that are gone. */
void trace_instances_sweep(void);

bool trace_check_consent(VPerfPolicy *unused, const VPerfSection *section,
                         GError **error);

/* Leaves *number alone if the request lacks the key. */
bool trace_request_number(const AgentSession *session, const char *key,
                          unsigned min, unsigned max, unsigned *number,
                          GError **error);

#endif
