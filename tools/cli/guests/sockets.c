/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finds guests, and picks those that the user named. */
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "../common/common.h"
#include "control/control.h"
#include "guests.h"

#define SOCKET_TABLE "/proc/net/unix"
#define STATUS_SECONDS 5

static void guest_free(void *opaque)
{
    Guest *guest = opaque;

    g_free(guest->socket_name);
    g_free(guest->name);
    g_free(guest->uuid);
    g_clear_pointer(&guest->device, json_object_unref);
    g_free(guest->error);
    g_free(guest);
}

/* A set, since each connection repeats its listener's name. */
static GHashTable *socket_names(GError **error)
{
    g_autoptr(GRegex) pattern =
        g_regex_new(" @(" VPERF_CONTROL_PREFIX "[0-9]{1,10}/[0-9a-f-]{36})$",
                    G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autofree char *table = NULL;
    g_autoptr(GMatchInfo) match = NULL;
    GHashTable *names;

    if (!g_file_get_contents(SOCKET_TABLE, &table, NULL, error)) {
        return NULL;
    }
    names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (g_regex_match(pattern, table, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_hash_table_add(names, g_match_info_fetch(match, 1));
    }
    return names;
}

bool guests_exist(void)
{
    g_autoptr(GHashTable) names = socket_names(NULL);

    return names && g_hash_table_size(names);
}

static int compare_guests(const void *a, const void *b)
{
    const Guest *first = *(Guest *const *)a;
    const Guest *second = *(Guest *const *)b;

    return g_strcmp0(first->name, second->name) ?: first->pid - second->pid;
}

void guests_find(Guests *guests)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GHashTable) names = socket_names(&error);
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    GHashTableIter iter;
    void *name;

    if (!names) {
        cli_error("cannot look for guests: %s; mount /proc", error->message);
        exit(EXIT_FAILURE);
    }
    g_hash_table_iter_init(&iter, names);
    while (g_hash_table_iter_next(&iter, &name, NULL)) {
        Guest *guest = g_new0(Guest, 1);

        guest->socket_name = g_strdup(name);
        g_ptr_array_add(all, guest);
    }
    guests_ask(all, VPERF_CONTROL_STATUS, STATUS_SECONDS);
    g_ptr_array_sort(all, compare_guests);

    *guests = (Guests) {
        .answered = g_ptr_array_new_with_free_func(guest_free),
        .failed = g_ptr_array_new_with_free_func(guest_free),
    };
    for (unsigned i = 0; i < all->len; i++) {
        Guest *guest = all->pdata[i];
        bool foreign = guest->connected &&
                       !vperf_control_may_manage(geteuid(), guest->uid);

        if (foreign || guest->gone) {
            guests->foreign += foreign;
            guest_free(guest);
        } else {
            g_ptr_array_add(guest->device ? guests->answered : guests->failed,
                            guest);
        }
    }
}

void guests_clear(Guests *guests)
{
    g_clear_pointer(&guests->answered, g_ptr_array_unref);
    g_clear_pointer(&guests->failed, g_ptr_array_unref);
}

char *guest_user(const Guest *guest)
{
    const struct passwd *user = getpwuid(guest->uid);

    return user ? g_strdup(user->pw_name) : g_strdup_printf("%u", guest->uid);
}

char *guest_label(const Guest *guest)
{
    g_autofree char *user = NULL;

    if (!guest->connected) {
        return g_strconcat("socket @", guest->socket_name, NULL);
    }
    user = guest_user(guest);
    return g_strdup_printf("user %s, pid %d%s%s", user, guest->pid,
                           guest->name ? ", guest " : "", guest->name ?: "");
}

bool guest_goes_by(const char *word, pid_t pid, const char *name,
                   const char *uuid)
{
    g_autofree char *number = g_strdup_printf("pid:%d", pid);

    /* So that no name can pass for a pid. */
    if (g_str_has_prefix(word, "pid:")) {
        return g_str_equal(word, number);
    }
    return !g_strcmp0(word, name) || (uuid && !g_ascii_strcasecmp(word, uuid));
}

/* A silent guest could be any guest, so it is always worth a word. */
static void report_unreached(const Guests *guests, bool with_foreign)
{
    for (unsigned i = 0; i < guests->failed->len; i++) {
        const Guest *guest = guests->failed->pdata[i];
        g_autofree char *label = guest_label(guest);

        cli_error("%s: %s", label, guest->error);
    }
    if (with_foreign && guests->foreign) {
        cli_error("left out %u of other users' guests; run as root to reach "
                  "them", guests->foreign);
    }
}

GPtrArray *guests_select(const Guests *guests, char **wanted, bool *complete)
{
    GPtrArray *chosen = g_ptr_array_new();

    if (!*wanted) {
        g_ptr_array_extend(chosen, guests->answered, NULL, NULL);
        report_unreached(guests, true);
        *complete = !guests->failed->len;
        return chosen;
    }

    *complete = true;
    for (; *wanted; wanted++) {
        bool found = false;

        /* Every match: one guest must not hide another of the same name. */
        for (unsigned i = 0; i < guests->answered->len; i++) {
            Guest *guest = guests->answered->pdata[i];

            if (guest_goes_by(*wanted, guest->pid, guest->name, guest->uuid)) {
                found = true;
                if (!g_ptr_array_find(chosen, guest, NULL)) {
                    g_ptr_array_add(chosen, guest);
                }
            }
        }
        if (!found) {
            cli_error("no guest \"%s\" with a virtio-perf device; see "
                      "\"virtio-perf list\"", *wanted);
            *complete = false;
        }
    }
    report_unreached(guests, !*complete);
    return chosen;
}
