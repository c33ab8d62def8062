/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A report as a table for people. */
#include <string.h>

#include "../common/common.h"
#include "output.h"

#define TIME_WIDTH 9
#define PID_WIDTH 7
#define NUMBER_WIDTH 5
#define NAME_HEADING "GUEST"
#define PROGRAM_INDENT "  "
#define ENDED_MARK " (ended)"

static char *row_name(const Row *row)
{
    return row->program ?
           g_strconcat(PROGRAM_INDENT, row->program, NULL) :
           g_strconcat(row->guest->label, row->ended ? ENDED_MARK : "", NULL);
}

unsigned table_name_width(const GPtrArray *rows, unsigned limit)
{
    unsigned width = strlen(NAME_HEADING);

    for (unsigned i = 0; rows && i < rows->len; i++) {
        const Row *row = rows->pdata[i];
        g_autofree char *name = row_name(row);
        unsigned own = cli_text_width(name, strlen(name));
        unsigned programs = table_name_width(row->programs, limit);

        width = MAX(width, MAX(own, programs));
    }
    return MIN(width, limit);
}

unsigned table_column_width(const Column *column)
{
    return 1 + MAX(strlen(column->heading), NUMBER_WIDTH);
}

unsigned table_fixed_width(const Table *table)
{
    return (table->with_time ? TIME_WIDTH + 1 : 0) + PID_WIDTH + 1 +
           table->name_width;
}

static void append_name(GString *out, const Table *table, const char *name)
{
    const char *end = name + strlen(name);
    unsigned width = cli_text_width(name, end - name);
    bool cut = table->cut_names && width > table->name_width;

    while (cut && width >= table->name_width) {
        end = g_utf8_prev_char(end);
        width = cli_text_width(name, end - name);
    }
    g_string_append_printf(out, " %.*s%-*s", (int)(end - name), name,
                           (int)(MAX(table->name_width, width) - width),
                           cut ? "+" : "");
}

/* Three digits and a prefix of SI. */
static void format_rate(char *text, size_t size, double rate)
{
    const char *prefix = " kMGTPE";

    for (; rate >= 999.5 && prefix[1]; prefix++) {
        rate /= 1000;
    }
    if (*prefix == ' ') {
        g_snprintf(text, size, "%.*f", rate && rate < 9.95, rate);
    } else {
        g_snprintf(text, size, "%.*f%c", (rate < 9.995) + (rate < 99.95), rate,
                   *prefix);
    }
}

static void append_value(GString *out, const Column *column, Value value)
{
    static const char *const marks[] = {
        [STATE_UNDEFINED] = "-",
        [STATE_NOT_COUNTED] = "?",
        [STATE_NOT_SUPPORTED] = "n/a",
    };
    char text[G_ASCII_DTOSTR_BUF_SIZE];

    if (value.state != STATE_KNOWN) {
        g_strlcpy(text, marks[value.state], sizeof(text));
    } else if (column->formula == FORMULA_RATE ||
               column->formula == FORMULA_EXITS) {
        format_rate(text, sizeof(text), value.number);
    } else {
        g_snprintf(text, sizeof(text), "%.*f",
                   column->formula == FORMULA_RATIO ? 2 : value.number < 999.95,
                   value.number);
    }
    g_string_append_printf(out, " %*s", table_column_width(column) - 1, text);
}

void table_heading(GString *out, const Table *table)
{
    if (table->with_time) {
        g_string_append_printf(out, "%*s ", TIME_WIDTH, "TIME");
    }
    /* What the kernel vouches for comes first, so no name can displace it. */
    g_string_append_printf(out, "%*s", PID_WIDTH, "PID");
    append_name(out, table, NAME_HEADING);
    for (unsigned i = 0; i < table->columns->len; i++) {
        const Column *column = table->columns->pdata[i];

        g_string_append_printf(out, "%*s", table_column_width(column),
                               column->heading);
    }
    g_string_append(out, "  WAITS-FOR\n");
}

static void start_line(GString *out, const Table *table, pid_t pid)
{
    if (table->with_time) {
        g_string_append_printf(out, "%*.3f ", TIME_WIDTH,
                               table->report->time / NS_PER_SECOND);
    }
    /* With no digits asked for, 0 is blank. */
    g_string_append_printf(out, "%*.0d", PID_WIDTH, pid);
}

void table_line(GString *out, const Table *table, const Row *row)
{
    g_autofree char *name = row_name(row);
    g_autofree char *cause = row_main_cause(row);

    start_line(out, table, row->program ? 0 : row->guest->pid);
    append_name(out, table, name);
    for (unsigned i = 0; i < table->columns->len; i++) {
        const Column *column = table->columns->pdata[i];

        append_value(out, column, column_value(column, table->report, row));
    }
    if (cause) {
        g_string_append_printf(out, "  %s", cause);
    }
    g_string_append_c(out, '\n');
}

void table_note(GString *out, const Table *table, const Row *row)
{
    start_line(out, table, 0);
    g_string_append_printf(out, " " PROGRAM_INDENT "(no programs: %s)\n",
                           row->no_programs);
}

void output_table(GString *out, const Table *table)
{
    table_heading(out, table);
    for (unsigned i = 0; i < table->rows->len; i++) {
        const Row *row = table->rows->pdata[i];

        table_line(out, table, row);
        for (unsigned j = 0; row->programs && j < row->programs->len; j++) {
            table_line(out, table, row->programs->pdata[j]);
        }
        if (row->no_programs) {
            table_note(out, table, row);
        }
    }
}

void output_legend(GString *out, const GPtrArray *columns)
{
    for (unsigned i = 0; i < columns->len; i++) {
        const Column *column = columns->pdata[i];

        g_string_append_printf(out, "%-10s %s", column->heading,
                               column->source);
        if (column->refusal) {
            g_string_append_printf(out, " (not supported: %s)",
                                   column->refusal);
        }
        g_string_append_c(out, '\n');
    }
}
