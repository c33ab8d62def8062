/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Decides whether a policy allows an event, and says why. */
#include "policy-internal.h"

const char *vperf_policy_path(const VPerfPolicy *policy)
{
    return policy->path;
}

const VPerfLimits *vperf_policy_limits(const VPerfPolicy *policy)
{
    return &policy->limits;
}

static bool refuse(const VPerfPolicy *policy, const char *name,
                   const char *advice, VPerfDenial *denial)
{
    if (denial) {
        denial->for_operator =
            g_strdup_printf("event \"%s\" is not allowed by %s; it needs %s",
                            name, policy->path ?: "the built-in policy",
                            advice);
        denial->for_guest =
            g_strdup_printf("event \"%s\" is not allowed; ask the host's "
                            "operator for %s", name, advice);
    }
    return false;
}

bool vperf_policy_allows(const VPerfPolicy *policy, const VPerfEvent *event,
                         const VPerfModels *models, VPerfDenial *denial)
{
    g_autofree char *name = vperf_event_name(event);
    g_autofree char *line = g_strdup_printf("[events] allow = %s", name);

    if (event->type == VIRTIO_PERF_TYPE_RAW ||
        policy->deny.item_for[vperf_event_index(event)] ||
        !policy->allow.item_for[vperf_event_index(event)]) {
        return refuse(policy, name, line, denial);
    }
    if ((event->flags & VIRTIO_PERF_EVENT_HOST) && !policy->hypervisor) {
        return refuse(policy, name, "[scope] hypervisor = true", denial);
    }
    return true;
}

void vperf_denial_clear(VPerfDenial *denial)
{
    g_clear_pointer(&denial->for_operator, g_free);
    g_clear_pointer(&denial->for_guest, g_free);
}
