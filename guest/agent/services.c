/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the host can ask for. */
#include "agent.h"
#include "count.h"
#include "profile.h"
#include "trace.h"

const AgentService *const agent_services[] = {
    &count_service,
    &profile_service,
    &trace_service,
    NULL
};
