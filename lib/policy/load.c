/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Makes a policy from its text, and reads [events], [scope] and [limits]. */
#include <string.h>

#include "../host/host.h"
#include "internal.h"

/* Nothing here is shared between cores. */
static const char builtin_text[] =
    "[events]\n"
    "allow = cycles; ref-cycles; instructions; branch*; stalled-cycles-*; "
    "L1-*; dTLB-*; iTLB-*; vcpu_clock\n";

/* Ordinary use of perf meets none of these, even with 64 vCPUs. */
static const VPerfLimits default_limits = {
    .counters = VIRTIO_PERF_MAX_COUNTERS,
    .host_reserve = 0,
    .descriptors = 4096,
    .locked_memory_kib = 8192,
    .requests_per_second = 500,
    .samples_per_vcpu_second = 25000,
};

static bool fail_unknown_event(const char *item, unsigned line, GError **error)
{
    g_autofree char *glob = g_strconcat(item, "*", NULL);

    if (vperf_events_matching(glob)) {
        return vperf_config_fail(error, line, "\"%s\" matches no known event; "
                                 "write \"%s\" for all that start so", item,
                                 glob);
    }
    return vperf_config_fail(error, line, "\"%s\" matches no known event; use "
                             "a generic name from \"perf list\", or a [raw "
                             "NAME] or [tracepoint NAME] section", item);
}

static bool add_event_item(VPerfEventList *list, const char *item,
                           GError **error)
{
    uint64_t matches;
    VPerfEvent event;

    if (!vperf_event_from_name(item, &event)) {
        matches = vperf_events_matching(item);
    } else if (event.type != VIRTIO_PERF_TYPE_RAW) {
        matches = 1ULL << vperf_event_index(&event);
    } else if (list->raw) {
        VPerfRawItem raw = { event.config, item };

        g_array_append_val(list->raw, raw);
        return true;
    } else {
        return vperf_config_fail(error, list->line, "\"%s\" is a raw event; "
                                 "allow it in a [raw NAME] section, with its "
                                 "CPU model", item);
    }
    if (!matches) {
        return fail_unknown_event(item, list->line, error);
    }
    list->has_star |= g_str_equal(item, "*");
    for (unsigned i = 0; i < VPERF_NAMED_EVENTS; i++) {
        if ((matches >> i & 1) && !list->item_for[i]) {
            list->item_for[i] = item;
        }
    }
    return true;
}

static bool parse_event_list(VPerfEventList *list, const VPerfEntry *entry,
                             GError **error)
{
    if (!entry) {
        return true;
    }
    list->line = entry->line;
    list->items = vperf_entry_list(entry, error);
    if (!list->items) {
        return false;
    }
    for (char **item = list->items; *item; item++) {
        if (!add_event_item(list, *item, error)) {
            return false;
        }
    }
    return true;
}

static bool parse_events(VPerfPolicy *policy, const VPerfSection *section,
                         GError **error)
{
    return parse_event_list(&policy->allow, vperf_section_get(section, "allow"),
                            error) &&
           parse_event_list(&policy->deny, vperf_section_get(section, "deny"),
                            error);
}

static const VPerfSectionKind events_section = {
    .word = "events",
    .keys = (const char *const[]) { "allow", "deny", NULL },
    .parse = parse_events,
};

static bool parse_scope(VPerfPolicy *policy, const VPerfSection *section,
                        GError **error)
{
    return vperf_section_flag(section, "hypervisor", &policy->hypervisor,
                              error);
}

static const VPerfSectionKind scope_section = {
    .word = "scope",
    .keys = (const char *const[]) { "hypervisor", NULL },
    .parse = parse_scope,
};

static bool parse_limit(const VPerfSection *section, const char *key,
                        uint32_t min, uint32_t max, uint32_t *limit,
                        GError **error)
{
    const VPerfEntry *entry = vperf_section_get(section, key);
    guint64 value;

    if (!entry) {
        return true;
    }
    if (!g_ascii_string_to_unsigned(entry->value, 10, min, max, &value, NULL)) {
        return vperf_config_fail(error, entry->line, "\"%s\" must be a number "
                                 "from %u to %u, in digits alone, not "
                                 "\"%.40s\"", key, min, max, entry->value);
    }
    *limit = value;
    return true;
}

static bool parse_limits(VPerfPolicy *policy, const VPerfSection *section,
                         GError **error)
{
    VPerfLimits *limits = &policy->limits;

    /* The large maxima are beyond any use, and only catch slips. */
    return parse_limit(section, "counters", 1, VIRTIO_PERF_MAX_COUNTERS,
                       &limits->counters, error) &&
           parse_limit(section, "host-reserve", 0, VIRTIO_PERF_MAX_COUNTERS,
                       &limits->host_reserve, error) &&
           parse_limit(section, "descriptors", 1, 1 << 20,
                       &limits->descriptors, error) &&
           parse_limit(section, "locked-memory-kib", 0, 1 << 22,
                       &limits->locked_memory_kib, error) &&
           parse_limit(section, "requests-per-second", 1, 1000000,
                       &limits->requests_per_second, error) &&
           parse_limit(section, "samples-per-vcpu-second", 1, 1000000,
                       &limits->samples_per_vcpu_second, error);
}

static const VPerfSectionKind limits_section = {
    .word = "limits",
    .keys = (const char *const[]) {
        "counters", "host-reserve", "descriptors", "locked-memory-kib",
        "requests-per-second", "samples-per-vcpu-second", NULL
    },
    .parse = parse_limits,
};

static const VPerfSectionKind *const section_kinds[] = {
    &events_section, &vperf_raw_section, &vperf_tracepoint_section,
    &scope_section, &limits_section, NULL
};

VPerfPolicy *vperf_policy_parse(const char *path, const char *text, size_t size,
                                const char *host_model, GError **error)
{
    g_autoptr(VPerfPolicy) policy = g_new0(VPerfPolicy, 1);
    g_autoptr(GPtrArray) sections = NULL;
    GError *cause = NULL;

    policy->path = g_strdup(path);
    policy->host_model = g_strdup(host_model);
    policy->deny.raw = g_array_new(false, false, sizeof(VPerfRawItem));
    policy->raw_rules = g_ptr_array_new_with_free_func(vperf_raw_rule_free);
    policy->tracepoints = g_ptr_array_new_with_free_func(vperf_tracepoint_free);
    policy->limits = default_limits;
    sections = vperf_sections_read(text, size, section_kinds, &cause);
    for (unsigned i = 0; !cause && i < sections->len; i++) {
        const VPerfSection *section = sections->pdata[i];

        section->kind->parse(policy, section, &cause);
    }
    if (cause) {
        vperf_config_report(error, path, cause);
        return NULL;
    }
    return g_steal_pointer(&policy);
}

VPerfPolicy *vperf_policy_load(const char *path, GError **error)
{
    g_autofree char *host_model = vperf_host_model();
    g_autoptr(GBytes) content = NULL;
    GError *cause = NULL;

    if (!path) {
        return vperf_policy_parse(NULL, builtin_text, strlen(builtin_text),
                                  host_model, error);
    }
    content = vperf_config_read_file(path, &cause);
    if (!content) {
        vperf_config_report(error, path, cause);
        return NULL;
    }
    return vperf_policy_parse(path, g_bytes_get_data(content, NULL),
                              g_bytes_get_size(content), host_model, error);
}

void vperf_policy_free(VPerfPolicy *policy)
{
    if (!policy) {
        return;
    }
    g_strfreev(policy->allow.items);
    g_strfreev(policy->deny.items);
    g_array_unref(policy->deny.raw);
    g_ptr_array_unref(policy->raw_rules);
    g_ptr_array_unref(policy->tracepoints);
    g_free(policy->host_model);
    g_free(policy->path);
    g_free(policy);
}
