/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A policy's [raw NAME] sections. */
#include <inttypes.h>

#include "internal.h"

static const struct {
    const char *name;
    uint64_t bits;
} fields[] = {
    { "inv", VPERF_RAW_INV },
    { "cmask", VPERF_RAW_CMASK },
    { "edge", VPERF_RAW_EDGE },
    { "extended", VPERF_RAW_EXTENDED },
};

char *vperf_raw_field_names(uint64_t bits)
{
    GString *names = g_string_new(NULL);

    for (unsigned i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (bits & fields[i].bits) {
            g_string_append_printf(names, "%s%s", names->len ? "; " : "",
                                   fields[i].name);
        }
    }
    return g_string_free(names, false);
}

static uint64_t field_bits(const char *name)
{
    for (unsigned i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (!g_ascii_strcasecmp(name, fields[i].name)) {
            return fields[i].bits;
        }
    }
    return 0;
}

static bool names_model(const VPerfRawRule *rule, const VPerfModel *model)
{
    for (unsigned i = 0; i < rule->models->len; i++) {
        if (vperf_model_equal(&g_array_index(rule->models, VPerfModel, i),
                              model)) {
            return true;
        }
    }
    return false;
}

static bool applies_to(const VPerfPolicy *policy, const VPerfRawRule *rule,
                       const VPerfModel *host)
{
    VPerfModel named_on;

    if (rule->vendor_names) {
        /* On the rule's other models, the names stand for other codes. */
        return vperf_model_from_name(policy->host_model, &named_on) &&
               vperf_model_equal(&named_on, host);
    }
    return !rule->models->len || names_model(rule, host);
}

bool vperf_raw_rule_matches(const VPerfPolicy *policy, const VPerfRawRule *rule,
                            const VPerfModel *host, uint64_t config,
                            uint64_t ignore)
{
    uint64_t fixed = ~(rule->unmasked | rule->may_set | ignore);

    for (unsigned i = 0; i < rule->configs->len; i++) {
        if (!((g_array_index(rule->configs, uint64_t, i) ^ config) & fixed)) {
            return applies_to(policy, rule, host);
        }
    }
    return false;
}

static bool parse_models(VPerfRawRule *rule, const VPerfEntry *entry,
                         GError **error)
{
    g_auto(GStrv) names = NULL;

    if (!g_ascii_strcasecmp(entry->value, "any")) {
        return true;
    }
    names = vperf_entry_list(entry, error);
    if (!names) {
        return false;
    }
    for (char **name = names; *name; name++) {
        VPerfModel model;

        if (!vperf_model_from_name(*name, &model)) {
            return vperf_config_fail(error, entry->line, "\"%s\" is not a CPU "
                                     "model like GenuineIntel-6-8F, "
                                     "AuthenticAMD-25-1 or 0x00000000410fd0c0, "
                                     "with no stepping, variant or revision",
                                     *name);
        }
        g_array_append_val(rule->models, model);
    }
    return true;
}

static bool parse_may_set(VPerfRawRule *rule, const VPerfEntry *entry,
                          GError **error)
{
    g_auto(GStrv) names = vperf_entry_list(entry, error);

    if (!names) {
        return false;
    }
    for (char **name = names; *name; name++) {
        uint64_t bits = field_bits(*name);

        if (!bits) {
            g_autofree char *known = vperf_raw_field_names(UINT64_MAX);

            return vperf_config_fail(error, entry->line, "a guest can never "
                                     "set \"%s\"; \"may-set\" takes: %s", *name,
                                     known);
        }
        rule->may_set |= bits;
    }
    return true;
}

/* perf reads 11 as hexadecimal in r11 and as decimal in config=11. */
static bool parse_bits(const VPerfEntry *entry, uint64_t *bits, GError **error)
{
    guint64 value = 0;

    if (!g_str_equal(entry->value, "0") &&
        (g_ascii_strncasecmp(entry->value, "0x", 2) ||
         !g_ascii_string_to_unsigned(entry->value + 2, 16, 0, G_MAXUINT64,
                                     &value, NULL))) {
        return vperf_config_fail(error, entry->line, "\"%s\" must be one "
                                 "hexadecimal number of up to 64 bits that "
                                 "starts with 0x, not \"%.40s\"", entry->key,
                                 entry->value);
    }
    *bits = value;
    return true;
}

static bool check_hazard(const VPerfModel *model, uint64_t config,
                         const char *name, unsigned line, GError **error)
{
    const char *hazard = vperf_raw_hazard(model, config);
    g_autofree char *model_name = NULL;

    if (!hazard) {
        return true;
    }
    model_name = vperf_model_name(model);
    return vperf_config_fail(error, line, "no guest may have \"%.128s\": on %s "
                             "it %s", name, model_name, hazard);
}

static bool parse_mask(VPerfRawRule *rule, uint64_t config,
                       const VPerfEntry *entry, GError **error)
{
    uint64_t mask = 0;

    if (!parse_bits(entry, &mask, error)) {
        return false;
    }
    if (mask & rule->may_set) {
        g_autofree char *names = vperf_raw_field_names(mask & rule->may_set);

        return vperf_config_fail(error, entry->line, "\"mask\" fixes what "
                                 "\"may-set\" frees (%s); take it out of one",
                                 names);
    }
    rule->unmasked = ~mask & VPERF_RAW_CODE;
    if (config & rule->unmasked) {
        return vperf_config_fail(error, entry->line, "\"mask\" leaves out bits "
                                 "0x%" PRIx64 " of \"config\"; add them here, "
                                 "or clear them there",
                                 config & rule->unmasked);
    }
    return true;
}

static bool parse_config(VPerfRawRule *rule, const VPerfEntry *entry,
                         const VPerfEntry *mask, GError **error)
{
    uint64_t config = 0;

    if (!parse_bits(entry, &config, error) ||
        (mask && !parse_mask(rule, config, mask, error))) {
        return false;
    }
    for (unsigned i = 0; i < rule->models->len; i++) {
        if (!check_hazard(&g_array_index(rule->models, VPerfModel, i), config,
                          entry->value, entry->line, error)) {
            return false;
        }
    }
    g_array_append_val(rule->configs, config);
    return true;
}

/* libpfm knows only this machine's CPU; elsewhere the rule is idle anyway. */
static bool parse_vendor_names(const VPerfPolicy *policy, VPerfRawRule *rule,
                               const VPerfEntry *entry, GError **error)
{
    VPerfModel host;

    rule->vendor_names = vperf_entry_list(entry, error);
    if (!rule->vendor_names) {
        return false;
    }
    if (!vperf_model_from_name(policy->host_model, &host) ||
        !names_model(rule, &host)) {
        return true;
    }
    for (char **name = rule->vendor_names; *name; name++) {
        g_autoptr(GError) cause = NULL;
        uint64_t config;

        if (!vperf_raw_from_vendor_name(*name, &config, &cause)) {
            return vperf_config_fail(error, entry->line, "%s", cause->message);
        }
        if (!check_hazard(&host, config, *name, entry->line, error)) {
            return false;
        }
        g_array_append_val(rule->configs, config);
    }
    return true;
}

static bool parse_codes(const VPerfPolicy *policy, VPerfRawRule *rule,
                        const VPerfSection *section, GError **error)
{
    const VPerfEntry *config = vperf_section_get(section, "config");
    const VPerfEntry *mask = vperf_section_get(section, "mask");
    const VPerfEntry *names = vperf_section_get(section, "events");

    if (!config == !names) {
        return vperf_config_fail(error, section->line, "[raw %s] needs either "
                                 "\"config\" or \"events\"", rule->name);
    }
    if (config) {
        return parse_config(rule, config, mask, error);
    }
    if (mask) {
        return vperf_config_fail(error, mask->line, "\"mask\" goes with "
                                 "\"config\", not with \"events\"");
    }
    return vperf_section_require(section, "events", error) &&
           parse_vendor_names(policy, rule, names, error);
}

static bool parse_raw(VPerfPolicy *policy, const VPerfSection *section,
                      GError **error)
{
    const VPerfEntry *model = vperf_section_require(section, "model", error);
    VPerfRawRule *rule = g_new(VPerfRawRule, 1);

    *rule = (VPerfRawRule) {
        .name = g_strdup(section->name),
        .line = section->line,
        .models = g_array_new(false, false, sizeof(VPerfModel)),
        .configs = g_array_new(false, false, sizeof(uint64_t)),
    };
    g_ptr_array_add(policy->raw_rules, rule);

    if (!model || !parse_models(rule, model, error) ||
        !parse_may_set(rule, vperf_section_get(section, "may-set"), error) ||
        !parse_codes(policy, rule, section, error)) {
        return false;
    }
    if (!rule->models->len && (rule->unmasked != VPERF_RAW_CODE ||
                               g_array_index(rule->configs, uint64_t, 0))) {
        return vperf_config_fail(error, model->line, "a code means something "
                                 "else on each CPU, so \"any\" needs \"config "
                                 "= 0\" and \"mask = 0\"; name the models");
    }
    return true;
}

const VPerfSectionKind vperf_raw_section = {
    .word = "raw",
    .example_name = "stalls",
    .keys = (const char *const[]) {
        "model", "config", "mask", "events", "may-set", NULL
    },
    .parse = parse_raw,
};

void vperf_raw_rule_free(void *opaque)
{
    VPerfRawRule *rule = opaque;

    g_array_unref(rule->configs);
    g_strfreev(rule->vendor_names);
    g_array_unref(rule->models);
    g_free(rule->name);
    g_free(rule);
}
