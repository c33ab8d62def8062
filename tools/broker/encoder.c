/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <event-parse.h>
#include <string.h>

#include "encoder.h"
#include "event/event.h"

/* In common_flags: a hard interrupt, a soft one, or an NMI. */
#define IN_INTERRUPT (0x08 | 0x10 | 0x40)
/* A guest that makes up reasons gets the later ones as numbers. */
#define MAX_REASON_TEXTS 512

/* Finds the reason in kvm_exit's own text: x86's, an arm64 trap's, the rest. */
static const char reason_pattern[] =
    "(?|reason (.+) rip |^TRAP: .*\\((.+)\\)|^(\\w+): )";

typedef struct tep_format_field Field;

struct Encoder {
    struct tep_handle *tep;
    struct tep_event *event;
    Field *flags;
    Field *subject;         /* the task that it is about, if it names one */
    Field *fields[VIRTIO_PERF_TRACE_VALUES];
    unsigned count;
    GString *description;
    GString *omissions;

    /* For kvm_exit: */
    Field *exit_kind;       /* the table that its reason is from */
    GHashTable *reasons;
};

/* libtraceevent's parser keeps its state in global variables. */
G_LOCK_DEFINE_STATIC(traceevent);

void encoder_free(Encoder *encoder)
{
    G_LOCK(traceevent);
    tep_free(encoder->tep);
    G_UNLOCK(traceevent);
    g_clear_pointer(&encoder->reasons, g_hash_table_unref);
    g_string_free(encoder->description, true);
    g_string_free(encoder->omissions, true);
    g_free(encoder);
}

static bool parse_format(Encoder *encoder, const char *name, const char *format,
                         GError **error)
{
    G_LOCK(traceevent);
    encoder->tep = tep_alloc();
    if (encoder->tep) {
        tep_set_long_size(encoder->tep, sizeof(long));
        tep_parse_format(encoder->tep, &encoder->event, format, strlen(format),
                         "host");
    }
    G_UNLOCK(traceevent);

    if (encoder->event) {
        encoder->flags = tep_find_common_field(encoder->event, "common_flags");
        encoder->subject = tep_find_field(encoder->event, "pid");
    }
    if (!encoder->flags) {
        vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                   "the host's broker cannot parse the format of %s", name);
    }
    return encoder->flags;
}

/* Policies are in lower case. */
static Field *find_field(const Encoder *encoder, const char *name)
{
    Field *synonym = NULL;

    for (Field *it = encoder->event->format.fields; it; it = it->next) {
        if (!g_ascii_strcasecmp(it->name, name)) {
            return it;
        }
        if (vperf_trace_names_match(it->name, name)) {
            synonym = it;
        }
    }
    return synonym;
}

static bool is_in_reach(const Field *field)
{
    return field->size && field->offset + field->size <= ENCODER_RAW_SIZE;
}

static bool add_field(Encoder *encoder, const char *tracepoint,
                      const char *name, GError **error)
{
    Field *field = find_field(encoder, name);
    const char *hazard;

    if (!field) {
        return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                          "the host's %.60s has no field \"%.40s\"; the "
                          "operator must run \"virtio-perf policy check\"",
                          tracepoint, name);
    }
    hazard = vperf_field_hazard(tracepoint, field->name, field->type,
                                field->size);
    if (hazard || !is_in_reach(field)) {
        g_string_append_printf(encoder->omissions, "%s\"%s\" %s",
                               encoder->omissions->len ? ", " : "", name,
                               hazard ?: "lies too far into the record");
        return true;
    }
    if (encoder->count == G_N_ELEMENTS(encoder->fields)) {
        return vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                          "the policy lists more than %u fields of %.60s; the "
                          "operator must remove some", encoder->count,
                          tracepoint);
    }
    encoder->fields[encoder->count++] = field;
    g_string_append_printf(encoder->description, " %s", name);
    return true;
}

static bool fill(Encoder *encoder, char **words, const char *format,
                 GError **error)
{
    if (!parse_format(encoder, words[0], format, error)) {
        return false;
    }
    for (char **name = words + 1; *name; name++) {
        if (!add_field(encoder, words[0], *name, error)) {
            return false;
        }
    }
    if (vperf_tracepoint_source(words[0]) == VIRTIO_PERF_TRACE_EXIT &&
        encoder->count &&
        vperf_trace_names_match(encoder->fields[0]->name, "exit_reason")) {
        encoder->exit_kind = find_field(encoder, "isa") ?:
                             find_field(encoder, "ret");
        encoder->reasons = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    }
    return true;
}

Encoder *encoder_new(char **words, const char *format, GError **error)
{
    Encoder *encoder = g_new0(Encoder, 1);

    encoder->description = g_string_new(words[0]);
    encoder->omissions = g_string_new(NULL);
    if (!fill(encoder, words, format, error)) {
        g_clear_pointer(&encoder, encoder_free);
    }
    return encoder;
}

unsigned encoder_id(const Encoder *encoder)
{
    return encoder->event->id;
}

const char *encoder_description(const Encoder *encoder)
{
    return encoder->description->str;
}

const char *encoder_omissions(const Encoder *encoder)
{
    return encoder->omissions->str;
}

static uint64_t read_field(const Field *field, const uint8_t *raw)
{
    unsigned unused_bits = 64 - 8 * field->size;
    uint64_t value = 0;

    memcpy(&value, raw + field->offset, field->size);
    if (field->flags & TEP_FIELD_IS_SIGNED) {
        return (int64_t)(value << unused_bits) >> unused_bits;
    }
    return value;
}

static void copy_field(uint8_t *to, const uint8_t *from, const Field *field)
{
    memcpy(to + field->offset, from + field->offset, field->size);
}

/* Prints a record that has only the reason, so the text can tell no more. */
static char *name_reason(Encoder *encoder, const uint8_t *raw)
{
    uint8_t data[ENCODER_RAW_SIZE] = { 0 };
    struct tep_record record = { .data = data, .size = sizeof(data) };
    g_auto(GStrv) parts = NULL;
    struct trace_seq text;

    memcpy(data, raw, sizeof(uint16_t));
    copy_field(data, raw, encoder->fields[0]);
    copy_field(data, raw, encoder->exit_kind);

    trace_seq_init(&text);
    G_LOCK(traceevent);
    tep_print_event(encoder->tep, &text, &record, "%s", TEP_PRINT_INFO);
    G_UNLOCK(traceevent);
    trace_seq_terminate(&text);
    parts = g_regex_split_simple(reason_pattern, text.buffer, 0, 0);
    trace_seq_destroy(&text);
    return g_strdup(parts[0] && parts[1] ? g_strstrip(parts[1]) : "");
}

static void add_reason(Encoder *encoder, const uint8_t *raw,
                       struct virtio_perf_trace *record)
{
    void *key = GSIZE_TO_POINTER(read_field(encoder->exit_kind, raw) << 32 |
                                 (uint32_t)record->exit.code);
    char *text = g_hash_table_lookup(encoder->reasons, key);

    if (!text && g_hash_table_size(encoder->reasons) < MAX_REASON_TEXTS) {
        text = name_reason(encoder, raw);
        g_hash_table_insert(encoder->reasons, key, text);
    }
    memset(record->exit.reason, 0, sizeof(record->exit.reason));
    g_strlcpy(record->exit.reason, text ?: "", sizeof(record->exit.reason));
    record->size = offsetof(struct virtio_perf_trace, exit.reason) +
                   (strlen(record->exit.reason) + 7) / 8 * 8;
}

bool encoder_encode(Encoder *encoder, pid_t thread,
                    const uint8_t raw[ENCODER_RAW_SIZE],
                    struct virtio_perf_trace *record)
{
    const Field *subject = encoder->subject;

    /* An interrupt only borrows the thread, and works for anybody. */
    if (read_field(encoder->flags, raw) & IN_INTERRUPT) {
        return false;
    }
    if (subject && (subject->size > sizeof(uint64_t) || !is_in_reach(subject) ||
                    read_field(subject, raw) != thread)) {
        return false;
    }
    for (unsigned i = 0; i < encoder->count; i++) {
        record->values[i] = read_field(encoder->fields[i], raw);
    }
    record->size = offsetof(struct virtio_perf_trace, values) +
                   encoder->count * sizeof(record->values[0]);
    if (encoder->exit_kind) {
        add_reason(encoder, raw, record);
    }
    return true;
}
