/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Writes a pprof profile as it grows. */
#include "../common/common.h"
#include "model.h"
#include "pprof.h"
#include "protobuf.h"

#define THE_MAPPING 1

struct ProfileWriter {
    GByteArray *output;
    GHashTable *texts;      /* printable text to index */
    GHashTable *frames;     /* two indices to ID */
    uint32_t label_keys[LABEL_COUNT];
};

static void add_bytes(ProfileWriter *writer, unsigned field, const void *start,
                      const void *end)
{
    size_t size = (const char *)end - (const char *)start;
    uint8_t head[PB_MAX_FIELD];

    g_byte_array_append(writer->output, head,
                        pb_put_size(head, field, size) - head);
    g_byte_array_append(writer->output, start, size);
}

static void add_number(ProfileWriter *writer, unsigned field, uint64_t value)
{
    uint8_t bytes[PB_MAX_FIELD];

    g_byte_array_append(writer->output, bytes,
                        pb_put_number(bytes, field, value) - bytes);
}

/* Escapes are made here, since pprof prints whatever it reads. */
uint32_t profile_text(ProfileWriter *writer, const char *text)
{
    void *index;

    if (!g_hash_table_lookup_extended(writer->texts, text, NULL, &index)) {
        char *printable = cli_printable(text);

        if (g_hash_table_lookup_extended(writer->texts, printable, NULL,
                                         &index)) {
            g_free(printable);
        } else {
            index = GUINT_TO_POINTER(g_hash_table_size(writer->texts));
            add_bytes(writer, PPROF_STRING, printable, strchr(printable, 0));
            g_hash_table_insert(writer->texts, printable, index);
        }
    }
    return GPOINTER_TO_UINT(index);
}

uint32_t profile_number(ProfileWriter *writer, int number)
{
    g_autofree char *text = g_strdup_printf("%d", number);

    return profile_text(writer, text);
}

/* A frame is a function and a location, with the same ID. */
static void add_frame(ProfileWriter *writer, uint32_t id, uint32_t name,
                      uint32_t object)
{
    uint8_t message[4 * PB_MAX_FIELD], line[PB_MAX_FIELD], *at;

    at = pb_put_number(message, PPROF_FUNCTION_ID, id);
    at = pb_put_number(at, PPROF_FUNCTION_NAME, name);
    at = pb_put_number(at, PPROF_FUNCTION_FILE, object);
    add_bytes(writer, PPROF_FUNCTION, message, at);

    at = pb_put_number(message, PPROF_LOCATION_ID, id);
    at = pb_put_number(at, PPROF_LOCATION_MAPPING, THE_MAPPING);
    at = pb_put_bytes(at, PPROF_LOCATION_LINE, line,
                      pb_put_number(line, PPROF_LINE_FUNCTION, id));
    add_bytes(writer, PPROF_LOCATION, message, at);
}

uint32_t profile_frame(ProfileWriter *writer, Context context, const char *name,
                       const char *object)
{
    g_autofree char *tagged = profile_tag(name, context);
    uint32_t name_index = profile_text(writer, tagged);
    uint32_t object_index = profile_text(writer, object);
    char *key = g_strdup_printf("%x %x", name_index, object_index);
    uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(writer->frames, key));

    if (!id) {
        id = g_hash_table_size(writer->frames) + 1;
        add_frame(writer, id, name_index, object_index);
    }
    g_hash_table_insert(writer->frames, key, GUINT_TO_POINTER(id));
    return id;
}

void profile_add(ProfileWriter *writer, const uint32_t labels[LABEL_COUNT],
                 const uint32_t *stack, unsigned depth, uint64_t count,
                 uint64_t events)
{
    uint8_t part[PROFILE_MAX_DEPTH * PB_MAX_VARINT], *end = part;
    uint8_t message[sizeof(part) + (4 + 3 * LABEL_COUNT) * PB_MAX_FIELD], *at;

    g_assert(depth && depth <= PROFILE_MAX_DEPTH);
    for (unsigned i = 0; i < depth; i++) {
        end = pb_put_varint(end, stack[i]);
    }
    at = pb_put_bytes(message, PPROF_SAMPLE_LOCATION, part, end);
    end = pb_put_varint(pb_put_varint(part, count), events);
    at = pb_put_bytes(at, PPROF_SAMPLE_VALUE, part, end);
    for (Label label = 0; label < LABEL_COUNT; label++) {
        if (labels[label]) {
            end = pb_put_number(part, PPROF_LABEL_KEY,
                                writer->label_keys[label]);
            end = pb_put_number(end, PPROF_LABEL_TEXT, labels[label]);
            at = pb_put_bytes(at, PPROF_SAMPLE_LABEL, part, end);
        }
    }
    add_bytes(writer, PPROF_SAMPLE, message, at);
}

void profile_note(ProfileWriter *writer, const char *text)
{
    add_number(writer, PPROF_COMMENT, profile_text(writer, text));
}

void profile_warn(ProfileWriter *writer, const char *format, ...)
{
    g_autofree char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    cli_error("%s", text);
    profile_note(writer, text);
}

/* The last one counts. */
void profile_set_duration(ProfileWriter *writer, uint64_t nanoseconds)
{
    add_number(writer, PPROF_DURATION, nanoseconds);
}

/* Likewise. */
void profile_set_unfinished(ProfileWriter *writer, bool is_unfinished)
{
    add_number(writer, PPROF_UNFINISHED, is_unfinished);
}

static void add_type(ProfileWriter *writer, unsigned field, const char *name,
                     const char *unit)
{
    uint8_t message[2 * PB_MAX_FIELD], *at;

    at = pb_put_number(message, PPROF_TYPE_NAME, profile_text(writer, name));
    at = pb_put_number(at, PPROF_TYPE_UNIT, profile_text(writer, unit));
    add_bytes(writer, field, message, at);
}

/* It tells pprof not to look for symbols. */
static void add_mapping(ProfileWriter *writer)
{
    uint8_t message[3 * PB_MAX_FIELD], *at;

    at = pb_put_number(message, PPROF_MAPPING_ID, THE_MAPPING);
    at = pb_put_number(at, PPROF_MAPPING_FILE,
                       profile_text(writer, "virtio-perf"));
    at = pb_put_number(at, PPROF_MAPPING_HAS_FUNCTIONS, true);
    add_bytes(writer, PPROF_MAPPING, message, at);
}

ProfileWriter *profile_writer_new(const ProfileHead *head, GByteArray *output)
{
    ProfileWriter *writer = g_new0(ProfileWriter, 1);

    writer->output = output;
    writer->texts = g_hash_table_new_full(profile_hash_text, g_str_equal,
                                          g_free, NULL);
    writer->frames = g_hash_table_new_full(profile_hash_text, g_str_equal,
                                           g_free, NULL);
    profile_text(writer, "");
    for (Label label = 0; label < LABEL_COUNT; label++) {
        writer->label_keys[label] = profile_text(writer, label_names[label]);
    }
    add_type(writer, PPROF_SAMPLE_TYPE, "samples", "count");
    add_type(writer, PPROF_SAMPLE_TYPE, head->event, head->unit);
    add_type(writer, PPROF_PERIOD_TYPE, head->event, head->unit);
    add_number(writer, PPROF_PERIOD, head->period);
    add_number(writer, PPROF_TIME, head->start);
    add_mapping(writer);
    return writer;
}

void profile_writer_free(ProfileWriter *writer)
{
    g_hash_table_unref(writer->texts);
    g_hash_table_unref(writer->frames);
    g_free(writer);
}
