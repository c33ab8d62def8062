/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>

#include "../guests/guests.h"
#include "decode.h"
#include "output.h"

#define MIB (1024 * 1024)
/* Each is several times what a distribution's kernel has. */
#define MAX_FORMATS_SIZE (8 * MIB)
#define MAX_SYMBOLS_SIZE (32 * MIB)
#define MAX_STRINGS_SIZE MIB
#define MAX_TASKS 32768
#define MAX_TASK_NAME 16

#define MIN_PAGE_SIZE 4096
#define MAX_PAGE_SIZE 65536
#define MAX_NAME_LENGTH 64

TraceSource *trace_source_new(const char *name, bool is_host,
                              uint64_t max_size)
{
    TraceSource *source = g_new0(TraceSource, 1);

    source->name = g_strcanon(g_strndup(name, MAX_NAME_LENGTH),
                              G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.",
                              '_');
    source->is_host = is_host;
    source->max_size = max_size;
    source->vcpu_threads = g_array_new(false, true, sizeof(pid_t));
    source->formats = g_hash_table_new_full(NULL, NULL, NULL,
                                            trace_format_free);
    source->symbols = g_string_new(NULL);
    source->strings = g_string_new(NULL);
    source->value = g_string_new(NULL);
    source->tasks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return source;
}

void trace_source_free(TraceSource *source)
{
    g_free(source->name);
    g_array_unref(source->vcpu_threads);
    g_hash_table_unref(source->formats);
    g_string_free(source->symbols, true);
    g_string_free(source->strings, true);
    g_string_free(source->value, true);
    g_hash_table_unref(source->tasks);
    g_clear_pointer(&source->names, trace_names_free);
    timeline_clear(&source->timeline);
    g_free(source);
}

/* Other tools will print this text. */
static void append_plain(GString *text, const uint8_t *data, size_t size)
{
    size_t start = text->len;

    g_string_append_len(text, (const char *)data, (gssize)size);
    for (char *c = text->str + start; c < text->str + text->len; c++) {
        if (!g_ascii_isprint(*c) && *c != '\n' && *c != '\t') {
            *c = '?';
        }
    }
}

static bool check_limit(size_t size, size_t limit, const char *what,
                        GError **error)
{
    return size <= limit ||
           vperf_fail_plain(error, "its %s are over %zu MiB", what,
                            limit / MIB);
}

static bool take_text(GString *text, const VPerfFrame *frame, size_t limit,
                      const char *what, GError **error)
{
    if (!check_limit(text->len + frame->size, limit, what, error)) {
        return false;
    }
    append_plain(text, frame->data, frame->size);
    return true;
}

static bool take_machine(TraceSource *source, const VPerfFrame *frame,
                         GError **error)
{
    TraceMachine machine;

    if (!vperf_frame_get(frame, &machine, sizeof(machine), error)) {
        return false;
    }
    if (machine.page_size < MIN_PAGE_SIZE ||
        machine.page_size > MAX_PAGE_SIZE ||
        machine.page_size & (machine.page_size - 1) ||
        !machine.cpus || machine.cpus > TRACE_MAX_CPUS) {
        return vperf_fail_plain(error, "it claims %u CPUs, and pages of %u "
                                "bytes", machine.cpus, machine.page_size);
    }
    source->machine = machine;
    return true;
}

static bool take_format(TraceSource *source, const VPerfFrame *frame,
                        GError **error)
{
    g_autofree char *system = g_strndup((const char *)frame->data, frame->size);
    size_t start = MIN(strlen(system) + 1, frame->size);
    g_autoptr(GString) text = g_string_new(NULL);
    TraceFormat *format;

    source->formats_size += frame->size;
    if (!check_limit(source->formats_size, MAX_FORMATS_SIZE, "event formats",
                     error)) {
        return false;
    }
    append_plain(text, frame->data + start, frame->size - start);
    format = trace_format_parse(system, text->str, error);
    if (format) {
        g_hash_table_insert(source->formats, GUINT_TO_POINTER(format->id),
                            format);
    }
    return format;
}

/* The kernel remembers only the latest names, so earlier ones are kept. */
static void take_tasks(TraceSource *source, const VPerfFrame *frame)
{
    g_autofree char *lines = g_strndup((const char *)frame->data, frame->size);

    for (char *rest = lines; rest;) {
        char *name;
        guint64 pid = g_ascii_strtoull(strsep(&rest, "\n"), &name, 10);
        void *key = GUINT_TO_POINTER(pid);

        if (pid && pid <= G_MAXINT && name[0] == ' ' && name[1] &&
            (g_hash_table_size(source->tasks) < MAX_TASKS ||
             g_hash_table_contains(source->tasks, key))) {
            g_hash_table_insert(source->tasks, key,
                                agent_text(name + 1,
                                           strnlen(name + 1, MAX_TASK_NAME)));
        }
    }
}

/* Adds to the counts. False if a page is malformed. */
static bool count_events(const TraceSource *source, const uint8_t *data,
                         size_t size, uint64_t *events, uint64_t *lost)
{
    for (size_t at = 0; at < size; at += source->machine.page_size) {
        TraceEvent event;
        TracePage page;

        trace_page_open(&page, data + at, source->machine.page_size);
        while (trace_page_next(&page, &event)) {
            ++*events;
        }
        if (page.is_malformed) {
            return false;
        }
        *lost += page.lost;
    }
    return true;
}

static bool take_pages(TraceSource *source, const VPerfFrame *frame,
                       GError **error)
{
    size_t page_size = source->machine.page_size;
    uint64_t room = (source->max_size - source->size) / page_size * page_size;
    uint64_t events = 0, lost = 0, discarded = 0, counted_twice = 0;
    size_t kept = 0;

    if (frame->channel >= source->machine.cpus || frame->size % page_size ||
        !count_events(source, frame->data, frame->size, &events, &lost)) {
        return vperf_fail_plain(error, "it has sent a malformed page");
    }
    source->is_full |= frame->size > room;
    if (!source->output->error && frame->size && room) {
        kept = source->output->write(source->output, source, frame->channel,
                                     frame->data, MIN(frame->size, room));
    }
    count_events(source, frame->data + kept, frame->size - kept, &discarded,
                 &counted_twice);
    source->size += kept;
    source->delivered += events - discarded;
    source->discarded += discarded;
    source->lost_by_pages += lost;
    return true;
}

static bool take_progress(TraceSource *source, const VPerfFrame *frame,
                          GError **error)
{
    TraceProgress progress;

    if (!vperf_frame_get(frame, &progress, sizeof(progress), error)) {
        return false;
    }
    source->progress_ns = timeline_convert(&source->timeline, progress.time_ns);
    source->lost_by_report = MAX(source->lost_by_report, progress.lost);
    return true;
}

static bool start(TraceSource *source, GError **error)
{
    if (!source->machine.cpus || !(source->is_host || source->timeline.count)) {
        return vperf_fail_plain(error, "it has not described its CPUs and its "
                                "clock");
    }
    source->has_started = true;
    if (!source->output->error) {
        source->output->begin(source->output, source);
    }
    return true;
}

bool trace_source_take(void *opaque, const VPerfFrame *frame, GError **error)
{
    TraceSource *source = opaque;
    VPerfClockFrame sample;

    if (frame->type == VPERF_FRAME_CLOCK) {
        return vperf_frame_get(frame, &sample, sizeof(sample), error) &&
               timeline_add(&source->timeline, &sample, error);
    }
    if (source->has_started != (frame->type > TRACE_FRAME_STARTED)) {
        return vperf_fail_plain(error, "a frame of type %u is out of place",
                                frame->type);
    }
    switch (frame->type) {
    case TRACE_FRAME_MACHINE:
        return take_machine(source, frame, error);
    case TRACE_FRAME_FORMAT:
        return take_format(source, frame, error);
    case TRACE_FRAME_SYMBOLS:
        return take_text(source->symbols, frame, MAX_SYMBOLS_SIZE, "symbols",
                         error);
    case TRACE_FRAME_STRINGS:
        return take_text(source->strings, frame, MAX_STRINGS_SIZE, "strings",
                         error);
    case TRACE_FRAME_STARTED:
        return start(source, error);
    case TRACE_FRAME_PAGES:
        return take_pages(source, frame, error);
    case TRACE_FRAME_TASKS:
        take_tasks(source, frame);
        return true;
    case TRACE_FRAME_PROGRESS:
        return take_progress(source, frame, error);
    default:
        return vperf_fail_plain(error, "a frame has the unknown type %u",
                                frame->type);
    }
}

char *trace_source_summary(const TraceSource *source)
{
    /* A report is exact, but pages may have come since the last one. */
    uint64_t lost = MAX(source->lost_by_report, source->lost_by_pages) +
                    source->discarded;
    uint64_t error_ns = timeline_error_ns(&source->timeline,
                                          source->output->converts_times);
    GString *text = g_string_new(NULL);

    g_string_printf(text, "%" PRIu64 " events, %" PRIu64 " lost",
                    source->delivered, lost);
    if (source->timeline.count) {
        g_string_append_printf(text, ", clock within %" PRIu64 ".%03" PRIu64
                               " us of the host's", error_ns / 1000,
                               error_ns % 1000);
    }
    return g_string_free(text, false);
}
