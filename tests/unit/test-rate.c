/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <glib.h>

#include "base/base.h"

#define START (1000 * G_USEC_PER_SEC)

static unsigned take_all(VPerfRate *rate, int64_t now)
{
    unsigned taken = 0;

    while (!vperf_rate_take(rate, now)) {
        taken++;
    }
    return taken;
}

static void test_burst(void)
{
    VPerfRate rate = { 0 };

    vperf_rate_set(&rate, 100, 5);
    g_assert_true(vperf_rate_is_rested(&rate, START));
    g_assert_cmpuint(take_all(&rate, START), ==, 5);
    g_assert_false(vperf_rate_is_rested(&rate, START + 49999));
    g_assert_true(vperf_rate_is_rested(&rate, START + 50000));

    /* Idle time earns one burst and no more. */
    g_assert_cmpuint(take_all(&rate, 2 * START), ==, 5);
}

static void test_wait_is_exact(void)
{
    VPerfRate rate = { 0 };
    int64_t wait;

    vperf_rate_set(&rate, 3, 1);
    take_all(&rate, START);
    wait = vperf_rate_take(&rate, START);
    g_assert_cmpint(wait, ==, 333334);
    g_assert_cmpint(vperf_rate_take(&rate, START + wait - 1), ==, 1);
    g_assert_cmpint(vperf_rate_take(&rate, START + wait), ==, 0);
}

static void test_steady_rate(void)
{
    static const uint32_t rates[] = { 1, 7, 2000, 25000, 300000, 1000000 };

    for (unsigned i = 0; i < G_N_ELEMENTS(rates); i++) {
        VPerfRate rate = { 0 };
        unsigned taken = 0;

        vperf_rate_set(&rate, rates[i], 20);
        take_all(&rate, START);
        for (int64_t us = 10; us <= G_USEC_PER_SEC; us += 10) {
            taken += take_all(&rate, START + us);
        }
        g_assert_cmpfloat_with_epsilon(taken, rates[i], 0.5 + rates[i] / 1e3);
    }
}

static void test_new_limit_forgives_nothing(void)
{
    VPerfRate rate = { 0 };

    vperf_rate_set(&rate, 10, 10);
    take_all(&rate, START);
    vperf_rate_set(&rate, 10, 10);
    g_assert_cmpuint(take_all(&rate, START), ==, 0);

    vperf_rate_set(&rate, 1000, 1000);
    g_assert_cmpuint(take_all(&rate, START), ==, 0);
    g_assert_cmpuint(take_all(&rate, START + 100000), ==, 100);
}

static void test_zero_means_one(void)
{
    VPerfRate rate = { 0 };

    vperf_rate_set(&rate, 0, 0);
    g_assert_cmpuint(take_all(&rate, START), ==, 1);
    g_assert_cmpint(vperf_rate_take(&rate, START), ==, G_USEC_PER_SEC);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/rate/burst", test_burst);
    g_test_add_func("/rate/wait-is-exact", test_wait_is_exact);
    g_test_add_func("/rate/steady", test_steady_rate);
    g_test_add_func("/rate/new-limit", test_new_limit_forgives_nothing);
    g_test_add_func("/rate/zero", test_zero_means_one);
    return g_test_run();
}
