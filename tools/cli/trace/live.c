/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Prints events, each once no machine can still send an earlier one. */
#include <inttypes.h>

#include "base/base.h"
#include "decode.h"
#include "output.h"
#include "text.h"

#define NS_PER_SECOND UINT64_C(1000000000)
/* Past either of these, the order between CPUs is given up. */
#define MAX_HELD_SIZE (32 * 1024 * 1024)
#define MAX_DELAY_NS (5 * NS_PER_SECOND)

#define TASK_WIDTH 16
#define PID_WIDTH 7

typedef struct Line {
    uint64_t time_ns;
    char *text;
} Line;

typedef struct Live {
    TraceOutput output;
    FILE *stream;
    int name_width;
    GArray *held;       /* of Line */
    size_t held_size;
    uint64_t earliest_ns;   /* of those held */
    uint64_t latest_ns;     /* a time in the future must not keep one waiting */
    GString *text;          /* of the next one */
} Live;

static int compare_lines(const void *a, const void *b)
{
    const Line *first = a, *second = b;

    return (first->time_ns > second->time_ns) -
           (first->time_ns < second->time_ns);
}

static size_t line_size(const Line *line)
{
    return sizeof(*line) + strlen(line->text);
}

static void print_until(Live *live, uint64_t limit_ns)
{
    unsigned count;

    if (live->earliest_ns > limit_ns) {
        return;
    }
    /* GLib's sort is stable. */
    g_array_sort(live->held, compare_lines);
    live->earliest_ns = UINT64_MAX;
    for (count = 0; count < live->held->len; count++) {
        Line *line = &g_array_index(live->held, Line, count);

        if (line->time_ns > limit_ns) {
            live->earliest_ns = line->time_ns;
            break;
        }
        if (!live->output.error && fputs(line->text, live->stream) < 0) {
            trace_output_fail(&live->output, "the output");
        }
        live->held_size -= line_size(line);
        g_free(line->text);
    }
    g_array_remove_range(live->held, 0, count);
    if (fflush(live->stream)) {
        trace_output_fail(&live->output, "the output");
    }
    /* It is reported here, and only here. */
    clearerr(live->stream);
}

static GString *begin_line(Live *live, const TraceSource *source)
{
    g_string_assign(live->text, source->name);
    text_pad(live->text, live->name_width + 1);
    return live->text;
}

static void hold_line(Live *live, uint64_t ns)
{
    Line line = {
        .time_ns = MIN(ns, live->latest_ns),
        .text = g_strdup(g_string_append_c(live->text, '\n')->str),
    };

    g_array_append_val(live->held, line);
    live->held_size += line_size(&line);
    live->earliest_ns = MIN(live->earliest_ns, line.time_ns);
    if (live->held_size > MAX_HELD_SIZE) {
        print_until(live, UINT64_MAX);
    }
}

static void append_field(void *text, const char *name, const char *value,
                         bool is_number)
{
    g_string_append_c(text, ' ');
    g_string_append(text, name);
    g_string_append_c(text, '=');
    g_string_append(text, value);
}

static void hold_event(Live *live, TraceSource *source, unsigned cpu,
                       const TraceEvent *event)
{
    const TraceFormat *format = trace_event_format(source, event);
    uint64_t ns = timeline_convert(&source->timeline, event->time_ns);
    const char *task = trace_event_task(source, event);
    GString *text = begin_line(live, source);
    gssize column = (gssize)text->len + TASK_WIDTH;

    text_pad(text, column - (gssize)strlen(task));
    g_string_append(text, task);
    g_string_append_c(text, '-');
    column = (gssize)text->len + PID_WIDTH;
    text_add_decimal(text, trace_event_pid(event));
    text_pad(text, column);
    text_add_number(g_string_append(text, " ["), cpu, 10, 3, '0');
    g_string_append(text, "] ");
    text_add_number(text, ns / NS_PER_SECOND, 10, 6, ' ');
    text_add_number(g_string_append(text, "."), ns % NS_PER_SECOND, 10, 9, '0');
    g_string_append(text, ": ");
    g_string_append(text, format ? format->name : "unknown");
    g_string_append_c(text, ':');
    trace_event_fields(source, event, append_field, text);
    hold_line(live, ns);
}

static void hold_gap(Live *live, const TraceSource *source, unsigned cpu,
                     const TracePage *page)
{
    GString *text = begin_line(live, source);

    g_string_append_printf(text, "CPU %u lost ", cpu);
    if (page->lost) {
        g_string_append_printf(text, "%" PRIu64 " ", page->lost);
    }
    g_string_append(text, "events");
    hold_line(live, timeline_convert(&source->timeline, page->time_ns));
}

static size_t write_pages(TraceOutput *output, TraceSource *source,
                          unsigned cpu, const uint8_t *pages, size_t size)
{
    Live *live = (Live *)output;

    live->latest_ns = vperf_monotonic_time() + NS_PER_SECOND;
    for (size_t at = 0; at < size; at += source->machine.page_size) {
        TraceEvent event;
        TracePage page;

        trace_page_open(&page, pages + at, source->machine.page_size);
        if (page.follows_gap) {
            hold_gap(live, source, cpu, &page);
        }
        while (trace_page_next(&page, &event)) {
            hold_event(live, source, cpu, &event);
        }
    }
    return size;
}

static void begin(TraceOutput *output, TraceSource *source)
{
    Live *live = (Live *)output;

    live->name_width = MAX(live->name_width, (int)strlen(source->name));
}

static void tick(TraceOutput *output)
{
    uint64_t now_ns = vperf_monotonic_time();
    uint64_t limit_ns = now_ns;

    for (unsigned i = 0; i < output->sources->len; i++) {
        const TraceSource *source = output->sources->pdata[i];

        limit_ns = MIN(limit_ns, source->progress_ns);
    }
    /* In whole seconds, so as not to sort at every turn. */
    now_ns -= now_ns % NS_PER_SECOND;
    print_until((Live *)output,
                MAX(limit_ns, now_ns - MIN(now_ns, MAX_DELAY_NS)));
}

static void finish(TraceOutput *output)
{
    Live *live = (Live *)output;

    print_until(live, UINT64_MAX);
    g_array_unref(live->held);
    g_string_free(live->text, true);
}

TraceOutput *trace_live_new(GPtrArray *sources, FILE *stream)
{
    Live *live = g_new(Live, 1);

    *live = (Live) {
        .output = {
            .sources = sources,
            .converts_times = true,
            .begin = begin,
            .write = write_pages,
            .tick = tick,
            .finish = finish,
        },
        .stream = stream,
        .held = g_array_new(false, false, sizeof(Line)),
        .earliest_ns = UINT64_MAX,
        .text = g_string_new(NULL),
    };
    return &live->output;
}
