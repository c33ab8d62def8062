/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <sys/stat.h>

#include "ceiling.h"
#include "policy/policy.h"

static const char *chosen_path;
static VPerfPolicy *ceiling;

bool ceiling_load(const char *path, GError **error)
{
    VPerfPolicy *policy;
    struct stat file;

    chosen_path = path;
    if (!path && (!lstat(CEILING_DEFAULT_PATH, &file) || errno != ENOENT)) {
        path = CEILING_DEFAULT_PATH;
    }
    policy = vperf_policy_load(path, error);
    if (!policy) {
        return false;
    }
    g_clear_pointer(&ceiling, vperf_policy_free);
    ceiling = policy;
    return true;
}

bool ceiling_reload(GError **error)
{
    return ceiling_load(chosen_path, error);
}

static bool refuse(const char *what, const VPerfDenial *denial, char **advice,
                   GError **error)
{
    bool built_in = !vperf_policy_path(ceiling);

    g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_DENIED,
                "%s is above the ceiling of the host's broker; the operator "
                "must %s, and run \"systemctl reload virtio-perf-broker\"", what,
                built_in ? "copy the widest guest policy to broker.conf" :
                           "allow it in broker.conf too");
    *advice = g_strconcat(denial->for_operator,
                          built_in ? " in " CEILING_DEFAULT_PATH : "", NULL);
    return false;
}

bool ceiling_allows(const VPerfHost *host, const VPerfEvent *event,
                    char **advice, GError **error)
{
    /* Whether the guest's model matches is for QEMU to know. */
    VPerfModels models = { .host = host->model, .guest = host->model };
    g_auto(VPerfDenial) denial = { 0 };
    g_autofree char *name = NULL;
    g_autofree char *what = NULL;

    if (vperf_policy_allows(ceiling, event, &models, &denial)) {
        return true;
    }
    name = vperf_event_name(event);
    what = g_strdup_printf("event \"%s\"%s", name,
                           event->flags & VIRTIO_PERF_EVENT_HOST ?
                           " in the hypervisor" : "");
    return refuse(what, &denial, advice, error);
}

bool ceiling_allows_selection(char **selection, char **advice, GError **error)
{
    g_auto(VPerfDenial) denial = { 0 };

    return vperf_policy_allows_selection(ceiling, selection, &denial) ||
           refuse("it, or one of its fields,", &denial, advice, error);
}
