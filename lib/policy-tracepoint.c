/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A policy's [tracepoint SYSTEM:NAME] sections. */
#include <string.h>

#include "policy-internal.h"

#define IDENTIFIER G_CSET_a_2_z G_CSET_DIGITS "_"

static bool is_tracepoint_name(const char *name)
{
    const char *colon = name + strspn(name, IDENTIFIER "-");

    return colon != name && *colon == ':' && colon[1] &&
           !colon[1 + strspn(colon + 1, IDENTIFIER)];
}

static bool parse_fields(VPerfTracepoint *tracepoint, const VPerfEntry *entry,
                         GError **error)
{
    tracepoint->fields_line = entry->line;
    tracepoint->fields = vperf_entry_list(entry, error);
    if (!tracepoint->fields) {
        return false;
    }
    for (char **field = tracepoint->fields; *field; field++) {
        g_autofree char *given = *field;

        *field = g_ascii_strdown(given, -1);
        if ((*field)[strspn(*field, IDENTIFIER)]) {
            return vperf_policy_fail(error, entry->line, "\"%s\" is not a "
                                     "field's name; list each field in full",
                                     given);
        }
        if (g_str_has_prefix(*field, "common_")) {
            return vperf_policy_fail(error, entry->line, "\"%s\" describes the "
                                     "host's task, not the event; remove it",
                                     given);
        }
    }
    return true;
}

static bool parse_tracepoint(VPerfPolicy *policy, const VPerfSection *section,
                             GError **error)
{
    const VPerfEntry *fields = vperf_section_get(section, "fields");
    VPerfTracepoint *tracepoint = g_new0(VPerfTracepoint, 1);

    tracepoint->name = g_ascii_strdown(section->name, -1);
    tracepoint->line = section->line;
    g_ptr_array_add(policy->tracepoints, tracepoint);

    if (!is_tracepoint_name(tracepoint->name)) {
        return vperf_policy_fail(error, section->line, "\"%s\" is not one "
                                 "tracepoint's name, like kvm:kvm_exit",
                                 section->name);
    }
    if (!fields) {
        return vperf_policy_fail(error, section->line, "[tracepoint %s] needs "
                                 "\"fields\"; leave its value empty to allow "
                                 "none", section->name);
    }
    return parse_fields(tracepoint, fields, error);
}

const VPerfSectionKind vperf_tracepoint_section = {
    .word = "tracepoint",
    .example_name = "kvm:kvm_exit",
    .keys = (const char *const[]) { "fields", NULL },
    .parse = parse_tracepoint,
};

void vperf_tracepoint_free(void *opaque)
{
    VPerfTracepoint *tracepoint = opaque;

    g_strfreev(tracepoint->fields);
    g_free(tracepoint->name);
    g_free(tracepoint);
}

const VPerfTracepoint *vperf_policy_tracepoint(const VPerfPolicy *policy,
                                               unsigned index)
{
    if (index >= policy->tracepoints->len || vperf_policy_denies_all(policy)) {
        return NULL;
    }
    return policy->tracepoints->pdata[index];
}
