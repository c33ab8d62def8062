/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A report as text. Each function appends whole lines, safe on a terminal. */
#ifndef VPERF_MONITOR_OUTPUT_H
#define VPERF_MONITOR_OUTPUT_H

#include <stdio.h>

#include "columns.h"

typedef struct Table {
    const Report *report;
    const GPtrArray *columns;
    const GPtrArray *rows;
    bool with_time;
    unsigned name_width;    /* longer names push the rest of their row aside */
    bool cut_names;         /* or are cut */
} Table;

/* How wide its names are, up to a limit. */
unsigned table_name_width(const GPtrArray *rows, unsigned limit);
/* Of one column, and of what precedes the columns. */
unsigned table_column_width(const Column *column);
unsigned table_fixed_width(const Table *table);

void table_heading(GString *out, const Table *table);
/* One line, for a guest or a program. */
void table_line(GString *out, const Table *table, const Row *row);
/* Says why a guest is not split by its programs. */
void table_note(GString *out, const Table *table, const Row *row);
/* The heading, and every guest with its programs. */
void output_table(GString *out, const Table *table);

/* Says what is behind each column. */
void output_legend(GString *out, const GPtrArray *columns);

void output_json(GString *out, const Report *report, const GPtrArray *columns);

void output_csv_heading(GString *out, const Report *report,
                        const GPtrArray *columns);
void output_csv(GString *out, const Report *report, const GPtrArray *columns);

/* Says why it fails, unless the reader has gone. NULL is stdout's path. */
bool output_write(const GString *text, FILE *file, const char *path);

#endif
