/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finds the event that a user has typed, as perf would. */
#include "../common/common.h"
#include "checks.h"
#include "host/host.h"

/*
 * perf's names for a vendor's events are in tables inside perf, and many are not
 * libpfm's. Returns the terms of the name, as in "cpu/event=0xc0/", or NULL.
 */
static char *ask_perf(const char *name)
{
    g_autofree char *lower = g_ascii_strdown(name, -1);
    const char *argv[] = { "perf", "list", "--details", "--", lower, NULL };
    g_autofree char *escaped = g_regex_escape_string(lower, -1);
    /* The name, lines that describe it, and the terms after the PMU's name. */
    g_autofree char *pattern = g_strdup_printf(
        "^  %s(?: .*)?\\n(?:   .*\\n)*?   +\\w+/(event=.*)/", escaped);
    g_autoptr(GRegex) entry = g_regex_new(pattern, G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GRegex) period = g_regex_new(",period=\\w+", 0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autofree char *listing = NULL, *terms = NULL, *bare = NULL;

    if (!entry ||
        !g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_SEARCH_PATH |
                      G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &listing, NULL,
                      NULL, NULL) ||
        !g_regex_match(entry, listing, 0, &match)) {
        return NULL;
    }
    terms = g_match_info_fetch(match, 1);
    bare = g_regex_replace_literal(period, terms, -1, 0, "", 0, NULL);
    return g_strdup_printf("cpu/%s/", bare);
}

bool doctor_find_event(const char *text, VPerfEvent *event)
{
    g_autofree char *model = vperf_host_model();
    g_autofree char *terms = NULL;

    if (cli_parse_event(text, model, false, event, NULL)) {
        return true;
    }
    terms = ask_perf(text);
    return cli_parse_event(terms ?: text, model, true, event, NULL);
}
