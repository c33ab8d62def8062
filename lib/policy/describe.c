/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Spells out all that a policy allows. */
#include <inttypes.h>

#include "internal.h"

static void describe_events(const VPerfPolicy *policy, GString *text)
{
    bool any = false;

    g_string_append(text, "events:");
    for (unsigned i = 0; i < VPERF_NAMED_EVENTS; i++) {
        if (policy->allow.item_for[i] && !policy->deny.item_for[i]) {
            VPerfEvent event = vperf_event_at(i);
            g_autofree char *name = vperf_event_name(&event);

            g_string_append_printf(text, " %s", name);
            any = true;
        }
    }
    g_string_append(text, any ? "\n" : " none\n");
}

static void describe_codes(const VPerfRawRule *rule, GString *text)
{
    const uint64_t *configs = (void *)rule->configs->data;

    if (!rule->vendor_names) {
        g_string_append_printf(text, " config 0x%" PRIx64 " mask 0x%" PRIx64,
                               configs[0], ~rule->unmasked & VPERF_RAW_CODE);
        return;
    }
    for (unsigned i = 0; rule->vendor_names[i]; i++) {
        g_string_append_printf(text, " %s", rule->vendor_names[i]);
        if (rule->configs->len) {
            g_string_append_printf(text, " (r%" PRIx64 ")", configs[i]);
        }
    }
}

static void describe_raw_rule(const VPerfRawRule *rule, GString *text)
{
    g_string_append_printf(text, "raw %s:", rule->name);
    describe_codes(rule, text);
    g_string_append(text, rule->models->len ? " on" : " on any model");
    for (unsigned i = 0; i < rule->models->len; i++) {
        g_autofree char *name =
            vperf_model_name(&g_array_index(rule->models, VPerfModel, i));

        g_string_append_printf(text, " %s", name);
    }
    if (rule->may_set) {
        g_autofree char *fields = vperf_raw_field_names(rule->may_set);

        g_string_append_printf(text, ", may set %s", fields);
    }
    if (!rule->configs->len) {
        g_string_append(text, " (names not checked: this host is another "
                        "model)");
    }
    g_string_append_c(text, '\n');
}

static void describe_raw(const VPerfPolicy *policy, GString *text)
{
    if (policy->deny.has_star) {
        return;
    }
    for (unsigned i = 0; i < policy->raw_rules->len; i++) {
        describe_raw_rule(policy->raw_rules->pdata[i], text);
    }
    for (unsigned i = 0; i < policy->deny.raw->len; i++) {
        g_string_append_printf(text, "never: r%" PRIx64 "\n",
                               g_array_index(policy->deny.raw, VPerfRawItem,
                                             i).config);
    }
}

static void describe_tracepoints(const VPerfPolicy *policy, GString *text)
{
    const VPerfTracepoint *tracepoint;

    for (unsigned i = 0; (tracepoint = vperf_policy_tracepoint(policy, i));
         i++) {
        g_autofree char *fields = g_strjoinv(" ", tracepoint->fields);

        g_string_append_printf(text, "tracepoint %s: %s\n", tracepoint->name,
                               *fields ? fields : "no fields");
    }
}

char *vperf_policy_describe(const VPerfPolicy *policy)
{
    const VPerfLimits *limits = &policy->limits;
    GString *text = g_string_new(NULL);

    describe_events(policy, text);
    describe_raw(policy, text);
    describe_tracepoints(policy, text);
    g_string_append_printf(text, "scope: %s\n", policy->hypervisor ?
                           "the guest, and the host's work for it" :
                           "the guest only");
    g_string_append_printf(text, "limits: counters=%u host-reserve=%u "
                           "descriptors=%u locked-memory-kib=%u "
                           "requests-per-second=%u samples-per-vcpu-second=%u",
                           limits->counters, limits->host_reserve,
                           limits->descriptors, limits->locked_memory_kib,
                           limits->requests_per_second,
                           limits->samples_per_vcpu_second);
    return g_string_free(text, false);
}
