/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf list */
#include <stdio.h>
#include <stdlib.h>

#include "../common/common.h"
#include "../guests/guests.h"
#include "manage.h"

/* Longer cells push the rest of their own row aside, not everyone's. */
#define MAX_COLUMN_WIDTH 40

/* What the kernel vouches for comes first, where no name can displace it. */
static const char *const headings[] = {
    "USER", "PID", "NAME", "DRIVER", "FILLER", "DENIED", "LOST", "POLICY",
    "EVENTS",
};

#define COLUMNS G_N_ELEMENTS(headings)

static char *event_cell(JsonObject *event)
{
    bool user = member_flag(event, "user");
    bool kernel = member_flag(event, "kernel");
    const char *scope = member_flag(event, "hypervisor") ? ":h" :
                        user == kernel ? "" : user ? ":u" : ":k";
    const char *state = member_flag(event, "stopped") ? "(stopped)" :
                        member_flag(event, "sampling") ? "(sampling)" : "";

    return g_strconcat(member_text(event, "name") ?: "?", scope, state, NULL);
}

static char *events_cell(JsonObject *device)
{
    g_autoptr(GPtrArray) events = member_objects(device, "events");
    g_auto(GStrv) names = g_new0(char *, events->len + 1);

    for (unsigned i = 0; i < events->len; i++) {
        names[i] = event_cell(events->pdata[i]);
    }
    return events->len ? g_strjoinv(",", names) : g_strdup("-");
}

/* The kernel's filler starts with the first event, so none is chosen before. */
static char *filler_cell(JsonObject *device)
{
    g_autoptr(GPtrArray) events = member_objects(device, "events");

    return g_strdup(events->len ? member_text(device, "filler") ?: "?" : "-");
}

static char *total_cell(JsonObject *device, const char *name)
{
    JsonObject *totals = member_object(device, "totals");

    return g_strdup_printf("%" G_GUINT64_FORMAT, member_number(totals, name));
}

static void add_row(GPtrArray *table, const Guest *guest)
{
    JsonObject *device = guest->device;
    char *cells[COLUMNS] = {
        guest_user(guest),
        g_strdup_printf("%d", guest->pid),
        g_strdup(guest->name ?: guest->uuid ?: "-"),
        g_strdup(member_text(device, "driver") ?: "?"),
        filler_cell(device),
        total_cell(device, "denials"),
        total_cell(device, "lost-samples"),
        g_strdup(member_text(device, "policy") ?: "built-in"),
        events_cell(device),
    };

    for (unsigned i = 0; i < COLUMNS; i++) {
        g_ptr_array_add(table, cli_printable(cells[i]));
        g_free(cells[i]);
    }
}

static void print_table(GPtrArray *guests)
{
    g_autoptr(GPtrArray) table = g_ptr_array_new_with_free_func(g_free);
    int widths[COLUMNS] = { 0 };

    for (unsigned i = 0; i < COLUMNS; i++) {
        g_ptr_array_add(table, g_strdup(headings[i]));
    }
    for (unsigned i = 0; i < guests->len; i++) {
        add_row(table, guests->pdata[i]);
    }
    for (unsigned i = 0; i < table->len; i++) {
        int width = MIN(g_utf8_strlen(table->pdata[i], -1), MAX_COLUMN_WIDTH);

        widths[i % COLUMNS] = MAX(widths[i % COLUMNS], width);
    }
    for (unsigned i = 0; i < table->len; i++) {
        const char *cell = table->pdata[i];
        int padding = MAX(widths[i % COLUMNS] - g_utf8_strlen(cell, -1), 0);

        if (i % COLUMNS == COLUMNS - 1) {
            puts(cell);
        } else {
            printf("%s%*s  ", cell, padding, "");
        }
    }
}

static JsonObject *guest_object(const Guest *guest)
{
    JsonObject *object = json_object_new();
    g_autofree char *user = guest_user(guest);

    json_object_set_string_member(object, "user", user);
    json_object_set_int_member(object, "uid", guest->uid);
    json_object_set_int_member(object, "pid", guest->pid);
    json_object_set_string_member(object, "name", guest->name);
    json_object_set_string_member(object, "uuid", guest->uuid);
    json_object_set_object_member(object, "device",
                                  json_object_ref(guest->device));
    return object;
}

static void print_json(GPtrArray *guests)
{
    g_autoptr(JsonNode) root = json_node_new(JSON_NODE_ARRAY);
    JsonArray *array = json_array_new();
    g_autofree char *json = NULL;
    g_autofree char *ascii = NULL;

    for (unsigned i = 0; i < guests->len; i++) {
        json_array_add_object_element(array, guest_object(guests->pdata[i]));
    }
    json_node_take_array(root, array);
    json = json_to_string(root, TRUE);
    ascii = cli_json_as_ascii(json);
    puts(ascii);
}

int cli_list(int argc, char **argv)
{
    gboolean json = FALSE;
    const GOptionEntry options[] = {
        { "json", 0, 0, G_OPTION_ARG_NONE, &json,
          "Print all that is known, as JSON" },
        { NULL }
    };
    g_auto(Guests) guests = {};
    g_autoptr(GPtrArray) chosen = NULL;
    bool complete;

    cli_parse(&argc, &argv, options, 0, G_MAXINT);
    guests_find(&guests);
    chosen = guests_select(&guests, argv + 1, &complete);
    if (json) {
        print_json(chosen);
    } else if (chosen->len || complete) {
        print_table(chosen);
    }
    return complete ? EXIT_SUCCESS : EXIT_FAILURE;
}
