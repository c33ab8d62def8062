/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Prints events, each once no machine can still send an earlier one. */
#include <inttypes.h>

#include "clock.h"
#include "decode.h"
#include "output.h"

#define NS_PER_SECOND UINT64_C(1000000000)
/* Past either of these, the order between CPUs is given up. */
#define MAX_HELD_SIZE (32 * 1024 * 1024)
#define MAX_DELAY_NS (5 * NS_PER_SECOND)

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

static void hold(Live *live, uint64_t ns, GString *text)
{
    /* A time in the future must not keep the line waiting. */
    Line line = {
        .time_ns = MIN(ns, vperf_monotonic_time() + NS_PER_SECOND),
        .text = g_strconcat(text->str, "\n", NULL),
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
    g_string_append_printf(text, " %s=%s", name, value);
}

static void hold_event(Live *live, TraceSource *source, unsigned cpu,
                       const TraceEvent *event)
{
    const TraceFormat *format = trace_event_format(source, event);
    uint64_t ns = timeline_convert(&source->timeline, event->time_ns);
    g_autoptr(GString) text = g_string_sized_new(256);

    g_string_printf(text, "%-*s %16s-%-7u [%03u] %6" PRIu64 ".%09" PRIu64
                    ": %s:", live->name_width, source->name,
                    trace_event_task(source, event), trace_event_pid(event),
                    cpu, ns / NS_PER_SECOND, ns % NS_PER_SECOND,
                    format ? format->name : "unknown");
    trace_event_fields(source, event, append_field, text);
    hold(live, ns, text);
}

static void hold_gap(Live *live, const TraceSource *source, unsigned cpu,
                     const TracePage *page)
{
    g_autoptr(GString) text = g_string_new(NULL);

    g_string_printf(text, "%-*s CPU %u lost ", live->name_width, source->name,
                    cpu);
    if (page->lost) {
        g_string_append_printf(text, "%" PRIu64 " ", page->lost);
    }
    hold(live, timeline_convert(&source->timeline, page->time_ns),
         g_string_append(text, "events"));
}

static size_t write_pages(TraceOutput *output, TraceSource *source,
                          unsigned cpu, const uint8_t *pages, size_t size)
{
    for (size_t at = 0; at < size; at += source->machine.page_size) {
        TraceEvent event;
        TracePage page;

        trace_page_open(&page, pages + at, source->machine.page_size);
        if (page.follows_gap) {
            hold_gap((Live *)output, source, cpu, &page);
        }
        while (trace_page_next(&page, &event)) {
            hold_event((Live *)output, source, cpu, &event);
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
    print_until((Live *)output, UINT64_MAX);
    g_array_unref(((Live *)output)->held);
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
    };
    return &live->output;
}
