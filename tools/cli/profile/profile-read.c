/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Reads a pprof profile. Its fields may come in any order, so one pass keeps
 * them, with equal samples once, and the references are followed afterwards.
 */
#include <errno.h>
#include <unistd.h>
#include <zlib.h>

#include "../common/common.h"
#include "model.h"
#include "pprof.h"
#include "protobuf.h"

/* Also the limit on one field. */
#define BUFFER_SIZE (256 * 1024)

typedef struct RawSample {
    PbBytes bytes;
    uint64_t times;
} RawSample;

typedef struct Reader {
    Profile *profile;
    GPtrArray *strings;
    GHashTable *sample_set;     /* of RawSample */
    GPtrArray *samples;         /* the same, in the file's order */
    GByteArray *others;         /* every other field */
    GHashTable *functions;      /* ID to Frame */
    GHashTable *locations;      /* likewise */
    bool damaged;
} Reader;

static guint hash_sample(const void *key)
{
    const PbBytes *bytes = key;

    return profile_hash(bytes->at, bytes->end - bytes->at);
}

static gboolean samples_equal(const void *a, const void *b)
{
    const PbBytes *first = a, *second = b;

    return first->end - first->at == second->end - second->at &&
           !memcmp(first->at, second->at, first->end - first->at);
}

static const char *intern(Profile *profile, const void *bytes, size_t size)
{
    g_autofree char *raw = g_strndup(bytes, size);
    g_autofree char *text = cli_printable(raw);
    char *known = g_hash_table_lookup(profile->texts, text);

    if (!known) {
        known = g_steal_pointer(&text);
        g_hash_table_add(profile->texts, known);
    }
    return known;
}

static void keep_sample(Reader *reader, const PbBytes *bytes)
{
    RawSample *sample = g_hash_table_lookup(reader->sample_set, bytes);

    if (!sample) {
        size_t size = bytes->end - bytes->at;

        sample = g_malloc(sizeof(*sample) + size);
        sample->bytes.at = (uint8_t *)(sample + 1);
        sample->bytes.end = mempcpy(sample + 1, bytes->at, size);
        sample->times = 0;
        g_hash_table_add(reader->sample_set, sample);
        g_ptr_array_add(reader->samples, sample);
    }
    sample->times++;
}

static void keep_fields(Reader *reader, PbBytes *input)
{
    PbField field;

    for (const uint8_t *start = input->at; pb_get_field(input, &field);
         start = input->at) {
        if (field.id == PPROF_SAMPLE) {
            keep_sample(reader, &field.bytes);
        } else if (field.id == PPROF_STRING) {
            g_ptr_array_add(reader->strings,
                            (void *)intern(reader->profile, field.bytes.at,
                                           field.bytes.end - field.bytes.at));
        } else {
            g_byte_array_append(reader->others, start, input->at - start);
        }
    }
}

static bool keep_file(Reader *reader, gzFile file, GError **error)
{
    g_autofree uint8_t *buffer = g_malloc(BUFFER_SIZE);
    size_t left = 0;
    int size = 0, status;

    while (left < BUFFER_SIZE &&
           (size = gzread(file, buffer + left, BUFFER_SIZE - left)) > 0) {
        PbBytes input = { buffer, buffer + left + size };

        keep_fields(reader, &input);
        left = input.end - input.at;
        memmove(buffer, input.at, left);
    }
    gzerror(file, &status);
    if (status == Z_ERRNO) {
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_IO,
                            g_strerror(errno));
        return false;
    }
    reader->damaged = size != 0;
    reader->profile->cut_short = left || status == Z_BUF_ERROR;
    return true;
}

static bool next_field(Reader *reader, PbBytes *message, PbField *field)
{
    if (pb_get_field(message, field)) {
        return true;
    }
    reader->damaged |= message->at != message->end;
    return false;
}

/* As in any message, the last of its kind counts and one left out is zero. */
static PbField member(Reader *reader, PbBytes message, unsigned id)
{
    PbField field, found = { 0 };

    while (next_field(reader, &message, &field)) {
        if (field.id == id) {
            found = field;
        }
    }
    return found;
}

static const char *string_at(Reader *reader, uint64_t index)
{
    if (index >= reader->strings->len) {
        reader->damaged = true;
        return "";
    }
    return reader->strings->pdata[index];
}

static const char *text_member(Reader *reader, PbBytes message, unsigned id)
{
    return string_at(reader, member(reader, message, id).number);
}

static void *id_member(Reader *reader, PbBytes message, unsigned id)
{
    return GSIZE_TO_POINTER(member(reader, message, id).number);
}

static void take_function(Reader *reader, PbBytes message)
{
    Frame *frame = g_new(Frame, 1);

    frame->tagged = text_member(reader, message, PPROF_FUNCTION_NAME);
    frame->name = intern(reader->profile, frame->tagged,
                         profile_untag(frame->tagged, &frame->context));
    frame->object = text_member(reader, message, PPROF_FUNCTION_FILE);
    g_ptr_array_add(reader->profile->frames, frame);
    g_hash_table_insert(reader->functions,
                        id_member(reader, message, PPROF_FUNCTION_ID), frame);
}

static void take_location(Reader *reader, PbBytes message)
{
    PbBytes line = member(reader, message, PPROF_LOCATION_LINE).bytes;
    void *function = id_member(reader, line, PPROF_LINE_FUNCTION);

    g_hash_table_insert(reader->locations,
                        id_member(reader, message, PPROF_LOCATION_ID),
                        g_hash_table_lookup(reader->functions, function));
}

static void take_comments(Reader *reader, PbBytes numbers)
{
    uint64_t index;

    while (pb_get_varint(&numbers, &index)) {
        g_ptr_array_add(reader->profile->notes,
                        (void *)string_at(reader, index));
    }
}

static void take_others(Reader *reader)
{
    PbBytes all = { reader->others->data,
                    reader->others->data + reader->others->len };
    ProfileHead *head = &reader->profile->head;
    PbField field;

    for (PbBytes input = all; pb_get_field(&input, &field);) {
        switch (field.id) {
        case PPROF_FUNCTION:
            take_function(reader, field.bytes);
            break;
        case PPROF_PERIOD_TYPE:
            head->event = text_member(reader, field.bytes, PPROF_TYPE_NAME);
            head->unit = text_member(reader, field.bytes, PPROF_TYPE_UNIT);
            break;
        case PPROF_PERIOD:
            head->period = field.number;
            break;
        case PPROF_TIME:
            head->start = field.number;
            break;
        case PPROF_DURATION:
            reader->profile->duration = field.number;
            break;
        case PPROF_UNFINISHED:
            reader->profile->is_unfinished = field.number;
            break;
        case PPROF_COMMENT:
            take_comments(reader, field.bytes);
            break;
        }
    }
    for (PbBytes input = all; pb_get_field(&input, &field);) {
        if (field.id == PPROF_LOCATION) {
            take_location(reader, field.bytes);
        }
    }
}

static unsigned find_name(const char *const *names, unsigned count,
                          const char *name)
{
    unsigned index = 0;

    while (index < count && strcmp(names[index], name)) {
        index++;
    }
    return index;
}

static void take_label(Reader *reader, PbBytes message, Sample *sample)
{
    Label label = find_name(label_names, LABEL_COUNT,
                            text_member(reader, message, PPROF_LABEL_KEY));

    if (label < LABEL_COUNT) {
        sample->labels[label] = text_member(reader, message, PPROF_LABEL_TEXT);
    }
}

/* NULL if it is not one of ours. */
static Sample *decode_sample(Reader *reader, const RawSample *raw)
{
    const Frame *stack[PROFILE_MAX_DEPTH];
    uint64_t values[2] = { 0 }, number;
    unsigned value_count = 0;
    PbBytes message = raw->bytes;
    Sample head = { 0 }, *sample;
    PbField field;

    for (Label label = 0; label < LABEL_COUNT; label++) {
        head.labels[label] = string_at(reader, 0);
    }
    while (next_field(reader, &message, &field)) {
        if (field.id == PPROF_SAMPLE_LABEL) {
            take_label(reader, field.bytes, &head);
        }
        while (field.id == PPROF_SAMPLE_VALUE && value_count < 2 &&
               pb_get_varint(&field.bytes, &number)) {
            values[value_count++] = number;
        }
        while (field.id == PPROF_SAMPLE_LOCATION &&
               head.depth < PROFILE_MAX_DEPTH &&
               pb_get_varint(&field.bytes, &number)) {
            stack[head.depth] = g_hash_table_lookup(reader->locations,
                                                    GSIZE_TO_POINTER(number));
            reader->damaged |= !stack[head.depth++];
        }
    }
    head.context = find_name(context_names, SAMPLE_CONTEXTS,
                             head.labels[LABEL_CONTEXT]);
    if (head.context == SAMPLE_CONTEXTS || !head.depth || !values[0] ||
        !g_uint64_checked_mul(&head.count, values[0], raw->times) ||
        !g_uint64_checked_mul(&head.events, values[1], raw->times)) {
        return NULL;
    }
    sample = g_malloc(sizeof(head) + head.depth * sizeof(stack[0]));
    *sample = head;
    memcpy(sample->stack, stack, head.depth * sizeof(stack[0]));
    return sample;
}

static void take_samples(Reader *reader)
{
    uint64_t total = 0;

    for (unsigned i = 0; i < reader->samples->len && !reader->damaged; i++) {
        Sample *sample = decode_sample(reader, reader->samples->pdata[i]);

        g_clear_pointer(&reader->samples->pdata[i], g_free);
        if (sample) {
            g_ptr_array_add(reader->profile->samples, sample);
        }
        reader->damaged |= !sample ||
                           !g_uint64_checked_add(&total, total, sample->count);
    }
}

static void reader_clear(Reader *reader)
{
    g_ptr_array_unref(reader->strings);
    g_hash_table_unref(reader->sample_set);
    g_ptr_array_unref(reader->samples);
    g_byte_array_unref(reader->others);
    g_hash_table_unref(reader->functions);
    g_hash_table_unref(reader->locations);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reader, reader_clear)

static Profile *profile_new(void)
{
    Profile *profile = g_new0(Profile, 1);

    profile->notes = g_ptr_array_new();
    profile->samples = g_ptr_array_new_with_free_func(g_free);
    profile->frames = g_ptr_array_new_with_free_func(g_free);
    profile->texts = g_hash_table_new_full(profile_hash_text, g_str_equal,
                                           g_free, NULL);
    return profile;
}

Profile *profile_read(int fd, GError **error)
{
    g_autoptr(Profile) profile = profile_new();
    g_auto(Reader) reader = {
        .profile = profile,
        .strings = g_ptr_array_new(),
        .sample_set = g_hash_table_new(hash_sample, samples_equal),
        .samples = g_ptr_array_new_with_free_func(g_free),
        .others = g_byte_array_sized_new(BUFFER_SIZE),
        .functions = g_hash_table_new(NULL, NULL),
        .locations = g_hash_table_new(NULL, NULL),
    };
    gzFile file = gzdopen(fd, "r");
    bool kept;

    g_assert(file);
    kept = keep_file(&reader, file, error);
    gzclose(file);
    if (!kept) {
        return NULL;
    }
    take_others(&reader);
    take_samples(&reader);
    if (reader.damaged || !profile->head.event) {
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                            "it is damaged, or not a recording; make one with "
                            "\"virtio-perf record\"");
        return NULL;
    }
    return g_steal_pointer(&profile);
}

void profile_free(Profile *profile)
{
    g_ptr_array_unref(profile->notes);
    g_ptr_array_unref(profile->samples);
    g_ptr_array_unref(profile->frames);
    g_hash_table_unref(profile->texts);
    g_free(profile);
}
