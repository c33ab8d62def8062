/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Raw rules, CPU models and vendors' names. */
#include "policy-helpers.h"

#define ALL_RAW "[raw all]\nmodel = any\nconfig = 0\nmask = 0\n" \
                "may-set = inv; cmask; edge; extended\n"
#define NAMES "[raw n]\nmodel = " INTEL "; GenuineIntel-6-55\nevents = "

static bool allows_on(const VPerfPolicy *policy, const char *model,
                      uint64_t config)
{
    return allows_for(policy, raw(config), model, model);
}

static void test_rule(void)
{
    g_autoptr(VPerfPolicy) policy =
        parse("[raw stalls]\nmodel = " INTEL "\nconfig = 0x01a3\n"
              "mask = 0xffff\nmay-set = cmask\n[events]\nallow = *");

    g_assert_true(allows(policy, "r40001a3"));
    g_assert_false(allows_on(policy, AMD, 0x1a3));
    assert_denial(policy, raw(0x48001a3),
                  "add \"inv\" to \"may-set\" under [raw stalls] on line 1",
                  "[raw r48001a3] model = " INTEL ", config = 0x48001a3");
    assert_denial(policy, raw(0x2a3), "add [raw r2a3]", "config = 0x2a3");
}

static void test_deny(void)
{
    g_autoptr(VPerfPolicy) one = parse(ALL_RAW "[events]\ndeny = r412e");
    g_autoptr(VPerfPolicy) all = parse(ALL_RAW "[events]\ndeny = *");

    g_assert_true(allows(one, "r4f2e"));
    g_assert_false(allows(one, "r412e"));
    g_assert_false(allows(one, "r100412e"));
    g_assert_false(allows(all, "r3c"));
}

static void test_each_bit(void)
{
    g_autoptr(VPerfPolicy) policy = parse(ALL_RAW);

    for (unsigned bit = 0; bit < 64; bit++) {
        uint64_t config = 1ULL << bit;

        g_assert_cmpint(allows_on(policy, INTEL, config), ==,
                        !!(config & 0xff00ff84ffff));
        g_assert_cmpint(allows_on(policy, AMD, config), ==,
                        !!(config & 0xfff84ffff));
        g_assert_cmpint(allows_on(policy, ARM, config), ==, bit < 16);
    }
}

static void test_hazardous_codes(void)
{
    g_autoptr(VPerfPolicy) policy = parse(ALL_RAW);

    assert_denial(policy, raw(0x1b7), "off-core", "no policy can allow");
    assert_denial(policy, raw(0x100012a), "off-core", "no policy can allow");
    g_assert_false(allows_on(policy, INTEL, 0x1b00));
    g_assert_false(allows_on(policy, AMD, 0xf000000ff));
    g_assert_false(allows_on(policy, "AuthenticAMD-21-2", 0xe0));
    g_assert_true(allows_on(policy, AMD, 0x1b7));
    g_assert_false(allows_on(policy, ARM, 0x1e));
    g_assert_false(allows_on(policy, "CentaurHauls-7-3B", 0x3c));
    g_assert_false(allows_on(policy, "", 0x3c));
}

static void test_guest_model(void)
{
    static const struct {
        const char *host, *guest;
        bool allowed;
    } cases[] = {
        { INTEL, "GenuineIntel-6-6A", false },
        { INTEL, "", false },
        { INTEL, NULL, false },
        { "GenuineIntel-6-9E", "GenuineIntel-6-5E", true },
        { AMD, "AuthenticAMD-25-21", true },
        { AMD, "AuthenticAMD-25-11", false },
        { AMD, "AuthenticAMD-23-1", false },
        { ARM, "0x00000000410fd400", false },
    };
    g_autoptr(VPerfPolicy) policy = parse(ALL_RAW "[events]\nallow = cycles");

    for (unsigned i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_assert_cmpint(allows_for(policy, raw(0x13), cases[i].host,
                                   cases[i].guest), ==, cases[i].allowed);
        g_assert_true(allows_for(policy, named("cycles"), cases[i].host,
                                 cases[i].guest));
    }
}

static void test_codes_of_named_events(void)
{
    g_autoptr(VPerfPolicy) built_in = vperf_policy_load(NULL, NULL);
    g_autoptr(VPerfPolicy) all = parse("[events]\nallow = *");

    g_assert_true(allows_on(built_in, INTEL, 0x3c));
    g_assert_true(allows_on(built_in, AMD, 0x76));
    g_assert_true(allows_on(built_in, ARM, 0x11));
    /* It is cache-references too, which is merely not allowed. */
    g_assert_true(allows_on(built_in, ARM, 0x04));
    g_assert_false(allows_on(built_in, AMD, 0x3c));
    g_assert_false(allows_on(built_in, INTEL, 0x412e));
    g_assert_false(allows_on(built_in, INTEL, 0x100003c));
    g_assert_false(allows_on(built_in, "GenuineIntel-6-55", 0xe124));
    g_assert_true(allows_on(all, INTEL, 0x412e));
    /* Linux counts LLC-loads with this code. */
    assert_denial(all, raw(0x12a), "off-core", "no policy can allow");

    g_assert_true(allows_for(built_in, raw(0xc0), INTEL, "GenuineIntel-6-55"));
    g_assert_false(allows_for(built_in, raw(0xe124), INTEL,
                              "GenuineIntel-6-55"));
}

static void test_denied_names_of_a_code(void)
{
    g_autoptr(VPerfPolicy) by_name =
        parse("[events]\nallow = *\ndeny = dTLB-loads");
    g_autoptr(VPerfPolicy) by_code = parse("[events]\nallow = *\ndeny = rc0");
    g_autoptr(VPerfPolicy) with_rule =
        parse(ALL_RAW "[events]\ndeny = dTLB-loads");

    g_assert_true(allows(by_name, "L1-dcache-loads"));
    assert_denial(by_name, raw(0x81d0), "it is the code of \"dTLB-loads\"",
                  "its removal from [events] deny");
    g_assert_false(allows(by_code, "rc0"));
    g_assert_true(allows(by_code, "instructions"));
    g_assert_true(allows(with_rule, "r81d0"));
}

static void test_vendor_names(void)
{
#ifdef __x86_64__
    g_autoptr(VPerfPolicy) policy =
        parse(NAMES "cycle_activity.stalls_total; INST_RETIRED:ANY_P");

    g_assert_true(allows(policy, "r40004a3"));
    g_assert_true(allows(policy, "rc0"));
    g_assert_false(allows(policy, "r4a3"));
    g_assert_false(allows_on(policy, "GenuineIntel-6-55", 0xc0));
    assert_refused(NAMES "INST_RETIERD", 3, "no event that libpfm knows");
    assert_refused(NAMES "INST_RETIRED:ANY_P:u", 3, "privilege level");
    assert_refused(NAMES "OCR:DEMAND_DATA_RD_ANY_RESPONSE", 3, "off-core");
#else
    g_test_skip("libpfm has Intel's tables only on x86");
#endif
}

static void test_names_of_another_model(void)
{
    g_autoptr(VPerfPolicy) policy =
        parse("[raw n]\nmodel = " AMD "\nevents = RETIRED_INSTRUCTIONS");
    g_autofree char *description = vperf_policy_describe(policy);

    assert_contains(description, "names not checked");
    g_assert_false(allows(policy, "rc0"));
}

int main(int argc, char **argv)
{
    g_setenv("LIBPFM_FORCE_PMU", "spr", true);
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/policy-raw/rule", test_rule);
    g_test_add_func("/policy-raw/deny", test_deny);
    g_test_add_func("/policy-raw/each-bit", test_each_bit);
    g_test_add_func("/policy-raw/hazardous-codes", test_hazardous_codes);
    g_test_add_func("/policy-raw/guest-model", test_guest_model);
    g_test_add_func("/policy-raw/codes-of-named-events",
                    test_codes_of_named_events);
    g_test_add_func("/policy-raw/denied-names-of-a-code",
                    test_denied_names_of_a_code);
    g_test_add_func("/policy-raw/vendor-names", test_vendor_names);
    g_test_add_func("/policy-raw/names-of-another-model",
                    test_names_of_another_model);
    return g_test_run();
}
