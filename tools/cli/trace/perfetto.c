/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One file in the JSON trace event format, which Perfetto opens. A machine is
 * a process and a CPU is a thread, on which sched_switch makes a slice of each
 * task. The file is whole after every write.
 */
#include <unistd.h>

#include "decode.h"
#include "output.h"
#include "text.h"

#define CLOSING "\n]\n"

typedef struct Perfetto {
    TraceOutput output;
    const char *path;
    int fd;
    uint64_t size;      /* without the closing */
    GString *pending;
} Perfetto;

typedef struct Track {
    unsigned pid;
    unsigned tid;       /* 0 until it has a name */
    uint64_t switched_ns;   /* 0 if that is not known */
} Track;

static void append_string(GString *out, const char *printable)
{
    g_string_append_c(out, '"');
    while (*printable) {
        size_t plain = strcspn(printable, "\"\\");

        g_string_append_len(out, printable, (gssize)plain);
        printable += plain;
        if (*printable) {
            g_string_append_c(out, '\\');
            g_string_append_c(out, *printable++);
        }
    }
    g_string_append_c(out, '"');
}

static GString *append_key(GString *out, const char *name)
{
    g_string_append(out, ",\"");
    g_string_append(out, name);
    return g_string_append(out, "\":");
}

static void append_member(void *out, const char *name, const char *value,
                          bool is_number)
{
    append_key(out, name);
    if (is_number) {
        g_string_append(out, value);
    } else {
        append_string(out, value);
    }
}

static void append_time(GString *out, const char *name, uint64_t ns)
{
    text_add_decimal(append_key(out, name), ns / 1000);
    text_add_number(g_string_append_c(out, '.'), ns % 1000, 10, 3, '0');
}

/* The caller closes it. */
static GString *open_record(Perfetto *perfetto, const Track *track, char phase,
                            const char *name)
{
    GString *out = perfetto->pending;

    if (perfetto->size + out->len > 1) {
        g_string_append_c(out, ',');
    }
    g_string_append(out, "\n{\"ph\":\"");
    g_string_append_c(out, phase);
    g_string_append_c(out, '"');
    text_add_decimal(append_key(out, "pid"), track->pid);
    text_add_decimal(append_key(out, "tid"), track->tid);
    append_member(out, "name", name, false);
    return out;
}

static void add_metadata(Perfetto *perfetto, const Track *track,
                         const char *name, const char *key, const char *value)
{
    GString *out = open_record(perfetto, track, 'M', name);

    g_string_append_printf(out, ",\"args\":{\"%s\":", key);
    append_string(out, value);
    g_string_append(out, "}}");
}

static bool commit(Perfetto *perfetto)
{
    GString *out = g_string_append(perfetto->pending, CLOSING);
    bool ok = trace_write_at(perfetto->fd, out->str, out->len,
                             perfetto->size) == out->len;

    if (ok) {
        perfetto->size += out->len - strlen(CLOSING);
    } else {
        trace_output_fail(&perfetto->output, perfetto->path);
        /* The closing goes back where it was, which takes no more room. */
        if (!ftruncate(perfetto->fd,
                       (off_t)(perfetto->size + strlen(CLOSING)))) {
            trace_write_at(perfetto->fd, CLOSING, strlen(CLOSING),
                           perfetto->size);
        }
    }
    g_string_truncate(out, 0);
    return ok;
}

static Track machine_track(const TraceOutput *output, const TraceSource *source)
{
    unsigned index = 0;

    g_ptr_array_find(output->sources, source, &index);
    /* Perfetto wants each thread's number to be unique in the file. */
    return (Track) { .pid = (index + 1) * 2 * TRACE_MAX_CPUS };
}

static void begin(TraceOutput *output, TraceSource *source)
{
    Perfetto *perfetto = (Perfetto *)output;
    Track track = machine_track(output, source);

    source->output_data = g_new0(Track, source->machine.cpus);
    add_metadata(perfetto, &track, "process_name", "name", source->name);
    commit(perfetto);
}

static void keep_previous_task(void *task, const char *name, const char *value,
                               bool is_number)
{
    if (g_str_equal(name, "prev_comm")) {
        g_string_assign(task, value);
    }
}

static void add_slice(Perfetto *perfetto, TraceSource *source, Track *track,
                      const TraceEvent *event, uint64_t ns)
{
    uint32_t pid = trace_event_pid(event);

    if (pid && track->switched_ns && ns >= track->switched_ns) {
        g_autoptr(GString) task = g_string_new(NULL);
        GString *out;

        trace_event_fields(source, event, keep_previous_task, task);
        out = open_record(perfetto, track, 'X', task->str);
        append_time(out, "ts", track->switched_ns);
        append_time(out, "dur", ns - track->switched_ns);
        g_string_append_printf(out, ",\"args\":{\"pid\":%u}}", pid);
    }
    track->switched_ns = ns;
}

static void add_event(Perfetto *perfetto, TraceSource *source, Track *track,
                      const TraceEvent *event)
{
    const TraceFormat *format = trace_event_format(source, event);
    uint64_t ns = timeline_convert(&source->timeline, event->time_ns);
    GString *out;

    if (format && g_str_equal(format->name, "sched_switch")) {
        add_slice(perfetto, source, track, event, ns);
    }
    out = open_record(perfetto, track, 'i', format ? format->name : "unknown");
    append_member(out, "cat", format ? format->system : "unknown", false);
    append_time(out, "ts", ns);
    g_string_append(out, ",\"s\":\"t\",\"args\":{\"common_pid\":");
    text_add_decimal(out, trace_event_pid(event));
    append_member(out, "common_comm", trace_event_task(source, event), false);
    trace_event_fields(source, event, append_member, out);
    g_string_append(out, "}}");
}

static void add_gap(Perfetto *perfetto, const TraceSource *source, Track *track,
                    const TracePage *page)
{
    GString *out = open_record(perfetto, track, 'i', "events were lost");

    append_time(out, "ts", timeline_convert(&source->timeline, page->time_ns));
    g_string_append(out, ",\"s\":\"t\"}");
    track->switched_ns = 0;
}

static size_t write_pages(TraceOutput *output, TraceSource *source,
                          unsigned cpu, const uint8_t *pages, size_t size)
{
    Perfetto *perfetto = (Perfetto *)output;
    Track *track = (Track *)source->output_data + cpu;
    size_t kept;

    if (!track->tid) {
        g_autofree char *name = g_strdup_printf("CPU %u", cpu);

        *track = machine_track(output, source);
        track->tid = track->pid + 1 + cpu;
        add_metadata(perfetto, track, "thread_name", "name", name);
    }
    for (kept = 0; kept < size; kept += source->machine.page_size) {
        TraceEvent event;
        TracePage page;

        trace_page_open(&page, pages + kept, source->machine.page_size);
        if (page.follows_gap) {
            add_gap(perfetto, source, track, &page);
        }
        while (trace_page_next(&page, &event)) {
            add_event(perfetto, source, track, &event);
        }
        if (!commit(perfetto)) {
            break;
        }
    }
    return kept;
}

static void finish(TraceOutput *output)
{
    Perfetto *perfetto = (Perfetto *)output;

    for (unsigned i = 0; i < output->sources->len; i++) {
        TraceSource *source = output->sources->pdata[i];

        if (source->output_data) {
            g_autofree char *summary = trace_source_summary(source);
            Track track = machine_track(output, source);

            add_metadata(perfetto, &track, "process_labels", "labels", summary);
            commit(perfetto);
            g_clear_pointer(&source->output_data, g_free);
        }
    }
    vperf_close(&perfetto->fd);
    g_string_free(perfetto->pending, true);
}

TraceOutput *trace_perfetto_new(GPtrArray *sources, const char *path)
{
    Perfetto *perfetto = g_new(Perfetto, 1);

    *perfetto = (Perfetto) {
        .output = {
            .sources = sources,
            .converts_times = true,
            .begin = begin,
            .write = write_pages,
            .finish = finish,
        },
        .path = path,
        .pending = g_string_new("["),
    };
    perfetto->fd = trace_output_create(&perfetto->output, path);
    if (perfetto->fd >= 0) {
        commit(perfetto);
    }
    return &perfetto->output;
}
