/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events on CPUs that no test host has, scaling, and the naming of hogs. */
#include "monitor/columns.h"

#define SECOND 1000000000ULL
#define PERCENT (SECOND / 100)

static const Column *find_column(const GPtrArray *columns, const char *key)
{
    for (unsigned i = 0; i < columns->len; i++) {
        if (g_str_equal(((Column *)columns->pdata[i])->key, key)) {
            return columns->pdata[i];
        }
    }
    return NULL;
}

static void assert_source(const char *model, const char *choice,
                          const char *key, const char *source)
{
    char *choices[] = { (char *)choice, NULL };
    Events events = { .host.core_types = 1 };
    g_autoptr(Report) report = report_new(&events);
    g_autoptr(GPtrArray) columns = NULL;
    const Column *column;

    g_strlcpy(events.host.model, model, sizeof(events.host.model));
    g_assert_true(events_choose(&events, choices, NULL));
    columns = columns_new(report);
    column = find_column(columns, key);
    g_assert_cmpstr(column ? column->source : NULL, ==, source);
    events_clear(&events);
}

static void test_defaults(void)
{
    static const char memory[] = "memory_accesses_per_second";

    assert_source("GenuineIntel-6-8F", NULL, "l2_miss_percent",
                  "l2_rqsts.miss / l2_rqsts.references");
    assert_source("GenuineIntel-6-8F", NULL, memory,
                  "LLC-load-misses + LLC-store-misses");
    assert_source("GenuineIntel-6-AF", NULL, "l2_miss_percent", "no event");
    assert_source("AuthenticAMD-25-11", NULL, "l2_hit_percent",
                  "1 - cache-misses / cache-references");
    assert_source("AuthenticAMD-25-11", "memory-writes=r1", memory,
                  "ls_any_fills_from_sys.dram_io + r1");
    assert_source("AuthenticAMD-21-2", NULL, "l2_hit_percent", "no event");
}

static void test_choices(void)
{
    static const char model[] = "GenuineIntel-6-6A";

    assert_source(model, "L2-Misses=cpu/event=0x24,umask=0x3f/, l2-accesses=r1",
                  "l2_miss_percent", "cpu/event=0x24,umask=0x3f/ / r1");
    assert_source(model, "cpu-cycles,instructions", "ipc",
                  "instructions / cpu-cycles");
    assert_source(model, "cycles,instructions", "l1d_hit_percent", NULL);
    assert_source(model, "cycles:u,instructions", "ipc", NULL);
    assert_source(model, "cpu/event=1/k", "cpu/event=1/k_per_second",
                  "cpu/event=1/k");
}

static Row *add_guest(Report *report, const char *label, unsigned cpu_percent)
{
    Identity *guest = identity_new();
    Row *row = row_new(guest);

    guest->label = g_strdup(label);
    guest->pid = report->rows->len + 1;
    guest->kvm = true;
    identity_release(guest);
    row->duration = report->duration = SECOND;
    row->used.time[TALLY_GUEST_MODE] = cpu_percent * PERCENT;
    g_ptr_array_add(report->rows, row);
    g_ptr_array_add(report->all_rows, row);
    return row;
}

static void test_scaling(void)
{
    Events events = { .count = 2 };
    g_autoptr(Report) report = report_new(&events);
    Row *row = add_guest(report, "a", 40);

    row->used.counts[0] = 1000;
    row->used.counted[0] = 10 * PERCENT;
    g_assert_cmpfloat(event_estimate(report, row, 0).number, ==, 4000);
    g_assert_cmpint(event_estimate(report, row, 1).state, ==,
                    STATE_NOT_COUNTED);
}

static void test_unknown_vcpus(void)
{
    Events events = { .only_listed = true };
    g_autoptr(Report) report = report_new(&events);
    g_autoptr(GPtrArray) columns = columns_new(report);
    const Column *cpu = find_column(columns, "cpu_percent");
    const Column *io = find_column(columns, "io_percent");
    Row *row = add_guest(report, "a", 0);
    Identity *guest = (Identity *)row->guest;

    guest->kvm = false;
    row->used.time[TALLY_IO] = 90 * PERCENT;
    g_assert_cmpint(column_value(io, report, row).state, ==,
                    STATE_NOT_SUPPORTED);
    g_assert_cmpfloat_with_epsilon(column_value(cpu, report, row).number, 90,
                                   0.01);
    guest->vcpus = 1;
    g_assert_cmpfloat_with_epsilon(column_value(io, report, row).number, 90,
                                   0.01);
}

static void add_wait(Row *victim, const Row *culprit, unsigned percent)
{
    Cause cause = { CAUSE_GUEST, culprit, .time = percent * PERCENT };

    g_array_append_val(victim->causes, cause);
}

static void assert_verdict(const Report *report, const char *expected)
{
    g_autofree char *verdict = report_verdict(report);

    g_assert_cmpstr(verdict, ==, expected);
}

static void test_hog(void)
{
    g_autoptr(Report) report = report_new(NULL);
    Row *light = add_guest(report, "light", 10);
    Row *heavy = add_guest(report, "heavy", 400);
    Row *twin = add_guest(report, "twin", 390);
    Cause backup = { CAUSE_HOST, NULL, "tar\033", 90 * PERCENT };

    add_wait(heavy, light, 40);
    assert_verdict(report, "No hog.");
    add_wait(light, heavy, 5);
    assert_verdict(report, "Hog: heavy (pid 2). Victim: light (pid 1), which "
                   "waits 5.0% behind it.");
    add_wait(twin, heavy, 50);
    assert_verdict(report, "Rivals: heavy (pid 2) and twin (pid 3), which "
                   "waits 50.0% behind it.");
    g_array_append_val(heavy->causes, backup);
    assert_verdict(report, "Hog: tar\\x1b (host). Victim: heavy (pid 2), which "
                   "waits 90.0% behind it.");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/monitor/defaults", test_defaults);
    g_test_add_func("/monitor/choices", test_choices);
    g_test_add_func("/monitor/scaling", test_scaling);
    g_test_add_func("/monitor/unknown-vcpus", test_unknown_vcpus);
    g_test_add_func("/monitor/hog", test_hog);
    return g_test_run();
}
