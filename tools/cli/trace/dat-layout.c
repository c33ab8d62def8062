/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "dat-layout.h"

#define MAGIC "\x17\x08\x44tracing7"
/* The file repeats the clock samples for each CPU. */
#define MAX_CLOCK_ENTRIES 4096
#define CLOCK_ENTRY_SIZE 24
#define TIME_SHIFT_INTERPOLATE 1

/* Options, and the sections that some of them point to. */
enum {
    ID_OPTIONS = 0,
    ID_CPU_STATS = 2,
    ID_BUFFER = 3,
    ID_TRACE_CLOCK = 4,
    ID_CPU_COUNT = 8,
    ID_TRACE_ID = 11,
    ID_TIME_SHIFT = 12,
    ID_GUEST = 13,
    ID_STRINGS = 15,
    ID_HEADER_INFO = 16,
    ID_FTRACE_EVENTS = 17,
    ID_EVENT_FORMATS = 18,
    ID_KALLSYMS = 19,
    ID_PRINTK = 20,
    ID_CMDLINES = 21,
};

static void put(GByteArray *out, uint64_t number, unsigned size)
{
    g_byte_array_append(out, (const uint8_t *)&number, size);
}

static void put_string(GByteArray *out, const char *text)
{
    g_byte_array_append(out, (const uint8_t *)text, strlen(text) + 1);
}

static void put_counted(GByteArray *out, const char *text, unsigned count_size)
{
    size_t length = strlen(text);

    put(out, length, count_size);
    g_byte_array_append(out, (const uint8_t *)text, length);
}

/* Each begin returns where the body starts, for the matching end. */
static size_t begin_section(GByteArray *out, unsigned id)
{
    put(out, id, 2);
    put(out, 0, 2 + 4);     /* no flags, and the empty description */
    put(out, 0, 8);
    return out->len;
}

static void end_section(GByteArray *out, size_t body)
{
    uint64_t size = out->len - body;

    memcpy(out->data + body - sizeof(size), &size, sizeof(size));
}

static size_t begin_option(GByteArray *out, unsigned id)
{
    put(out, id, 2);
    put(out, 0, 4);
    return out->len;
}

static void end_option(GByteArray *out, size_t body)
{
    uint32_t size = out->len - body;

    memcpy(out->data + body - sizeof(size), &size, sizeof(size));
}

static void put_number_option(GByteArray *out, unsigned id, uint64_t number,
                              unsigned size)
{
    put(out, id, 2);
    put(out, size, 4);
    put(out, number, size);
}

static void put_text_option(GByteArray *out, unsigned id, const char *text)
{
    put(out, id, 2);
    put(out, strlen(text) + 1, 4);
    put_string(out, text);
}

static size_t begin_listed_section(DatLayout *layout, GByteArray *out,
                                   unsigned id)
{
    put_number_option(layout->options, id, out->len, 8);
    return begin_section(out, id);
}

/* This is the layout that page.c has checked, whatever the guest believes. */
static void put_page_layout(GByteArray *out, const TraceSource *source)
{
    g_autofree char *page = g_strdup_printf(
        "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
        "\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n"
        "\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n"
        "\tfield: char data;\toffset:16;\tsize:%u;\tsigned:0;\n",
        source->machine.page_size - TRACE_PAGE_HEADER_SIZE);

    put_string(out, "header_page");
    put_counted(out, page, 8);
    put_string(out, "header_event");
    put_counted(out, "type_len: 5 bits\ntime_delta: 27 bits\n", 8);
}

/* A system may be named many times, so each event can come with its own. */
static void put_formats(DatLayout *layout, GByteArray *out,
                        const TraceSource *source, bool of_ftrace)
{
    size_t body = begin_listed_section(layout, out, of_ftrace
                                       ? ID_FTRACE_EVENTS : ID_EVENT_FORMATS);
    GHashTableIter iter;
    TraceFormat *format;
    uint32_t count = 0;

    put(out, 0, sizeof(count));
    g_hash_table_iter_init(&iter, source->formats);
    while (g_hash_table_iter_next(&iter, NULL, (void **)&format)) {
        if (g_str_equal(format->system, "ftrace") != of_ftrace) {
            continue;
        }
        if (!of_ftrace) {
            put_string(out, format->system);
            put(out, 1, 4);
        }
        put_counted(out, format->text, 8);
        count++;
    }
    memcpy(out->data + body, &count, sizeof(count));
    end_section(out, body);
}

static void put_table(DatLayout *layout, GByteArray *out, unsigned id,
                      const GString *text)
{
    size_t body = begin_listed_section(layout, out, id);

    put_counted(out, text->str, 4);
    end_section(out, body);
}

GByteArray *dat_head(DatLayout *layout, const TraceSource *source)
{
    GByteArray *out = g_byte_array_new();
    size_t body;

    put_string(out, MAGIC);
    put(out, 0, 1);     /* little-endian */
    put(out, 8, 1);     /* the size of a long */
    put(out, source->machine.page_size, 4);
    put_string(out, "none");    /* compression, and its version */
    put_string(out, "");
    layout->options_link = out->len;
    put(out, 0, 8);

    body = begin_section(out, ID_STRINGS);
    put_string(out, "");
    end_section(out, body);

    layout->options = g_byte_array_new();
    body = begin_listed_section(layout, out, ID_HEADER_INFO);
    put_page_layout(out, source);
    end_section(out, body);
    put_formats(layout, out, source, true);
    put_formats(layout, out, source, false);
    put_table(layout, out, ID_KALLSYMS, source->symbols);
    put_table(layout, out, ID_PRINTK, source->strings);

    layout->data_section = out->len;
    layout->data_size_link = begin_section(out, ID_BUFFER) - 8;
    while (out->len % source->machine.page_size) {
        put(out, 0, 1);
    }
    return out;
}

static void put_buffer(GByteArray *out, const DatLayout *layout,
                       const TraceSource *source)
{
    size_t body = begin_option(out, ID_BUFFER);

    put(out, layout->data_section, 8);
    put_string(out, "");    /* the top instance */
    put_string(out, TRACE_CLOCK);
    put(out, source->machine.page_size, 4);
    put(out, source->machine.cpus, 4);
    for (unsigned cpu = 0; cpu < source->machine.cpus; cpu++) {
        put(out, cpu, 4);
        put(out, layout->cpus[cpu].offset, 8);
        put(out, layout->cpus[cpu].size, 8);
    }
    end_option(out, body);
}

static unsigned points_for_each_cpu(const TraceSource *source)
{
    return MAX(MAX_CLOCK_ENTRIES / source->machine.cpus, 2);
}

static void put_time_shift(GByteArray *out, uint64_t host_id,
                           const TraceSource *source)
{
    const Timeline *timeline = &source->timeline;
    size_t body = begin_option(out, ID_TIME_SHIFT);

    put(out, host_id, 8);
    put(out, TIME_SHIFT_INTERPOLATE, 4);
    put(out, source->machine.cpus, 4);
    for (unsigned cpu = 0; cpu < source->machine.cpus; cpu++) {
        put(out, timeline->count, 4);
        for (unsigned i = 0; i < timeline->count; i++) {
            put(out, timeline->points[i].guest_ns, 8);
        }
        for (unsigned i = 0; i < timeline->count; i++) {
            put(out, timeline->points[i].offset_ns, 8);
        }
        for (unsigned i = 0; i < timeline->count; i++) {
            put(out, 1, 8);     /* the scale */
        }
    }
    end_option(out, body);
}

static void put_guest(GByteArray *out, uint64_t id, const TraceSource *guest)
{
    size_t body = begin_option(out, ID_GUEST);

    put_string(out, guest->name);
    put(out, id, 8);
    put(out, guest->vcpu_threads->len, 4);
    for (unsigned vcpu = 0; vcpu < guest->vcpu_threads->len; vcpu++) {
        put(out, vcpu, 4);
        put(out, g_array_index(guest->vcpu_threads, pid_t, vcpu), 4);
    }
    end_option(out, body);
}

static void put_relations(GByteArray *out, const DatLayout *layout,
                          const TraceSource *source, const GPtrArray *sources)
{
    for (unsigned i = 0; i < sources->len; i++) {
        const TraceSource *other = sources->pdata[i];

        if (other == source) {
            put_number_option(out, ID_TRACE_ID, layout->trace_id + i, 8);
        } else if (source->is_host && other->has_started) {
            put_guest(out, layout->trace_id + i, other);
        }
    }
    if (!source->is_host) {
        put_time_shift(out, layout->trace_id, source);
    }
}

static void put_tasks(GByteArray *out, const TraceSource *source)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    size_t body = begin_section(out, ID_CMDLINES);
    GHashTableIter iter;
    void *pid, *name;

    g_hash_table_iter_init(&iter, source->tasks);
    while (g_hash_table_iter_next(&iter, &pid, &name)) {
        g_string_append_printf(lines, "%u %s\n", GPOINTER_TO_UINT(pid),
                               (char *)name);
    }
    put_counted(out, lines->str, 8);
    end_section(out, body);
}

GByteArray *dat_tail(const DatLayout *layout, TraceSource *source,
                     const GPtrArray *sources, uint64_t offset, bool with_tasks)
{
    GByteArray *out = g_byte_array_new();
    size_t body = begin_section(out, ID_OPTIONS);
    g_autofree char *summary = NULL;

    timeline_thin(&source->timeline, points_for_each_cpu(source));
    summary = trace_source_summary(source);

    g_byte_array_append(out, layout->options->data, layout->options->len);
    put_text_option(out, ID_CPU_STATS, summary);
    put_text_option(out, ID_TRACE_CLOCK, "[" TRACE_CLOCK "]");
    put_number_option(out, ID_CPU_COUNT, source->machine.cpus, 4);
    put_buffer(out, layout, source);
    put_relations(out, layout, source, sources);
    if (with_tasks) {
        /* They follow this option and the last, each of 2 + 4 + 8 bytes. */
        put_number_option(out, ID_CMDLINES, offset + out->len + 28, 8);
    }
    put_number_option(out, ID_OPTIONS, 0, 8);
    end_section(out, body);
    if (with_tasks) {
        put_tasks(out, source);
    }
    return out;
}

size_t dat_tail_room(const TraceSource *source)
{
    return (size_t)source->machine.cpus * CLOCK_ENTRY_SIZE *
           (points_for_each_cpu(source) + 1) + 1024;
}
