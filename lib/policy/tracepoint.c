/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A policy's [tracepoint SYSTEM:NAME] sections. */
#include <string.h>

#include "../event/event.h"
#include "internal.h"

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
            return vperf_config_fail(error, entry->line, "\"%s\" is not a "
                                     "field's name; list each field in full",
                                     given);
        }
        if (g_str_has_prefix(*field, "common_")) {
            return vperf_config_fail(error, entry->line, "\"%s\" describes the "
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
        return vperf_config_fail(error, section->line, "\"%s\" is not one "
                                 "tracepoint's name, like kvm:kvm_exit",
                                 section->name);
    }
    if (!fields) {
        return vperf_config_fail(error, section->line, "[tracepoint %s] needs "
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
    if (index >= policy->tracepoints->len || policy->deny.has_star) {
        return NULL;
    }
    return policy->tracepoints->pdata[index];
}

const VPerfTracepoint *vperf_policy_find_tracepoint(const VPerfPolicy *policy,
                                                    const char *name)
{
    const VPerfTracepoint *tracepoint;

    for (unsigned i = 0; (tracepoint = vperf_policy_tracepoint(policy, i));
         i++) {
        if (vperf_trace_names_match(tracepoint->name, name)) {
            break;
        }
    }
    return tracepoint;
}

static bool has_field(const VPerfTracepoint *tracepoint, const char *name)
{
    for (char **field = tracepoint->fields; *field; field++) {
        if (vperf_trace_names_match(*field, name)) {
            return true;
        }
    }
    return false;
}

static void deny(const VPerfPolicy *policy, const char *what,
                 const char *section, VPerfDenial *denial)
{
    if (denial) {
        denial->for_operator =
            g_strdup_printf("%s is not allowed by %s; it needs %s", what,
                            policy->path ?: "the built-in policy", section);
        denial->for_guest =
            g_strdup_printf("%s is not allowed; ask the host's operator for %s",
                            what, section);
    }
}

bool vperf_policy_allows_selection(const VPerfPolicy *policy, char **selection,
                                   VPerfDenial *denial)
{
    const VPerfTracepoint *tracepoint =
        vperf_policy_find_tracepoint(policy, selection[0]);
    bool allowed = tracepoint;

    for (char **field = selection + 1; allowed && *field; field++) {
        allowed = has_field(tracepoint, *field);
    }
    if (!allowed) {
        g_autofree char *fields = g_strjoinv("; ", selection + 1);
        g_autofree char *what = g_strdup_printf("tracepoint \"%s\"",
                                                selection[0]);
        g_autofree char *section =
            g_strdup_printf("[tracepoint %s] fields = %s", selection[0],
                            fields);

        deny(policy, what, g_strchomp(section), denial);
    }
    return allowed;
}

/* The rules that no named source uses are the other sources, in their order. */
static const VPerfTracepoint *other_source(const VPerfPolicy *policy,
                                           unsigned source)
{
    unsigned next = VIRTIO_PERF_TRACE_OTHER;
    const VPerfTracepoint *tracepoint;

    for (unsigned i = 0; (tracepoint = vperf_policy_tracepoint(policy, i));
         i++) {
        if (vperf_tracepoint_source(tracepoint->name) ==
            VIRTIO_PERF_TRACE_OTHER && next++ == source) {
            break;
        }
    }
    return tracepoint;
}

unsigned vperf_policy_sources(const VPerfPolicy *policy)
{
    unsigned count = VIRTIO_PERF_TRACE_OTHER;

    while (count < VIRTIO_PERF_TRACE_SOURCES && other_source(policy, count)) {
        count++;
    }
    return count;
}

static GStrv select_named(const VPerfPolicy *policy,
                          const VPerfNamedSource *named, VPerfDenial *denial)
{
    const char *words[] = {
        named->tracepoint, named->needed_field, named->optional_field, NULL
    };

    if (!vperf_policy_allows_selection(policy, (char **)words, NULL)) {
        words[2] = NULL;
        if (!vperf_policy_allows_selection(policy, (char **)words, denial)) {
            return NULL;
        }
    }
    return g_strdupv((char **)words);
}

GStrv vperf_policy_select(const VPerfPolicy *policy, unsigned source,
                          VPerfDenial *denial)
{
    const VPerfTracepoint *tracepoint;
    GStrv words;

    if (source < VIRTIO_PERF_TRACE_OTHER) {
        return select_named(policy, &vperf_named_sources[source], denial);
    }
    tracepoint = other_source(policy, source);
    if (!tracepoint) {
        deny(policy, "a further tracepoint",
             "a [tracepoint SYSTEM:NAME] section", denial);
        return NULL;
    }
    words = g_new0(char *, g_strv_length(tracepoint->fields) + 2);
    words[0] = g_strdup(tracepoint->name);
    for (unsigned i = 0; tracepoint->fields[i]; i++) {
        words[i + 1] = g_strdup(tracepoint->fields[i]);
    }
    return words;
}
