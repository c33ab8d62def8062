/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Rows, and who is to blame for their waits. */
#include "../common/common.h"
#include "report.h"

/* The least waiting, as a share of one CPU, that makes a hog. */
#define HOG_THRESHOLD 0.01
/* A hog uses at least this much more CPU than a guest that is not its rival. */
#define HOG_MARGIN 1.2

Identity *identity_new(void)
{
    static uint64_t serial;
    Identity *identity = g_rc_box_new0(Identity);

    identity->serial = ++serial;
    return identity;
}

static void identity_clear(void *opaque)
{
    Identity *identity = opaque;

    g_free(identity->name);
    g_free(identity->uuid);
    g_free(identity->label);
}

void identity_release(Identity *identity)
{
    g_rc_box_release_full(identity, identity_clear);
}

Row *row_new(const Identity *guest)
{
    Row *row = g_new0(Row, 1);

    row->guest = g_rc_box_acquire((Identity *)guest);
    row->causes = g_array_new(false, false, sizeof(Cause));
    return row;
}

void row_free(void *opaque)
{
    Row *row = opaque;

    identity_release((Identity *)row->guest);
    g_free(row->program);
    g_array_unref(row->causes);
    g_clear_pointer(&row->programs, g_ptr_array_unref);
    g_free(row->no_programs);
    g_free(row);
}

uint64_t row_cpu_time(const Row *row)
{
    uint64_t time = 0;

    for (unsigned place = 0; place < TALLY_PLACES; place++) {
        time += row->used.time[place];
    }
    return time;
}

Report *report_new(const Events *events)
{
    Report *report = g_new0(Report, 1);

    report->events = events;
    report->rows = g_ptr_array_new();
    report->all_rows = g_ptr_array_new_with_free_func(row_free);
    return report;
}

void report_free(Report *report)
{
    g_ptr_array_unref(report->rows);
    g_ptr_array_unref(report->all_rows);
    g_free(report);
}

void row_finish_causes(Row *row)
{
    Cause rest = { .kind = CAUSE_UNKNOWN, .time = row->used.wait };

    for (unsigned i = 0; i < row->causes->len; i++) {
        rest.time -= MIN(rest.time, g_array_index(row->causes, Cause, i).time);
    }
    if (rest.time) {
        g_array_append_val(row->causes, rest);
    }
}

char *row_main_cause(const Row *row)
{
    const Cause *longest = NULL;

    for (unsigned i = 0; i < row->causes->len; i++) {
        const Cause *cause = &g_array_index(row->causes, Cause, i);

        longest = longest && longest->time >= cause->time ? longest : cause;
    }
    return longest ? cause_label(longest) : NULL;
}

const char *cause_kind_name(CauseKind kind)
{
    static const char *const names[CAUSE_KINDS] = {
        [CAUSE_GUEST] = "guest",
        [CAUSE_SELF] = "self",
        [CAUSE_HOST] = "host",
        [CAUSE_IDLE] = "idle",
        [CAUSE_UNKNOWN] = "unknown",
    };

    return names[kind];
}

char *cause_label(const Cause *cause)
{
    g_autofree char *process = NULL;

    switch (cause->kind) {
    case CAUSE_GUEST:
        return g_strdup_printf("%s (pid %d)", cause->guest->guest->label,
                               cause->guest->guest->pid);
    case CAUSE_HOST:
        process = cli_printable(cause->process);
        return g_strdup_printf("%s (host)", process);
    default:
        return g_strdup_printf("(%s)", cause_kind_name(cause->kind));
    }
}

typedef struct Suspect {
    Hog worst;
    uint64_t harm;
} Suspect;

/*
 * A hog waits for its victims too, often for longer than they wait for it. So
 * only waits behind a guest that uses more CPU count against that guest.
 */
static bool is_harm(const Row *victim, const Cause *cause)
{
    return cause->kind == CAUSE_HOST ||
           (cause->kind == CAUSE_GUEST &&
            row_cpu_time(cause->guest) >= row_cpu_time(victim));
}

static const Suspect *accuse(GHashTable *suspects, const void *culprit,
                             const Row *victim, const Cause *cause)
{
    Suspect *suspect = g_hash_table_lookup(suspects, culprit);

    if (!suspect) {
        suspect = g_new0(Suspect, 1);
        g_hash_table_insert(suspects, (void *)culprit, suspect);
    }
    suspect->harm += cause->time;
    if (!suspect->worst.cause || cause->time > suspect->worst.cause->time) {
        suspect->worst = (Hog) { cause, victim };
    }
    return suspect;
}

bool report_find_hog(const Report *report, Hog *hog)
{
    g_autoptr(GHashTable) suspects = g_hash_table_new_full(NULL, NULL, NULL,
                                                           g_free);
    g_autoptr(GStringChunk) processes = g_string_chunk_new(TALLY_NAME_SIZE);
    const Suspect *worst = NULL;

    for (unsigned i = 0; i < report->rows->len; i++) {
        const Row *row = report->rows->pdata[i];

        for (unsigned j = 0; j < row->causes->len; j++) {
            const Cause *cause = &g_array_index(row->causes, Cause, j);

            if (is_harm(row, cause)) {
                const void *culprit =
                    (const void *)cause->guest ?:
                    g_string_chunk_insert_const(processes, cause->process);
                const Suspect *suspect = accuse(suspects, culprit, row, cause);

                worst = !worst || suspect->harm > worst->harm ? suspect : worst;
            }
        }
    }
    if (!worst || worst->harm < HOG_THRESHOLD * report->duration) {
        return false;
    }
    *hog = worst->worst;
    hog->rival = hog->cause->guest && row_cpu_time(hog->cause->guest) <
                                      HOG_MARGIN * row_cpu_time(hog->victim);
    return true;
}

char *report_verdict(const Report *report)
{
    g_autofree char *culprit = NULL;
    g_autofree char *victim = NULL;
    double percent;
    Hog hog;

    if (!report_find_hog(report, &hog)) {
        return g_strdup("No hog.");
    }
    culprit = cause_label(hog.cause);
    victim = cause_label(&(Cause) { CAUSE_GUEST, hog.victim });
    percent = 100.0 * hog.cause->time / hog.victim->duration;
    return hog.rival ?
           g_strdup_printf("Rivals: %s and %s, which waits %.1f%% behind it.",
                           culprit, victim, percent) :
           g_strdup_printf("Hog: %s. Victim: %s, which waits %.1f%% behind it.",
                           culprit, victim, percent);
}
