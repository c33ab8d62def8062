/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Any bytes as a policy file, and what must hold for each file that loads. */
#include <string.h>

#include "fuzz.h"
#include "policy/internal.h"

#define HOST_MODEL "GenuineIntel-6-8F"

static const char *const model_names[] = {
    HOST_MODEL, "AuthenticAMD-25-1", "0x00000000410fd0c0",
};

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    /* The tables of HOST_MODEL, whatever this machine is. */
    g_setenv("LIBPFM_FORCE_PMU", "spr", true);
    return 0;
}

static bool allows(const VPerfPolicy *policy, const VPerfEvent *event,
                   const char *host, const char *guest)
{
    VPerfModels models = { host, guest };
    g_auto(VPerfDenial) denial = { 0 };

    g_assert_true(vperf_event_is_valid(event));
    if (vperf_policy_allows(policy, event, &models, &denial)) {
        g_assert_false(policy->deny.has_star);
        return true;
    }
    g_assert_cmpuint(strlen(denial.for_guest), <, VPERF_DENIAL_GUEST_SIZE);
    g_assert_null(strstr(denial.for_guest, vperf_policy_path(policy)));
    return false;
}

static void check_named(const VPerfPolicy *policy)
{
    for (unsigned i = 0; i < VPERF_NAMED_EVENTS; i++) {
        VPerfEvent event = vperf_event_at(i);
        bool allowed;

        if (!vperf_event_needs_slot(&event)) {
            allows(policy, &event, HOST_MODEL, HOST_MODEL);
            continue;
        }
        event.flags = VIRTIO_PERF_EVENT_USER;
        allowed = allows(policy, &event, HOST_MODEL, HOST_MODEL);
        event.flags = VIRTIO_PERF_EVENT_HOST;
        g_assert_true(allows(policy, &event, HOST_MODEL, HOST_MODEL) ==
                      (allowed && policy->hypervisor));
    }
}

static void check_raw(const VPerfPolicy *policy, uint64_t config)
{
    /* USR, OS, PC, INT, any-thread and EN on x86; no event's on arm64. */
    uint64_t never = 0x7b0000;
    VPerfEvent event = { VIRTIO_PERF_TYPE_RAW, VIRTIO_PERF_EVENT_USER, config };

    for (unsigned i = 0; i < G_N_ELEMENTS(model_names); i++) {
        if (allows(policy, &event, model_names[i], model_names[i])) {
            g_assert_cmphex(config & never, ==, 0);
            g_assert_false(allows(policy, &event, model_names[i],
                                  "GenuineIntel-6-55"));
        }
    }
}

/* Random codes would match no rule, so start from the rules' own. */
static void check_raw_rules(const VPerfPolicy *policy, unsigned bit)
{
    for (unsigned i = 0; i < MIN(policy->raw_rules->len, 4); i++) {
        const VPerfRawRule *rule = policy->raw_rules->pdata[i];

        if (rule->configs->len) {
            uint64_t config = g_array_index(rule->configs, uint64_t, 0);

            check_raw(policy, config);
            check_raw(policy, config ^ (UINT64_C(1) << bit));
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(VPerfPolicy) policy =
        vperf_policy_parse("/fuzz.conf", (const char *)data, size, HOST_MODEL,
                           &error);
    g_autofree char *text = NULL;

    if (!policy) {
        /* It goes into logs and QMP as it is. */
        g_assert_true(g_str_has_prefix(error->message, "/fuzz.conf:"));
        g_assert_true(g_str_is_ascii(error->message));
        g_assert_null(strpbrk(error->message, "\r\n\x1b"));
        g_assert_cmpuint(strlen(error->message), <, 512);
        g_assert_cmpint(error->code, >, 0);
        return 0;
    }
    g_assert_no_error(error);
    text = vperf_policy_describe(policy);
    g_assert_true(g_str_is_ascii(text));
    check_named(policy);
    check_raw_rules(policy, size % 64);
    return 0;
}
