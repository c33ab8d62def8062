/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "agent/agent.h"
#include "format.h"

#define MAX_FIELDS 128
#define MAX_NAME_LENGTH 128
#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-"

static bool is_name(const char *text)
{
    size_t length = strspn(text, NAME_CHARACTERS);

    return length && length <= MAX_NAME_LENGTH && !text[length];
}

static bool number_after(const char *text, const char *label, uint16_t *number)
{
    const char *digits = strstr(text, label);
    guint64 value;
    char *end;

    if (!digits) {
        return false;
    }
    digits += strlen(label);
    value = g_ascii_strtoull(digits, &end, 10);
    *number = value;
    return end != digits && value <= UINT16_MAX;
}

static TracePlace place_of(const char *declaration, unsigned size)
{
    if (g_str_has_prefix(declaration, "__data_loc") && size == 4) {
        return TRACE_PLACE_DYNAMIC;
    }
    if (g_str_has_prefix(declaration, "__rel_loc") && size == 4) {
        return TRACE_PLACE_RELATIVE;
    }
    return size ? TRACE_PLACE_FIXED : TRACE_PLACE_REST;
}

/* As in "char comm[16];\toffset:8;\tsize:16;\tsigned:0;". Cuts the line up. */
static bool parse_field(char *line, TraceField *field)
{
    char *layout = strchr(line, ';'), *name;
    uint16_t is_signed = 0, count = 1;
    unsigned element_size;
    bool is_array;

    if (!layout || !number_after(layout, "offset:", &field->offset) ||
        !number_after(layout, "size:", &field->size)) {
        return false;
    }
    number_after(layout, "signed:", &is_signed);
    *layout = '\0';
    is_array = strchr(line, '[') || !field->size;
    if (g_str_has_suffix(line, "]") && strchr(line, '[')) {
        char *bracket = strrchr(line, '[');

        number_after(bracket, "[", &count);
        *bracket = '\0';
    }
    name = line + strlen(line);
    while (name > line && strchr(NAME_CHARACTERS, name[-1])) {
        name--;
    }
    if (!is_name(name)) {
        return false;
    }
    field->name = g_strdup(name);
    *name = '\0';

    field->place = place_of(line, field->size);
    field->is_signed = is_signed;
    field->is_text = is_array && strstr(line, "char") &&
                     !strstr(line, "unsigned") && !strchr(line, '*');
    element_size = field->place == TRACE_PLACE_FIXED && count
                   ? field->size / count : 1;
    field->element_size = element_size == 2 || element_size == 4 ||
                          element_size == 8 ? element_size : 1;
    return true;
}

static void field_clear(void *field)
{
    g_free(((TraceField *)field)->name);
}

/* A field that makes no sense is left out. */
static void parse_line(TraceFormat *format, char *line)
{
    TraceField field = { 0 };
    uint16_t id;

    g_strstrip(line);
    if (!format->name && g_str_has_prefix(line, "name: ")) {
        format->name = g_strdup(line + strlen("name: "));
    } else if (!format->id && g_str_has_prefix(line, "ID: ") &&
               number_after(line, "ID: ", &id)) {
        format->id = id;
    } else if (g_str_has_prefix(line, "field:") &&
               format->fields->len < MAX_FIELDS &&
               parse_field(line + strlen("field:"), &field)) {
        if (g_str_has_prefix(field.name, "common_")) {
            field_clear(&field);
        } else {
            g_array_append_val(format->fields, field);
        }
    }
}

TraceFormat *trace_format_parse(const char *system, const char *text,
                                GError **error)
{
    TraceFormat *format = g_new0(TraceFormat, 1);
    g_autofree char *lines = g_strdup(text);

    format->system = g_strdup(system);
    format->text = g_strdup(text);
    format->fields = g_array_new(false, false, sizeof(TraceField));
    g_array_set_clear_func(format->fields, field_clear);
    for (char *rest = lines; rest;) {
        parse_line(format, strsep(&rest, "\n"));
    }
    if (!format->id || !format->name || !is_name(format->name) ||
        !is_name(system)) {
        vperf_fail_plain(error, "an event's format has no proper name or ID");
        g_clear_pointer(&format, trace_format_free);
    }
    return format;
}

void trace_format_free(void *opaque)
{
    TraceFormat *format = opaque;

    g_array_unref(format->fields);
    g_free(format->system);
    g_free(format->name);
    g_free(format->text);
    g_free(format);
}

const uint8_t *trace_field_data(const TraceField *field,
                                const TraceEvent *event, size_t *size)
{
    size_t offset = field->offset;

    *size = field->size;
    if (offset + *size > event->size) {
        return NULL;
    }
    if (field->place == TRACE_PLACE_REST) {
        *size = event->size - offset;
    } else if (field->place != TRACE_PLACE_FIXED) {
        size_t base = field->place == TRACE_PLACE_RELATIVE ? offset + 4 : 0;

        *size = trace_number(event->data + offset + 2, 2);
        offset = base + trace_number(event->data + offset, 2);
    }
    return offset + *size <= event->size ? event->data + offset : NULL;
}
