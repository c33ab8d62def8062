/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the host can ask for. */
#include "agent.h"
#include "trace.h"

const AgentService *const agent_services[] = {
    &trace_service,
    NULL
};
