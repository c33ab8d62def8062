/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which events are valid, and their names. */
#include "event/event.h"

static void test_flags(void)
{
    for (uint32_t flags = 0; flags < 64; flags++) {
        VPerfEvent hardware = { VIRTIO_PERF_TYPE_HARDWARE, flags };
        VPerfEvent vcpu = { VIRTIO_PERF_TYPE_VCPU, flags };
        VPerfEvent exits = { vcpu.type, flags, VIRTIO_PERF_VCPU_EXITS };
        uint32_t modes = flags & ~VIRTIO_PERF_EVENT_SAMPLING;
        uint32_t batched_modes = flags ^ (VIRTIO_PERF_EVENT_SAMPLING |
                                          VIRTIO_PERF_EVENT_BATCH);

        g_assert_cmpint(vperf_event_is_valid(&hardware), ==,
                        (modes >= 1 && modes <= VIRTIO_PERF_EVENT_HOST) ||
                        (batched_modes >= 1 &&
                         batched_modes < VIRTIO_PERF_EVENT_HOST));
        g_assert_cmpint(vperf_event_is_valid(&vcpu), ==, modes == 0);
        g_assert_cmpint(vperf_event_is_valid(&exits), ==,
                        modes <= VIRTIO_PERF_EVENT_KERNEL);
    }
}

static void test_out_of_range(void)
{
    static const VPerfEvent events[] = {
        { 4, 1, 0 }, { 1, 1, 10 }, { 1, 1, 1ULL << 32 },
        { VIRTIO_PERF_TYPE_VCPU, 0, VIRTIO_PERF_VCPU_COUNT },
        { 2, 1, 7 }, { 2, 1, 0x300 }, { 2, 1, 0x20000 }, { 2, 1, 1ULL << 48 },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(events); i++) {
        g_assert_false(vperf_event_is_valid(&events[i]));
    }
}

static void test_round_trip(void)
{
    for (unsigned i = 0; i < VPERF_NAMED_EVENTS; i++) {
        VPerfEvent event = vperf_event_at(i);
        g_autofree char *name = vperf_event_name(&event);
        VPerfEvent found;

        g_assert_true(vperf_event_from_name(name, &found));
        g_assert_cmpuint(vperf_event_index(&found), ==, i);
        g_assert_cmphex(vperf_events_matching(name), ==, 1ULL << i);
    }
}

static void test_aliases(void)
{
    static const struct {
        const char *alias, *name;
        uint64_t config;
    } cases[] = {
        { "CPU-Cycles", "cycles", 0 },
        { "branch-instructions", "branches", 4 },
        { "idle-cycles-backend", "stalled-cycles-backend", 8 },
        { "l1i-read-miss", "L1-icache-load-misses", 0x10001 },
        { "llc-write", "LLC-stores", 0x102 },
        { "Data-TLB-speculative-load", "dTLB-prefetches", 0x203 },
        { "vm_exits", "vm_exits", 4 },
        { "r0x01A3", "r1a3", 0x1a3 },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *name = NULL;
        VPerfEvent event;

        g_assert_true(vperf_event_from_name(cases[i].alias, &event));
        name = vperf_event_name(&event);
        g_assert_cmpstr(name, ==, cases[i].name);
        g_assert_cmphex(event.config, ==, cases[i].config);
    }
}

static void test_not_names(void)
{
    static const char *const names[] = {
        "", "r", "r-1", "r10000000000000000", "cycles-", "LLC", "L2-loads",
    };
    VPerfEvent event;

    for (unsigned i = 0; i < G_N_ELEMENTS(names); i++) {
        g_assert_false(vperf_event_from_name(names[i], &event));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/event/flags", test_flags);
    g_test_add_func("/event/out-of-range", test_out_of_range);
    g_test_add_func("/event/round-trip", test_round_trip);
    g_test_add_func("/event/aliases", test_aliases);
    g_test_add_func("/event/not-names", test_not_names);
    return g_test_run();
}
