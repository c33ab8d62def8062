/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf stat */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../common/common.h"
#include "monitor.h"
#include "output.h"
#include "watcher.h"

#define MIN_INTERVAL_MS 10
/* The most that a guest can have run before it is found. */
#define FOLLOW_MS 500
#define MAX_NAME_WIDTH 40
#define NO_INTERVAL G_MININT

typedef struct Stat {
    gboolean json;
    gboolean csv;
    int interval_ms;
    int count;
    char *path;

    Monitor *monitor;
    FILE *file;
    int reports;
    bool finished;
    bool failed;
} Stat;

static void format_for_people(GString *out, const Stat *stat,
                              const Report *report, const GPtrArray *columns)
{
    Table table = {
        report, columns, report->rows,
        .with_time = stat->interval_ms != NO_INTERVAL,
        .name_width = table_name_width(report->rows, MAX_NAME_WIDTH),
    };
    g_autofree char *verdict = NULL;

    if (table.with_time) {
        if (!stat->reports) {
            output_legend(out, columns);
        }
        g_string_append_c(out, '\n');
        output_table(out, &table);
        return;
    }
    verdict = report_verdict(report);
    output_table(out, &table);
    g_string_append_printf(out, "\n%.3f seconds. %s\n\n",
                           report->duration / NS_PER_SECOND,
                           report->rows->len ? verdict : "No guest ran.");
    output_legend(out, columns);
}

static void format_csv(GString *out, const Stat *stat, const Report *report,
                       const GPtrArray *columns)
{
    if (!stat->reports) {
        output_legend(out, columns);
        fputs(out->str, stderr);
        g_string_truncate(out, 0);
        output_csv_heading(out, report, columns);
    }
    output_csv(out, report, columns);
    for (unsigned i = 0; !stat->reports && i < report->rows->len; i++) {
        const Row *row = report->rows->pdata[i];

        if (row->no_programs) {
            cli_error("%s: no programs: %s", row->guest->label,
                      row->no_programs);
        }
    }
}

static void print_report(Stat *stat, bool is_last)
{
    g_autoptr(Report) report = is_last ? monitor_take_last(stat->monitor)
                                       : monitor_take(stat->monitor);
    g_autoptr(GPtrArray) columns = columns_new(report);
    g_autoptr(GString) out = g_string_new(NULL);

    if (stat->json) {
        output_json(out, report, columns);
    } else if (stat->csv) {
        format_csv(out, stat, report, columns);
    } else {
        format_for_people(out, stat, report, columns);
    }
    stat->failed = !output_write(out, stat->file, stat->path);
    stat->finished = is_last || stat->failed;
    stat->reports++;
}

static gboolean end_interval(void *opaque)
{
    Stat *stat = opaque;

    print_report(stat, stat->reports + 1 == stat->count);
    if (stat->finished) {
        monitor_quit(stat->monitor);
    }
    return !stat->finished;
}

static gboolean follow(void *monitor)
{
    monitor_follow(monitor);
    return G_SOURCE_CONTINUE;
}

static int run(Stat *stat, char **command)
{
    bool has_interval = stat->interval_ms != NO_INTERVAL;
    int status;

    if (!command && !has_interval && isatty(STDERR_FILENO)) {
        cli_error("counting until Ctrl-C");
    }
    if (has_interval) {
        g_timeout_add(stat->interval_ms, end_interval, stat);
    }
    if (!has_interval || stat->interval_ms > 2 * FOLLOW_MS) {
        g_timeout_add(FOLLOW_MS, follow, stat->monitor);
    }
    status = monitor_run(stat->monitor, command);
    if (!stat->finished) {
        print_report(stat, true);
    }
    return stat->failed ? EXIT_FAILURE : status;
}

static void check_options(const Stat *stat)
{
    if (stat->json && stat->csv) {
        cli_usage_error("give --json or --csv, not both");
    }
    if (stat->interval_ms != NO_INTERVAL &&
        stat->interval_ms < MIN_INTERVAL_MS) {
        cli_usage_error("-I takes " G_STRINGIFY(MIN_INTERVAL_MS)
                        " milliseconds or more");
    }
    if (stat->count < 0 || (stat->count && stat->interval_ms == NO_INTERVAL)) {
        cli_usage_error("-n takes a number of the intervals of -I");
    }
}

int cli_stat(int argc, char **argv)
{
    Stat stat = { .interval_ms = NO_INTERVAL };
    MonitorOptions options = {};
    const GOptionEntry entries[] = {
        MONITOR_EVENT_OPTION(options),
        MONITOR_COUNTERS_OPTION(options),
        MONITOR_BY_OPTION(options),
        { "interval", 'I', 0, G_OPTION_ARG_INT, &stat.interval_ms,
          "Print every MS milliseconds", "MS" },
        { "count", 'n', 0, G_OPTION_ARG_INT, &stat.count,
          "End after N intervals", "N" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &stat.json,
          "Print a line of JSON for each interval" },
        { "csv", 0, 0, G_OPTION_ARG_NONE, &stat.csv,
          "Print CSV, and the columns' events on stderr" },
        { "output", 'o', 0, G_OPTION_ARG_FILENAME, &stat.path,
          "Write to FILE", "FILE" },
        { NULL }
    };
    char **command = run_take_command(&argc, argv);
    g_autoptr(Monitor) monitor = NULL;
    int status;

    cli_parse(&argc, &argv, entries, 0, G_MAXINT);
    check_options(&stat);
    options.interval_ms = MAX(stat.interval_ms, 0);
    options.guests = argv + 1;
    monitor = stat.monitor = monitor_new(&options);
    if (!monitor) {
        return EXIT_FAILURE;
    }
    stat.file = stat.path ? fopen(stat.path, "we") : stdout;
    if (!stat.file) {
        cli_error("cannot write %s: %s", stat.path, g_strerror(errno));
        return EXIT_FAILURE;
    }
    status = run(&stat, command);
    if (stat.path) {
        fclose(stat.file);
    }
    return status;
}
