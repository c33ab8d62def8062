/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf trace: the bound on a guest's clock, and a page's records. */
#include <math.h>
#include <stdlib.h>

#include "trace/page.h"
#include "trace/timeline.h"

#define SECOND INT64_C(1000000000)
#define ERROR_NS 2000

/* The host's clock is ahead, 30 ppm fast, and wanders by 50 us. */
static int64_t true_host_time(int64_t guest_ns)
{
    return guest_ns + 5 * SECOND + guest_ns / 33333 +
           (int64_t)(50000 * sin((double)guest_ns / (600.0 * SECOND)));
}

static void add(Timeline *timeline, int64_t guest_ns, int64_t host_ns)
{
    VPerfClockFrame sample = { guest_ns, host_ns, ERROR_NS };

    g_assert_true(timeline_add(timeline, &sample, NULL));
}

static void assert_bound_holds(const Timeline *timeline, int seconds,
                               GRand *rand)
{
    for (int i = 0; i < 10000; i++) {
        int64_t ns = (int64_t)g_rand_double_range(rand, 0, seconds * 1e9);

        g_assert_cmpint(llabs((int64_t)timeline_convert(timeline, ns) -
                              true_host_time(ns)),
                        <=, timeline_error_ns(timeline, false));
    }
}

static void test_bound(void)
{
    const int seconds = 30000;
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    Timeline timeline = { 0 };

    for (int64_t ns = 0; ns <= seconds * SECOND; ns += SECOND) {
        add(&timeline, ns, true_host_time(ns) +
            g_rand_int_range(rand, -ERROR_NS / 2, ERROR_NS / 2));
        if (ns == 1000 * SECOND) {
            g_assert_cmpuint(timeline_error_ns(&timeline, false), ==, ERROR_NS);
            g_assert_cmpuint(timeline_error_ns(&timeline, true), >, 30000);
            assert_bound_holds(&timeline, 1000, rand);
        }
    }
    g_assert_cmpuint(timeline.count, <, seconds / 2);
    assert_bound_holds(&timeline, seconds, rand);
    for (unsigned limit = 1000; limit >= 2; limit /= 5) {
        timeline_thin(&timeline, limit);
        g_assert_cmpuint(timeline.count, <=, limit);
        assert_bound_holds(&timeline, seconds, rand);
    }
    timeline_clear(&timeline);
}

static void test_pause_widens_bound(void)
{
    Timeline timeline = { 0 };

    add(&timeline, SECOND, SECOND);
    add(&timeline, 2 * SECOND, 9 * SECOND);
    g_assert_cmpuint(timeline_error_ns(&timeline, false), >=, 7 * SECOND);
    g_assert_false(timeline_add(&timeline, &(VPerfClockFrame) { SECOND },
                                NULL));
    timeline_clear(&timeline);
}

#define HEAD(type, delta) ((delta) << 5 | (type))

static void test_records(void)
{
    const uint32_t words[1024] = {
        1000, 0, 3U << 30 | 18 * 4, 0,
        HEAD(2, 5), 11, 0,
        HEAD(29, 2), 8, 0,          /* an event that a filter discarded */
        HEAD(30, 1), 1,             /* 2^27 + 1 later */
        HEAD(0, 0), 16, 12, 0, 0,
        HEAD(31, 7), 0,             /* at 7 */
        HEAD(2, 1), 13, 0,
        42, 0,
    };
    const struct {
        uint64_t time_ns;
        size_t size;
    } expected[] = { { 1005, 8 }, { 1008 + (1 << 27), 12 }, { 8, 8 } };
    TraceEvent event;
    TracePage page;

    trace_page_open(&page, (const uint8_t *)words, sizeof(words));
    g_assert_true(page.follows_gap);
    g_assert_cmpuint(page.lost, ==, 42);
    for (unsigned i = 0; i < G_N_ELEMENTS(expected); i++) {
        g_assert_true(trace_page_next(&page, &event));
        g_assert_cmpuint(trace_event_id(&event), ==, 11 + i);
        g_assert_cmpuint(event.time_ns, ==, expected[i].time_ns);
        g_assert_cmpuint(event.size, ==, expected[i].size);
    }
    g_assert_false(trace_page_next(&page, &event));
    g_assert_false(page.is_malformed);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/trace/timeline/bound", test_bound);
    g_test_add_func("/trace/timeline/pause", test_pause_widens_bound);
    g_test_add_func("/trace/page/records", test_records);
    return g_test_run();
}
