/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The tables: each guest's share, and where the most samples fell. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "../common/common.h"
#include "report.h"

#define MAX_CALLERS 8
/* A longer name is printed whole, and shifts only its own line. */
#define MAX_WIDTH 40

/* A row's labels, and then its function and that function's object. */
enum { CELL_OBJECT = COLUMN_FUNCTION + 1, CELL_COUNT };

typedef struct Row {
    const char *cells[CELL_COUNT];      /* NULL in a column that is not shown */
    uint64_t count;
    uint64_t by_context[SAMPLE_CONTEXTS];
    GPtrArray *samples;
} Row;

static const char *const titles[CELL_COUNT] = {
    "GUEST", "VCPU", "CPU", "CONTEXT", "PROGRAM", "FUNCTION", "OBJECT",
};

static guint hash_row(const void *key)
{
    const Row *row = key;

    return profile_hash(row->cells, sizeof(row->cells));
}

static gboolean rows_equal(const void *a, const void *b)
{
    const Row *first = a, *second = b;

    return !memcmp(first->cells, second->cells, sizeof(first->cells));
}

static int compare_rows(const void *a, const void *b)
{
    const Row *first = *(Row *const *)a, *second = *(Row *const *)b;

    return (first->count < second->count) - (first->count > second->count);
}

static void row_free(void *opaque)
{
    Row *row = opaque;

    g_ptr_array_unref(row->samples);
    g_free(row);
}

static Row row_of(const Sample *sample, unsigned columns)
{
    Row row = { 0 };

    for (Label label = 0; label < LABEL_COUNT; label++) {
        if (columns & 1 << label) {
            row.cells[label] = label == LABEL_GUEST ? sample_guest(sample)
                                                    : sample->labels[label];
        }
    }
    if (columns & 1 << COLUMN_FUNCTION) {
        /* With no column for the context, the name has to tell it. */
        row.cells[COLUMN_FUNCTION] = row.cells[LABEL_CONTEXT] ?
                                     sample->stack[0]->name :
                                     sample->stack[0]->tagged;
        row.cells[CELL_OBJECT] = sample->stack[0]->object;
    }
    return row;
}

/* Largest first. */
static GPtrArray *make_rows(const Profile *profile, unsigned columns)
{
    g_autoptr(GHashTable) set = g_hash_table_new(hash_row, rows_equal);
    GPtrArray *rows = g_ptr_array_new_with_free_func(row_free);

    for (unsigned i = 0; i < profile->samples->len; i++) {
        Sample *sample = profile->samples->pdata[i];
        Row wanted = row_of(sample, columns);
        Row *row = g_hash_table_lookup(set, &wanted);

        if (!row) {
            row = g_new(Row, 1);
            *row = wanted;
            row->samples = g_ptr_array_new();
            g_hash_table_add(set, row);
            g_ptr_array_add(rows, row);
        }
        row->count += sample->count;
        row->by_context[sample->context] += sample->count;
        g_ptr_array_add(row->samples, sample);
    }
    g_ptr_array_sort(rows, compare_rows);
    return rows;
}

static int width_of(const char *text)
{
    return cli_text_width(text, strlen(text));
}

static void print_cells(const char *const *cells, const int *widths)
{
    int padding = 0;

    for (unsigned i = 0; i < CELL_COUNT; i++) {
        if (widths[i]) {
            const char *text = *cells[i] ? cells[i] : "-";

            printf("%*s  %s", padding, "", text);
            padding = MAX(widths[i] - width_of(text), 0);
        }
    }
    putchar('\n');
}

static void measure(const GPtrArray *rows, unsigned count, int *widths)
{
    for (unsigned i = 0; i < count; i++) {
        const Row *row = rows->pdata[i];

        for (unsigned j = 0; j < CELL_COUNT; j++) {
            if (row->cells[j]) {
                int width = MAX(width_of(row->cells[j]), width_of(titles[j]));

                widths[j] = CLAMP(width, widths[j], MAX_WIDTH);
            }
        }
    }
}

static void print_share(const Row *row, uint64_t total)
{
    printf("%6.2f%% %9" PRIu64, 100.0 * row->count / total, row->count);
}

static void print_guests(const Profile *profile, uint64_t total)
{
    g_autoptr(GPtrArray) rows = make_rows(profile, 1 << LABEL_GUEST);

    printf("\n%7s %9s", "SHARE", "SAMPLES");
    for (Context context = 0; context < SAMPLE_CONTEXTS; context++) {
        g_autofree char *title = g_ascii_strup(context_names[context], -1);

        printf("  %12s", title);
    }
    printf("  %s\n", titles[LABEL_GUEST]);
    for (unsigned i = 0; i < rows->len; i++) {
        const Row *row = rows->pdata[i];

        print_share(row, total);
        for (Context context = 0; context < SAMPLE_CONTEXTS; context++) {
            printf("  %11.2f%%", 100.0 * row->by_context[context] / total);
        }
        printf("  %s\n", row->cells[LABEL_GUEST]);
    }
}

/* Keeps the samples with the commonest frame at a depth, and returns that. */
static const Frame *follow_commonest(GPtrArray *samples, unsigned depth)
{
    g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);
    const Frame *best = NULL;
    size_t most = 0;

    for (unsigned i = 0; i < samples->len; i++) {
        const Sample *sample = samples->pdata[i];
        const Frame *frame = depth < sample->depth ? sample->stack[depth]
                                                   : NULL;
        size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(counts, frame)) +
                       sample->count;

        g_hash_table_insert(counts, (void *)frame, GSIZE_TO_POINTER(count));
        if (count > most) {
            most = count;
            best = frame;
        }
    }
    for (unsigned i = samples->len; i--;) {
        const Sample *sample = samples->pdata[i];

        if (depth >= sample->depth || sample->stack[depth] != best) {
            g_ptr_array_remove_index_fast(samples, i);
        }
    }
    return best;
}

static void print_callers(Row *row)
{
    const Frame *caller;
    unsigned depth = 1;

    while (depth <= MAX_CALLERS + 1 &&
           (caller = follow_commonest(row->samples, depth))) {
        printf("%*s<- %s", depth == 1 ? 21 : 1, "",
               depth > MAX_CALLERS ? "..." : caller->tagged);
        depth++;
    }
    if (depth > 1) {
        putchar('\n');
    }
}

void report_table(const Profile *profile, unsigned columns, unsigned max_rows)
{
    g_autofree char *summary = profile_summary(profile);
    g_autoptr(GPtrArray) rows = make_rows(profile, columns);
    unsigned shown = MIN(rows->len, max_rows);
    uint64_t total = profile_count(profile);
    int widths[CELL_COUNT] = { 0 };

    puts(summary);
    for (unsigned i = 0; i < profile->notes->len; i++) {
        printf("Note: %s\n", (char *)profile->notes->pdata[i]);
    }
    if (!total) {
        return;
    }
    print_guests(profile, total);

    measure(rows, shown, widths);
    printf("\n%7s %9s", "SHARE", "SAMPLES");
    print_cells(titles, widths);
    for (unsigned i = 0; i < shown; i++) {
        Row *row = rows->pdata[i];

        print_share(row, total);
        print_cells(row->cells, widths);
        if (row->cells[COLUMN_FUNCTION]) {
            print_callers(row);
        }
    }
    if (shown < rows->len) {
        printf("%u more rows; --rows 0 shows all\n", rows->len - shown);
    }
}
