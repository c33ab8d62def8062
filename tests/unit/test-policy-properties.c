/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Random policies against a second opinion. Repeat a run with --seed. */
#include <fnmatch.h>

#include "event/event.h"
#include "policy-helpers.h"

#define ROUNDS 300

/* A name with its head or its tail replaced by a star. */
static char *random_glob(void)
{
    VPerfEvent event =
        vperf_event_at(g_test_rand_int_range(0, VPERF_NAMED_EVENTS));
    g_autofree char *name = vperf_event_name(&event);
    int cut = g_test_rand_int_range(0, strlen(name));

    return g_test_rand_bit() ? g_strdup_printf("%.*s*", cut, name)
                             : g_strconcat("*", name + cut, NULL);
}

static bool matches(const char *glob, const char *name)
{
    static const char *const aliases[][2] = {
        { "cycles", "cpu-cycles" },
        { "branches", "branch-instructions" },
        { "stalled-cycles-frontend", "idle-cycles-frontend" },
        { "stalled-cycles-backend", "idle-cycles-backend" },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(aliases); i++) {
        if (g_str_equal(name, aliases[i][0]) &&
            !fnmatch(glob, aliases[i][1], FNM_CASEFOLD)) {
            return true;
        }
    }
    return !fnmatch(glob, name, FNM_CASEFOLD);
}

static void test_globs(void)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        g_autofree char *a = random_glob();
        g_autofree char *b = random_glob();
        g_autofree char *deny = random_glob();
        g_autofree char *text =
            g_strdup_printf("[events]\ndeny = %s\nallow = %s; %s", deny, a, b);
        g_autoptr(VPerfPolicy) policy = parse(text);

        for (unsigned i = 0; i < VPERF_NAMED_EVENTS; i++) {
            VPerfEvent event = vperf_event_at(i);
            g_autofree char *name = vperf_event_name(&event);

            g_assert_cmpint(allows(policy, name), ==,
                            (matches(a, name) || matches(b, name)) &&
                            !matches(deny, name));
        }
        /* A code is allowed only as an event that is allowed by name. */
        if (allows_for(policy, raw(round), INTEL, INTEL)) {
            VPerfEvent generic = vperf_event_as_generic(INTEL, raw(round));
            g_autofree char *name = vperf_event_name(&generic);

            g_assert_cmpuint(generic.type, !=, VIRTIO_PERF_TYPE_RAW);
            g_assert_false(matches(deny, name));
        }
        g_assert_cmpint(allows(policy, "r3c"), ==, allows(policy, "cycles"));
    }
}

/* On AMD, where no 16-bit code is refused for itself. */
static void test_masks(void)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        unsigned mask = g_test_rand_int_range(0, 0x10000);
        unsigned config = g_test_rand_int() & mask;
        bool inv = g_test_rand_bit(), cmask = g_test_rand_bit();
        bool edge = g_test_rand_bit();
        g_autofree char *text =
            g_strdup_printf("[raw a]\nmodel = " AMD "\nconfig = 0x%x\n"
                            "mask = 0x%x\nmay-set = %s;%s;%s", config, mask,
                            inv ? "inv" : "", cmask ? "cmask" : "",
                            edge ? "edge" : "");
        g_autoptr(VPerfPolicy) policy = parse(text);
        uint64_t code = config | (g_test_rand_int_range(0, 0x10000) & ~mask);

        g_assert_true(allows_for(policy, raw(code), AMD, AMD));
        for (unsigned bit = 0; bit < 64; bit++) {
            bool expected = (bit < 16 && !(mask >> bit & 1)) ||
                            (bit == 18 && edge) || (bit == 23 && inv) ||
                            (bit / 8 == 3 && cmask);

            g_assert_cmpint(allows_for(policy, raw(code ^ 1ULL << bit), AMD,
                                       AMD), ==, expected);
        }
    }
}

static void test_longest_denial(void)
{
    g_autoptr(VPerfPolicy) policy = parse("");
    VPerfEvent event = raw(0xff00ff84ffff);

    event.flags = VIRTIO_PERF_EVENT_HOST;
    assert_denial(policy, event, "[scope]", "and [scope] hypervisor = true");
    g_assert_false(allows_for(policy, event, "GenuineIntel-270-FF", NULL));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/policy-properties/globs", test_globs);
    g_test_add_func("/policy-properties/masks", test_masks);
    g_test_add_func("/policy-properties/longest-denial", test_longest_denial);
    return g_test_run();
}
