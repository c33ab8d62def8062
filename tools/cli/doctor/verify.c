/* SPDX-License-Identifier: GPL-2.0-or-later */
/* doctor --verify: counts loops whose results are known. */
#include <inttypes.h>

#include "../common/common.h"
#include "checks.h"
#include "loops.h"

/* Enough to drown the instructions around a loop. */
#define ROUNDS 2000000

/* The longest cache line of either architecture's usual cores. */
#define LINE_SIZE 128
/* Within every first-level data cache, and beyond every one. */
#define SMALL_RING_SIZE (4 * 1024)
#define LARGE_RING_SIZE (2 * 1024 * 1024)

typedef struct Line {
    const struct Line *next;
    char padding[LINE_SIZE - sizeof(void *)];
} Line;

typedef struct Check {
    const char *event;
    const char *loop;
    Workload *workload;
    size_t ring_size;
    unsigned min, max;  /* for 1000 rounds */
} Check;

static void multiply(const void *ring)
{
    multiply_loop(ROUNDS);
}

static void toss_coins(const void *ring)
{
    coin_loop(ROUNDS);
}

static void chase(const void *ring)
{
    chase_loop(ROUNDS, ring);
}

/*
 * Instructions and branches are architectural. The rest depend on the core, so
 * each kind has a loop that must count high and one that must count low.
 */
static const Check checks[] = {
    { "instructions", "multiplications", multiply, 0, 2997, 3003 },
    /* A multiplication takes a few cycles on any core. */
    { "cycles", "multiplications", multiply, 0, 1000, 16000 },
    { "branches", "multiplications", multiply, 0, 999, 1001 },
    { "branch-misses", "multiplications", multiply, 0, 0, 10 },
    { "branch-misses", "random branches", toss_coins, 0, 350, 750 },
    { "L1-dcache-loads", "loads from 4 KiB", chase, SMALL_RING_SIZE,
      950, 1250 },
    { "L1-dcache-load-misses", "loads from 4 KiB", chase, SMALL_RING_SIZE,
      0, 50 },
    /* Prefetches and page walks may count as well. */
    { "L1-dcache-load-misses", "loads from 2 MiB", chase, LARGE_RING_SIZE,
      750, 8000 },
};

/* One cycle through all lines, by Sattolo's shuffle, to defeat prefetchers. */
static Line *make_ring(size_t size)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    size_t length = size / sizeof(Line);
    Line *ring = g_new0(Line, length);

    for (size_t i = 0; i < length; i++) {
        ring[i].next = &ring[i];
    }
    for (size_t i = length; i-- > 1;) {
        Line *other = &ring[g_rand_int_range(random, 0, i)];
        const Line *next = ring[i].next;

        ring[i].next = other->next;
        other->next = next;
    }
    return ring;
}

static Verdict run_check(const Check *check)
{
    g_autofree Line *ring = make_ring(check->ring_size);
    g_autofree char *subject =
        g_strdup_printf("%s in %s", check->event, check->loop);
    uint64_t min = (uint64_t)check->min * ROUNDS / 1000;
    uint64_t max = (uint64_t)check->max * ROUNDS / 1000;
    g_autofree char *obstacle = NULL;
    VPerfEvent event;
    uint64_t count;
    bool right;

    if (!vperf_event_from_name(check->event, &event)) {
        g_assert_not_reached();
    }
    obstacle = doctor_count(&event, check->workload, ring, &count);
    if (obstacle) {
        doctor_report(VERDICT_UNTESTED, subject, "%s", obstacle);
        return VERDICT_UNTESTED;
    }
    right = count >= min && count <= max;
    doctor_report(right ? VERDICT_OK : VERDICT_PROBLEM, subject,
                  "counted %" PRIu64 ", expected %" PRIu64 " to %" PRIu64 "%s",
                  count, min, max,
                  right ? "" : "; do not trust this event on this host");
    return right ? VERDICT_OK : VERDICT_PROBLEM;
}

void doctor_verify(void)
{
    unsigned tally[VERDICT_PROBLEM + 1] = { 0 };

    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        tally[run_check(&checks[i])]++;
    }
    cli_print("%u right, %u wrong, %u untested", tally[VERDICT_OK],
              tally[VERDICT_PROBLEM], tally[VERDICT_UNTESTED]);
}
