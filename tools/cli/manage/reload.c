/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf policy reload */
#include <stdlib.h>

#include "../common/common.h"
#include "../guests/guests.h"
#include "control/control.h"
#include "manage.h"

/* The policy's file may be on a slow file system. */
#define RELOAD_SECONDS 15

static bool report(const Guest *guest)
{
    g_autofree char *label = guest_label(guest);
    g_autoptr(GPtrArray) events = member_objects(guest->device, "events");
    const char *policy = member_text(guest->device, "policy");
    unsigned stopped = 0;

    if (guest->error) {
        cli_error("%s: cannot reload: %s", label, guest->error);
        return false;
    }
    if (!policy) {
        cli_print("%s: has the built-in policy, and no file to reload", label);
        return true;
    }
    for (unsigned i = 0; i < events->len; i++) {
        stopped += member_flag(events->pdata[i], "stopped");
    }
    cli_print("%s: reloaded %s; %u of %u open events are stopped", label,
              policy, stopped, events->len);
    return true;
}

int cli_policy_reload(int argc, char **argv)
{
    gboolean all = FALSE;
    const GOptionEntry options[] = {
        { "all", 0, 0, G_OPTION_ARG_NONE, &all,
          "Every guest that you may manage" },
        { NULL }
    };
    g_auto(Guests) guests = {};
    g_autoptr(GPtrArray) chosen = NULL;
    bool ok;

    cli_parse(&argc, &argv, options, 0, G_MAXINT);
    if (all == (argc > 1)) {
        cli_usage_error("give either the guests or --all");
    }
    guests_find(&guests);
    chosen = guests_select(&guests, argv + 1, &ok);
    guests_ask(chosen, VPERF_CONTROL_RELOAD, RELOAD_SECONDS);
    for (unsigned i = 0; i < chosen->len; i++) {
        ok &= report(chosen->pdata[i]);
    }
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
