/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A report as one line of JSON. */
#include <json-glib/json-glib.h>

#include "../common/common.h"
#include "output.h"

/* Raised when a member changes its meaning or goes, not when one is added. */
#define FORMAT_VERSION 1

static void set_text(JsonObject *object, const char *name, const char *bytes)
{
    g_autofree char *text = bytes ? g_utf8_make_valid(bytes, -1) : NULL;

    json_object_set_string_member(object, name, text);
}

static void set_seconds(JsonObject *object, const char *name, uint64_t time)
{
    json_object_set_double_member(object, name, time / NS_PER_SECOND);
}

static JsonObject *add_object(JsonObject *parent, const char *name)
{
    JsonObject *object = json_object_new();

    json_object_set_object_member(parent, name, object);
    return object;
}

static JsonArray *add_array(JsonObject *parent, const char *name)
{
    JsonArray *array = json_array_new();

    json_object_set_array_member(parent, name, array);
    return array;
}

static JsonObject *add_element(JsonArray *array)
{
    JsonObject *object = json_object_new();

    json_array_add_object_element(array, object);
    return object;
}

/* Returns whether the caller is to set a number. */
static bool is_known(JsonObject *object, const char *name, Value value,
                     JsonObject *missing)
{
    if (value.state != STATE_KNOWN) {
        json_object_set_null_member(object, name);
        set_text(missing, name, state_name(value.state));
    }
    return value.state == STATE_KNOWN;
}

static void set_figures(JsonObject *object, const Report *report,
                        const GPtrArray *columns, const Row *row)
{
    JsonObject *missing = json_object_new();
    JsonObject *counts;

    set_seconds(object, "seconds", row->duration);
    for (unsigned i = 0; i < columns->len; i++) {
        const Column *column = columns->pdata[i];
        Value value = column_value(column, report, row);

        if (is_known(object, column->key, value, missing)) {
            json_object_set_double_member(object, column->key, value.number);
        }
    }
    counts = add_object(object, "counts");
    for (unsigned i = 0; i < report->events->count; i++) {
        const char *name = report->events->list[i].name;
        Value value = event_estimate(report, row, i);

        if (is_known(counts, name, value, missing)) {
            json_object_set_int_member(counts, name,
                                       MIN(value.number + 0.5, 0x1p62));
        }
    }
    json_object_set_object_member(object, "missing", missing);
}

static void set_guest(JsonObject *object, const Identity *guest)
{
    set_text(object, "name", guest->name);
    json_object_set_int_member(object, "pid", guest->pid);
}

static void set_cause(JsonObject *object, const Cause *cause)
{
    set_text(object, "kind", cause_kind_name(cause->kind));
    if (cause->kind == CAUSE_GUEST) {
        set_guest(object, cause->guest->guest);
    } else if (cause->kind == CAUSE_HOST) {
        set_text(object, "name", cause->process);
    }
    set_seconds(object, "seconds", cause->time);
}

static int longest_first(const void *a, const void *b)
{
    const Cause *first = a, *second = b;

    return (first->time < second->time) - (first->time > second->time);
}

static void set_row(JsonObject *object, const Report *report,
                    const GPtrArray *columns, const Row *row)
{
    JsonArray *causes, *programs;

    set_guest(object, row->guest);
    set_text(object, "uuid", row->guest->uuid);
    json_object_set_int_member(object, "uid", row->guest->uid);
    json_object_set_int_member(object, "vcpus", row->guest->vcpus);
    json_object_set_boolean_member(object, "kvm", row->guest->kvm);
    json_object_set_boolean_member(object, "ended", row->ended);
    set_figures(object, report, columns, row);

    causes = add_array(object, "waited_for");
    g_array_sort(row->causes, longest_first);
    for (unsigned i = 0; i < row->causes->len; i++) {
        set_cause(add_element(causes), &g_array_index(row->causes, Cause, i));
    }
    programs = row->programs ? add_array(object, "programs") : NULL;
    for (unsigned i = 0; programs && i < row->programs->len; i++) {
        const Row *program = row->programs->pdata[i];
        JsonObject *element = add_element(programs);

        set_text(element, "name", program->program);
        set_figures(element, report, columns, program);
    }
    if (row->no_programs) {
        set_text(object, "no_programs", row->no_programs);
    }
}

static void set_hog(JsonObject *root, const Report *report)
{
    JsonObject *object;
    Hog hog;

    if (!report_find_hog(report, &hog)) {
        json_object_set_null_member(root, "hog");
        return;
    }
    object = add_object(root, "hog");
    set_cause(object, hog.cause);
    set_guest(add_object(object, "victim"), hog.victim->guest);
    json_object_set_boolean_member(object, "rival", hog.rival);
}

void output_json(GString *out, const Report *report, const GPtrArray *columns)
{
    g_autoptr(JsonObject) root = json_object_new();
    g_autoptr(JsonNode) node = json_node_init_object(json_node_alloc(), root);
    g_autofree char *json = NULL;
    g_autofree char *ascii = NULL;
    JsonObject *sources;
    JsonArray *guests;

    json_object_set_int_member(root, "version", FORMAT_VERSION);
    set_seconds(root, "time", report->time);
    set_seconds(root, "seconds", report->duration);
    guests = add_array(root, "guests");
    for (unsigned i = 0; i < report->rows->len; i++) {
        set_row(add_element(guests), report, columns, report->rows->pdata[i]);
    }
    set_hog(root, report);
    sources = add_object(root, "columns");
    for (unsigned i = 0; i < columns->len; i++) {
        const Column *column = columns->pdata[i];
        JsonObject *object = add_object(sources, column->key);

        set_text(object, "source", column->source);
        set_text(object, "not_supported", column->refusal);
    }
    json = json_to_string(node, FALSE);
    ascii = cli_json_as_ascii(json);
    g_string_append_printf(out, "%s\n", ascii);
}
