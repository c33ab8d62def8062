/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Named events, scope, limits and the presets. */
#include "policy-helpers.h"

static VPerfPolicy *preset(const char *name)
{
    g_autofree char *path = g_build_filename(g_getenv("POLICIES"), name, NULL);
    g_autoptr(GError) error = NULL;
    VPerfPolicy *policy = vperf_policy_load(path, &error);

    g_assert_no_error(error);
    return policy;
}

static void test_builtin(void)
{
    g_autoptr(VPerfPolicy) policy = vperf_policy_load(NULL, NULL);
    VPerfLimits limits = { 64, 0, 4096, 8192, 500, 25000 };

    for (unsigned i = 0; i < VPERF_NAMED_EVENTS; i++) {
        VPerfEvent event = vperf_event_at(i);
        g_autofree char *name = vperf_event_name(&event);

        g_assert_cmpint(allows(policy, name), !=, g_regex_match_simple(
            "^(LLC-|node-|cache-|bus-|vm_|vcpu_(?!clock))", name, 0, 0));
    }
    /* The first is the code of cycles. */
    g_assert_true(allows(policy, "r3c"));
    g_assert_false(allows(policy, "r13c"));
    g_assert_false(allows(policy, "r1a3"));
    g_assert_null(vperf_policy_path(policy));
    g_assert_cmpmem(vperf_policy_limits(policy), sizeof(limits),
                    &limits, sizeof(limits));
}

static void test_default_preset(void)
{
    g_autoptr(VPerfPolicy) builtin = vperf_policy_load(NULL, NULL);
    g_autoptr(VPerfPolicy) policy = preset("default.conf");
    g_autofree char *expected = vperf_policy_describe(builtin);
    g_autofree char *actual = vperf_policy_describe(policy);

    assert_contains(expected, "events: cycles instructions branches ");
    assert_contains(expected, "scope: the guest only");
    g_assert_cmpstr(actual, ==, expected);
}

static void test_other_presets(void)
{
    g_autoptr(VPerfPolicy) cache = preset("cache-studies.conf");
    g_autoptr(VPerfPolicy) developer = preset("developer.conf");

    g_assert_true(allows(cache, "LLC-load-misses"));
    g_assert_false(allows(cache, "vm_exits"));
    g_assert_false(allows(cache, "r1a3"));
    g_assert_true(allows(developer, "vm_exits"));
    g_assert_true(allows(developer, "r28401a3"));
    g_assert_false(allows(developer, "r20003c"));
}

static void test_denials(void)
{
    g_autoptr(VPerfPolicy) policy =
        parse("[events]\nallow = vcpu_*\ndeny = *faults");

    g_assert_true(allows(policy, "vcpu_clock"));
    assert_denial(policy, named("LLC-loads"), "event \"LLC-loads\" is not "
                  "allowed by /p.conf; add it to \"allow\" under [events]",
                  "[events] allow = LLC-loads");
    assert_denial(policy, named("vcpu_faults"),
                  "\"*faults\" in \"deny\" on line 3", "[events] deny");
}

static void test_scope(void)
{
    g_autoptr(VPerfPolicy) closed = parse("[events]\nallow = cycles");
    g_autoptr(VPerfPolicy) open =
        parse("[events]\nallow = cycles\n[scope]\nhypervisor = true");
    VPerfEvent cycles = named("cycles"), branches = named("branches");

    cycles.flags = branches.flags = VIRTIO_PERF_EVENT_HOST;
    g_assert_true(allows_for(open, cycles, INTEL, INTEL));
    assert_denial(open, branches, "\"allow\"", "allow = branches");
    assert_denial(closed, cycles, "[scope]", "[scope] hypervisor = true");
    assert_denial(closed, branches, "[scope]",
                  "allow = branches and [scope] hypervisor = true");
}

static void test_limits(void)
{
    g_autoptr(VPerfPolicy) policy =
        parse("[limits]\ncounters=1\nhost-reserve=2\ndescriptors=3\n"
              "locked-memory-kib=4\nrequests-per-second=5\n"
              "samples-per-vcpu-second=6");
    VPerfLimits limits = { 1, 2, 3, 4, 5, 6 };

    g_assert_cmpmem(vperf_policy_limits(policy), sizeof(limits),
                    &limits, sizeof(limits));
    g_assert_false(allows(policy, "cycles"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/policy/builtin", test_builtin);
    g_test_add_func("/policy/default-preset", test_default_preset);
    g_test_add_func("/policy/other-presets", test_other_presets);
    g_test_add_func("/policy/denials", test_denials);
    g_test_add_func("/policy/scope", test_scope);
    g_test_add_func("/policy/limits", test_limits);
    return g_test_run();
}
