/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf top */
#include <curses.h>
#include <glib-unix.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../common/common.h"
#include "monitor.h"
#include "output.h"
#include "watcher.h"

#define DEFAULT_DELAY 2.0
#define MIN_DELAY 0.1
#define MAX_DELAY 3600
#define MAX_NAME_WIDTH 20
/* Kept free, for a short name of whom a guest waits for. */
#define CAUSE_WIDTH 12
#define HELP "q quit  < > sort  arrows scroll  e events"

enum { LINE_SUMMARY, LINE_VERDICT, LINE_REFUSED, LINE_HEADING, LINE_FIRST_ROW };

typedef struct Top {
    gboolean batch;
    double delay;
    int count;

    Monitor *monitor;
    int reports;
    bool failed;
    Report *report;
    /* Of its columns, those that the host supports; no more are shown. */
    GPtrArray *columns;
    GPtrArray *supported;
    unsigned sort_column;
    unsigned first_column;
    int first_line;
    bool shows_legend;
} Top;

static int compare_rows(const void *a, const void *b, void *opaque)
{
    const Top *top = opaque;
    const Column *column = top->supported->pdata[top->sort_column];
    Value first = column_value(column, top->report, *(Row *const *)a);
    Value second = column_value(column, top->report, *(Row *const *)b);

    return first.state != second.state ? (int)first.state - (int)second.state :
           (first.number < second.number) - (first.number > second.number);
}

static void sort_rows(Top *top)
{
    GPtrArray *rows = top->report->rows;

    top->sort_column = MIN(top->sort_column, top->supported->len - 1);
    g_ptr_array_sort_with_data(rows, compare_rows, top);
    for (unsigned i = 0; i < rows->len; i++) {
        const Row *row = rows->pdata[i];

        if (row->programs) {
            g_ptr_array_sort_with_data(row->programs, compare_rows, top);
        }
    }
}

static void clear_report(Top *top)
{
    g_clear_pointer(&top->supported, g_ptr_array_unref);
    g_clear_pointer(&top->columns, g_ptr_array_unref);
    g_clear_pointer(&top->report, report_free);
}

static void take_report(Top *top)
{
    clear_report(top);
    top->report = monitor_take(top->monitor);
    top->columns = columns_new(top->report);
    top->supported = g_ptr_array_new();
    for (unsigned i = 0; i < top->columns->len; i++) {
        Column *column = top->columns->pdata[i];

        /* A hit rate is the rest of the miss rate, and room is short. */
        if (!column->refusal && column->formula != FORMULA_HITS) {
            g_ptr_array_add(top->supported, column);
        }
    }
    sort_rows(top);
}

/* The lines before LINE_HEADING. */
static void format_summary(GString *out, const Top *top)
{
    const Report *report = top->report;
    const Column *sorted = top->supported->pdata[top->sort_column];
    g_autofree char *verdict = report_verdict(report);
    const char *lead = "Not supported here:";

    g_string_append_printf(out, "%u guest%s, %.1f s, by %s%s\n%s\n",
                           report->rows->len, report->rows->len == 1 ? "" : "s",
                           report->duration / NS_PER_SECOND, sorted->heading,
                           top->batch ? "" : "    " HELP, verdict);
    for (unsigned i = 0; i < top->columns->len; i++) {
        const Column *column = top->columns->pdata[i];

        if (column->refusal && column->formula != FORMULA_HITS) {
            g_string_append_printf(out, "%s %s", lead, column->heading);
            lead = "";
        }
    }
    g_string_append_c(out, '\n');
}

static void print_batch(Top *top)
{
    const GPtrArray *rows = top->report->rows;
    g_autoptr(GString) out = g_string_new(top->reports ? "\n" : "");

    format_summary(out, top);
    output_table(out, &(Table) {
        top->report, top->supported, rows,
        .name_width = table_name_width(rows, MAX_NAME_WIDTH),
    });
    if (!output_write(out, stdout, NULL)) {
        top->failed = true;
        monitor_quit(top->monitor);
    }
}

/* As many as fit, from the first that has not been scrolled away. */
static void choose_columns(const Top *top, const Table *table,
                           GPtrArray *chosen)
{
    int room = COLS - CAUSE_WIDTH - (int)table_fixed_width(table);

    for (unsigned i = top->first_column; i < top->supported->len; i++) {
        room -= table_column_width(top->supported->pdata[i]);
        if (room < 0 && chosen->len) {
            break;
        }
        g_ptr_array_add(chosen, top->supported->pdata[i]);
    }
}

/* Formats only what is in sight, and returns how many lines there are. */
static int format_rows(GString *out, const Table *table, int first, int end)
{
    int line = 0;

    for (unsigned i = 0; i < table->rows->len; i++) {
        const Row *row = table->rows->pdata[i];
        int programs = row->programs ? row->programs->len : 0;

        for (int j = -1; j < programs + !!row->no_programs; j++, line++) {
            if (line < first || line >= end) {
                continue;
            } else if (j == programs) {
                table_note(out, table, row);
            } else {
                table_line(out, table, j < 0 ? row : row->programs->pdata[j]);
            }
        }
    }
    return line;
}

static void format_screen(GString *out, Top *top)
{
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    Table table = {
        top->report, chosen, top->report->rows,
        .name_width = table_name_width(top->report->rows, MAX_NAME_WIDTH),
        .cut_names = true,
    };
    int height = LINES - LINE_FIRST_ROW;
    int hidden = format_rows(out, &table, 0, 0) - height;

    top->first_line = MAX(MIN(top->first_line, hidden), 0);
    top->first_column = MIN(top->first_column, top->supported->len - 1);
    choose_columns(top, &table, chosen);
    format_summary(out, top);
    table_heading(out, &table);
    format_rows(out, &table, top->first_line, top->first_line + height);
}

/* What wraps is wiped by the next line, even an empty one. */
static void draw_line(int number, const char *text, attr_t attributes)
{
    size_t length = strlen(text);
    g_autofree chtype *cells = g_new0(chtype, length + 1);

    move(number, 0);
    clrtoeol();
    if (!g_str_is_ascii(text)) {
        attrset(attributes);
        addstr(text);
        return;
    }
    /* addstr() asks the locale about each character, which is slow. */
    for (size_t i = 0; i < length; i++) {
        cells[i] = text[i] | attributes;
    }
    addchstr(cells);
}

static void draw(Top *top)
{
    g_autoptr(GString) out = g_string_new(NULL);
    g_auto(GStrv) lines = NULL;

    if (!top->report) {
        g_string_append(out, "Counting...    " HELP);
    } else if (top->shows_legend) {
        output_legend(out, top->columns);
    } else {
        format_screen(out, top);
    }
    lines = g_strsplit(out->str, "\n", -1);
    erase();
    for (int i = 0; lines[i] && i < LINES; i++) {
        bool is_table = top->report && !top->shows_legend;

        draw_line(i, lines[i],
                  is_table && i == LINE_HEADING ? A_REVERSE :
                  is_table && i == LINE_VERDICT ? A_BOLD : A_NORMAL);
    }
    if (move(g_strv_length(lines), 0) == OK) {
        clrtobot();
    }
    refresh();
}

static void press(Top *top, int key)
{
    int page = MAX(LINES - LINE_FIRST_ROW, 1);

    switch (key) {
    case 'q':
        monitor_quit(top->monitor);
        break;
    case 'e':
        top->shows_legend = !top->shows_legend;
        break;
    case '<':
        top->sort_column -= top->sort_column > 0;
        break;
    case '>':
        top->sort_column++;
        break;
    case KEY_LEFT:
        top->first_column -= top->first_column > 0;
        break;
    case KEY_RIGHT:
        top->first_column++;
        break;
    case KEY_UP:
    case KEY_DOWN:
        top->first_line += key == KEY_UP ? -1 : 1;
        break;
    case KEY_PPAGE:
    case KEY_NPAGE:
        top->first_line += key == KEY_PPAGE ? -page : page;
        break;
    }
}

static gboolean read_keys(int fd, GIOCondition condition, void *opaque)
{
    Top *top = opaque;

    if (condition & (G_IO_HUP | G_IO_ERR)) {
        monitor_quit(top->monitor);
        return G_SOURCE_REMOVE;
    }
    for (int key; (key = getch()) != ERR;) {
        press(top, key);
    }
    if (top->report) {
        sort_rows(top);
    }
    draw(top);
    return G_SOURCE_CONTINUE;
}

static gboolean resize(void *top)
{
    struct winsize size;

    if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && size.ws_row) {
        resizeterm(size.ws_row, size.ws_col);
        draw(top);
    }
    return G_SOURCE_CONTINUE;
}

static gboolean update(void *opaque)
{
    Top *top = opaque;

    take_report(top);
    if (top->batch) {
        print_batch(top);
    } else {
        draw(top);
    }
    if (++top->reports == top->count) {
        monitor_quit(top->monitor);
    }
    return G_SOURCE_CONTINUE;
}

/* NULL if the terminal cannot show a table that stays in place. */
static SCREEN *open_screen(Top *top)
{
    SCREEN *screen;

    if (!isatty(STDOUT_FILENO) || !g_strcmp0(g_getenv("TERM"), "dumb")) {
        return NULL;
    }
    /* First, or curses would take the signal for itself. */
    g_unix_signal_add(SIGWINCH, resize, top);
    screen = newterm(NULL, stdout, stdin);
    if (!screen) {
        g_source_remove_by_user_data(top);
        return NULL;
    }
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    if (isatty(STDIN_FILENO)) {
        g_unix_fd_add(STDIN_FILENO, G_IO_IN | G_IO_HUP | G_IO_ERR, read_keys,
                      top);
    }
    draw(top);
    return screen;
}

int cli_top(int argc, char **argv)
{
    Top top = { .delay = DEFAULT_DELAY };
    MonitorOptions options = {};
    const GOptionEntry entries[] = {
        MONITOR_EVENT_OPTION(options),
        MONITOR_COUNTERS_OPTION(options),
        MONITOR_BY_OPTION(options),
        { "delay", 'd', 0, G_OPTION_ARG_DOUBLE, &top.delay,
          "Update every SECONDS, not every 2", "SECONDS" },
        { "count", 'n', 0, G_OPTION_ARG_INT, &top.count,
          "Print N updates as plain text, and end", "N" },
        { "batch", 'b', 0, G_OPTION_ARG_NONE, &top.batch,
          "Print plain text, as when the output is no terminal" },
        { NULL }
    };
    g_autoptr(Monitor) monitor = NULL;
    SCREEN *screen;

    cli_parse(&argc, &argv, entries, 0, G_MAXINT);
    if (isnan(top.delay) || top.delay < MIN_DELAY || top.delay > MAX_DELAY) {
        cli_usage_error("-d takes " G_STRINGIFY(MIN_DELAY) " to "
                        G_STRINGIFY(MAX_DELAY) " seconds");
    }
    if (top.count < 0) {
        cli_usage_error("-n takes a number above 0");
    }
    options.interval_ms = top.delay * 1000;
    options.guests = argv + 1;
    monitor = top.monitor = monitor_new(&options);
    if (!monitor) {
        return EXIT_FAILURE;
    }
    screen = top.batch || top.count ? NULL : open_screen(&top);
    top.batch = !screen;
    g_timeout_add(options.interval_ms, update, &top);
    monitor_run(monitor, NULL);
    if (screen) {
        endwin();
        delscreen(screen);
    }
    clear_report(&top);
    return top.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
