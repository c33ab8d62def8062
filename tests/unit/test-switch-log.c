/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The test plays the kernel, which writes this ring backwards. */
#include <string.h>

#include "perf/perf.h"

#define PAGE 4096

typedef struct Fixture {
    VPerfSwitchLog log;
    VPerfPreemption found[VPERF_MAX_PREEMPTIONS];
    bool overrun;
} Fixture;

static void set_up(Fixture *fixture, const void *data)
{
    fixture->log.ring = g_malloc0(2 * PAGE);
    fixture->log.ring->data_offset = fixture->log.ring->data_size = PAGE;
}

static void tear_down(Fixture *fixture, const void *data)
{
    g_free(fixture->log.ring);
}

static void put_switch(VPerfRing *ring, uint16_t misc, uint64_t time)
{
    struct {
        struct perf_event_header header;
        uint64_t time;
    } record = { { PERF_RECORD_SWITCH, misc, sizeof(record) }, time };

    ring->data_head -= sizeof(record);
    memcpy((char *)ring + PAGE + ring->data_head % PAGE, &record,
           sizeof(record));
}

static void leave_cpu(Fixture *fixture, bool is_preempted, uint64_t start,
                      uint64_t length)
{
    put_switch(fixture->log.ring, PERF_RECORD_MISC_SWITCH_OUT |
               (is_preempted ? PERF_RECORD_MISC_SWITCH_OUT_PREEMPT : 0), start);
    put_switch(fixture->log.ring, 0, start + length);
}

static unsigned read_log(Fixture *fixture)
{
    return vperf_switch_log_read(&fixture->log, fixture->found,
                                 &fixture->overrun);
}

static void test_preemptions_only(Fixture *fixture, const void *data)
{
    const VPerfPreemption wanted[] = { { 500, 7 }, { 100, 3 } };

    leave_cpu(fixture, true, 100, 3);
    leave_cpu(fixture, false, 200, 50);
    leave_cpu(fixture, true, 500, 7);
    g_assert_cmpuint(read_log(fixture), ==, G_N_ELEMENTS(wanted));
    g_assert_cmpmem(fixture->found, sizeof(wanted), wanted, sizeof(wanted));
    g_assert_false(fixture->overrun);
    g_assert_cmpuint(read_log(fixture), ==, 0);
}

static void test_overwritten_sleeps_are_no_loss(Fixture *fixture,
                                                const void *data)
{
    for (unsigned i = 0; i < 1000; i++) {
        leave_cpu(fixture, false, 10 * i, 1);
    }
    leave_cpu(fixture, true, 20000, 5);
    g_assert_cmpuint(read_log(fixture), ==, 1);
    g_assert_cmpuint(fixture->found[0].start, ==, 20000);
    g_assert_false(fixture->overrun);
}

static void test_overrun(Fixture *fixture, const void *data)
{
    unsigned count;

    for (unsigned i = 1; i <= 1000; i++) {
        leave_cpu(fixture, true, 10 * i, 1);
    }
    count = read_log(fixture);
    g_assert_true(fixture->overrun);
    g_assert_cmpuint(count, >, VPERF_MAX_PREEMPTIONS / 2);
    for (unsigned i = 0; i < count; i++) {
        g_assert_cmpuint(fixture->found[i].start, ==, 10 * (1000 - i));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/switch-log/preemptions-only", Fixture, NULL, set_up,
               test_preemptions_only, tear_down);
    g_test_add("/switch-log/overwritten-sleeps", Fixture, NULL, set_up,
               test_overwritten_sleeps_are_no_loss, tear_down);
    g_test_add("/switch-log/overrun", Fixture, NULL, set_up, test_overrun,
               tear_down);
    return g_test_run();
}
