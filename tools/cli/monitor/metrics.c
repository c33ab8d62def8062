/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What cannot be counted has no series, so that it never reads as 0. */
#include "columns.h"
#include "metrics.h"

#define PREFIX "virtio_perf_"

typedef struct EventTotal {
    bool supported;
    double estimate;
    uint64_t counted;
    /* CPU time since it last had a counter, for the next count to cover. */
    uint64_t uncovered;
} EventTotal;

typedef struct Totals {
    uint64_t serial;
    char *labels;
    uint64_t time[TALLY_PLACES];
    uint64_t exits;
    uint64_t waits[CAUSE_KINDS];
    uint64_t caused;
    EventTotal events[TALLY_MAX_EVENTS];
} Totals;

struct Metrics {
    GHashTable *guests;     /* of Totals, by serial */
};

static void totals_free(void *opaque)
{
    Totals *totals = opaque;

    g_free(totals->labels);
    g_free(totals);
}

Metrics *metrics_new(void)
{
    Metrics *metrics = g_new(Metrics, 1);

    metrics->guests = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL,
                                            totals_free);
    return metrics;
}

void metrics_free(Metrics *metrics)
{
    g_hash_table_unref(metrics->guests);
    g_free(metrics);
}

static void append_label(GString *out, const char *name, const char *printable)
{
    g_string_append_printf(out, "%s=\"", name);
    for (; *printable; printable++) {
        if (*printable == '"' || *printable == '\\') {
            g_string_append_c(out, '\\');
        }
        g_string_append_c(out, *printable);
    }
    g_string_append_c(out, '"');
}

static Totals *totals_new(const Identity *guest)
{
    Totals *totals = g_new0(Totals, 1);
    GString *labels = g_string_new(NULL);

    append_label(labels, "guest", guest->label);
    /* Two guests can have one name, as they do during a local migration. */
    g_string_append_printf(labels, ",pid=\"%d\"", guest->pid);
    totals->serial = guest->serial;
    totals->labels = g_string_free(labels, FALSE);
    return totals;
}

static void add_event(EventTotal *total, const Report *report, const Row *row,
                      int event)
{
    uint64_t counted = row->used.counted[event];

    total->supported =
        event_estimate(report, row, event).state != STATE_NOT_SUPPORTED;
    total->uncovered += row_cpu_time(row);
    if (counted) {
        total->estimate += row->used.counts[event] *
                           MAX((double)total->uncovered / counted, 1);
        total->counted += counted;
        total->uncovered = 0;
    }
}

static void add_row(Totals *totals, const Report *report, const Row *row)
{
    for (unsigned place = 0; place < TALLY_PLACES; place++) {
        totals->time[place] += row->used.time[place];
    }
    totals->exits += row->used.exits;
    totals->caused += row->caused;
    for (unsigned i = 0; i < row->causes->len; i++) {
        const Cause *cause = &g_array_index(row->causes, Cause, i);

        totals->waits[cause->kind] += cause->time;
    }
    for (unsigned i = 0; i < report->events->count; i++) {
        add_event(&totals->events[i], report, row, i);
    }
}

void metrics_add(Metrics *metrics, const Report *report)
{
    for (unsigned i = 0; i < report->rows->len; i++) {
        const Row *row = report->rows->pdata[i];
        Totals *totals = g_hash_table_lookup(metrics->guests,
                                             &row->guest->serial);

        if (row->ended) {
            g_hash_table_remove(metrics->guests, &row->guest->serial);
            continue;
        }
        if (!totals) {
            totals = totals_new(row->guest);
            g_hash_table_insert(metrics->guests, &totals->serial, totals);
        }
        add_row(totals, report, row);
    }
}

/* The lines of one metric for one guest. */
typedef struct Series {
    GString *out;
    const char *name;
    const Report *report;
    const Identity *guest;
    const Totals *totals;
} Series;

static void append_sample(const Series *series, const char *label,
                          const char *text, double value)
{
    g_string_append_printf(series->out, PREFIX "%s{%s", series->name,
                           series->totals->labels);
    if (label) {
        g_string_append_c(series->out, ',');
        append_label(series->out, label, text);
    }
    g_string_append_printf(series->out, "} %.15g\n", value);
}

static bool has_kvm_figures(const Series *series)
{
    return series->guest->kvm && !kvm_refusal(series->report);
}

static void append_info(const Series *series)
{
    g_string_append_printf(series->out,
                           PREFIX "%s{%s,uuid=\"%s\",uid=\"%u\","
                           "kvm=\"%s\"} 1\n",
                           series->name, series->totals->labels,
                           series->guest->uuid ?: "", series->guest->uid,
                           series->guest->kvm ? "true" : "false");
}

static void append_vcpus(const Series *series)
{
    if (series->guest->vcpus) {
        append_sample(series, NULL, NULL, series->guest->vcpus);
    }
}

static void append_time(const Series *series)
{
    bool split = has_kvm_figures(series);
    bool has_vcpus = series->guest->vcpus;
    const char *const modes[TALLY_PLACES] = {
        [TALLY_GUEST_MODE] = split ? "guest" : NULL,
        [TALLY_VCPU] = split ? "hypervisor" : has_vcpus ? "vcpu" : NULL,
        [TALLY_IO] = has_vcpus ? "io" : "unknown",
        [TALLY_VHOST] = "vhost",
    };

    for (unsigned place = 0; place < TALLY_PLACES; place++) {
        if (modes[place]) {
            append_sample(series, "mode", modes[place],
                          series->totals->time[place] / NS_PER_SECOND);
        }
    }
}

static void append_exits(const Series *series)
{
    if (has_kvm_figures(series)) {
        append_sample(series, NULL, NULL, series->totals->exits);
    }
}

static void append_waits(const Series *series)
{
    for (int kind = 0; kind < CAUSE_KINDS && series->guest->vcpus; kind++) {
        append_sample(series, "cause", cause_kind_name(kind),
                      series->totals->waits[kind] / NS_PER_SECOND);
    }
}

static void append_caused(const Series *series)
{
    append_sample(series, NULL, NULL, series->totals->caused / NS_PER_SECOND);
}

static void append_events(const Series *series)
{
    const Events *events = series->report->events;

    for (unsigned i = 0; i < events->count; i++) {
        const EventTotal *total = &series->totals->events[i];

        if (total->supported && (total->counted || !total->uncovered)) {
            append_sample(series, "event", events->list[i].name,
                          total->estimate);
        }
    }
}

static void append_counted(const Series *series)
{
    const Events *events = series->report->events;

    for (unsigned i = 0; i < events->count; i++) {
        if (series->totals->events[i].supported) {
            append_sample(series, "event", events->list[i].name,
                          series->totals->events[i].counted / NS_PER_SECOND);
        }
    }
}

static const struct {
    const char *name;
    const char *help;
    void (*append)(const Series *series);
} families[] = {
    { "guest_info", "A running QEMU.", append_info },
    { "vcpus", "The guest's vCPU threads.", append_vcpus },
    { "cpu_seconds_total", "Host CPU time spent for the guest.", append_time },
    { "exits_total", "Exits from guest mode.", append_exits },
    { "wait_seconds_total",
      "Time that its vCPUs spent on a run queue, by who had the CPU.",
      append_waits },
    { "caused_wait_seconds_total",
      "Time that other guests' vCPUs spent on a run queue behind it.",
      append_caused },
    { "events_total", "Hardware events, scaled up to all of its CPU time.",
      append_events },
    { "event_counted_seconds_total",
      "The part of its CPU time in which the event had a counter.",
      append_counted },
};

static void append_family(GString *out, const char *name, const char *help)
{
    g_string_append_printf(out, "# HELP " PREFIX "%s %s\n"
                           "# TYPE " PREFIX "%s %s\n", name, help, name,
                           g_str_has_suffix(name, "_total") ? "counter"
                                                            : "gauge");
}

static void append_host(GString *out, const Events *events)
{
    append_family(out, "event_supported", "Whether the host has the event.");
    for (unsigned i = 0; i < events->count; i++) {
        g_string_append(out, PREFIX "event_supported{");
        append_label(out, "event", events->list[i].name);
        g_string_append_printf(out, "} %d\n", !events->list[i].refusal);
    }
    append_family(out, "event_info", "The event that has a role on this host.");
    for (int role = 0; role < ROLES; role++) {
        if (events->roles[role] != NO_EVENT) {
            g_string_append(out, PREFIX "event_info{");
            append_label(out, "event", events->list[events->roles[role]].name);
            g_string_append_printf(out, ",role=\"%s\"} 1\n", role_name(role));
        }
    }
}

GString *metrics_format(const Metrics *metrics, const Report *report)
{
    Series series = { g_string_new(NULL), .report = report };

    append_host(series.out, report->events);
    for (unsigned i = 0; i < G_N_ELEMENTS(families); i++) {
        series.name = families[i].name;
        append_family(series.out, series.name, families[i].help);
        for (unsigned j = 0; j < report->rows->len; j++) {
            series.guest = ((const Row *)report->rows->pdata[j])->guest;
            series.totals = g_hash_table_lookup(metrics->guests,
                                                &series.guest->serial);
            if (series.totals) {
                families[i].append(&series);
            }
        }
    }
    return series.out;
}
