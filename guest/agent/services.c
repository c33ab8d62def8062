/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the host can ask for. */
#include "count.h"
#include "ftrace/ftrace.h"
#include "profile.h"
#include "service/service.h"

const AgentService *const agent_services[] = {
    &count_service,
    &profile_service,
    &trace_service,
    NULL
};
