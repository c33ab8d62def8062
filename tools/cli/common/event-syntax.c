/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events in the syntax of perf's -e. */
#include <string.h>

#include "common.h"
#include "config/config.h"
#include "event/event.h"

typedef struct Parser {
    bool arm64;
    bool own_cpu;
    bool named;
    bool hypervisor;
    uint64_t raw_bits;
    VPerfEvent event;
} Parser;

static bool parse_name(Parser *parser, const char *name, GError **error)
{
    uint64_t config;

    if (parser->named) {
        return vperf_config_fail(error, 0, "\"%s\" is a second event, or an "
                                 "unknown term", name);
    }
    parser->named = true;
    if (g_str_equal(name, "vcpu_cycles") ||
        g_str_equal(name, "vcpu_instructions")) {
        /* The guest's names for these two beside a native PMU. */
        name += strlen("vcpu_");
    }
    if (vperf_event_from_name(name, &parser->event)) {
        return true;
    }
    if (!parser->own_cpu) {
        return vperf_config_fail(error, 0, "\"%s\" is no generic event, and a "
                                 "vendor's name can be looked up only on its "
                                 "own CPU; give its code, as in r1a3", name);
    }
    if (!vperf_raw_from_vendor_name(name, &config, error)) {
        return false;
    }
    parser->event = (VPerfEvent) { VIRTIO_PERF_TYPE_RAW, 0, config };
    return true;
}

/* The bits of config that a term fills, from the lowest up; 0 if none. */
static uint64_t term_bits(const Parser *parser, const char *term)
{
    static const struct {
        const char *name;
        uint64_t x86;
        uint64_t arm64;
    } terms[] = {
        { "config", UINT64_MAX, UINT64_MAX },
        { "event", 0xff | VPERF_RAW_AMD_EVENT_HIGH, VPERF_RAW_CODE },
        { "umask", 0xff00 },
        { "edge", VPERF_RAW_EDGE },
        { "inv", VPERF_RAW_INV },
        { "cmask", VPERF_RAW_CMASK },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(terms); i++) {
        if (g_str_equal(term, terms[i].name)) {
            return parser->arm64 ? terms[i].arm64 : terms[i].x86;
        }
    }
    return 0;
}

/* False if the value has more bits than the field. */
static bool deposit(uint64_t *config, uint64_t field, uint64_t value)
{
    for (; field; field &= field - 1, value >>= 1) {
        if (value & 1) {
            *config |= field & -field;
        }
    }
    return !value;
}

static bool parse_term(Parser *parser, const char *term, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(term, "=", 2);
    const char *name = parts[0] ?: "";
    const char *number = parts[0] && parts[1] ? parts[1] : "1";
    bool hex = g_str_has_prefix(number, "0x");
    uint64_t field = term_bits(parser, name);
    guint64 value;

    if (!field && !g_str_equal(name, "hypervisor")) {
        return strchr(term, '=') ?
               vperf_config_fail(error, 0, "unknown term \"%s\"; give a name, "
                                 "config, event, hypervisor, and on x86 umask, "
                                 "edge, inv or cmask", name) :
               parse_name(parser, term, error);
    }
    if (!g_ascii_string_to_unsigned(number + (hex ? 2 : 0), hex ? 16 : 10, 0,
                                    field ? G_MAXUINT64 : 1, &value, NULL) ||
        (field && !deposit(&parser->raw_bits, field, value))) {
        return vperf_config_fail(error, 0, "\"%s\" is not a number that fits "
                                 "\"%s\"", number, name);
    }
    if (!field) {
        parser->hypervisor = value;
    }
    return true;
}

static bool parse_terms(Parser *parser, const char *text, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", -1);
    g_auto(GStrv) terms = NULL;

    if (g_strv_length(parts) != 3 || !*parts[1] ||
        parts[2][strspn(parts[2], "uk")] ||
        !(g_str_equal(parts[0], "cpu") ||
          g_str_equal(parts[0], "virtio_perf"))) {
        return vperf_config_fail(error, 0, "\"%s\" is not of the form "
                                 "cpu/TERMS/ or virtio_perf/TERMS/", text);
    }
    terms = g_strsplit(parts[1], ",", -1);
    for (char **term = terms; *term; term++) {
        if (!parse_term(parser, *term, error)) {
            return false;
        }
    }
    if (parser->raw_bits && parser->event.type != VIRTIO_PERF_TYPE_RAW) {
        return vperf_config_fail(error, 0, "\"%s\" gives raw terms to an event "
                                 "that is not raw", text);
    }
    parser->event.config |= parser->raw_bits;
    return true;
}

/* A policy treats the guest's user and kernel modes alike. */
static char *without_modes(const char *text)
{
    const char *colon = strrchr(text, ':');

    if (colon && !colon[1 + strspn(colon + 1, "uk")]) {
        return g_strndup(text, colon - text);
    }
    return g_strdup(text);
}

bool cli_parse_event(const char *text, const char *model, bool own_cpu,
                     VPerfEvent *event, GError **error)
{
    g_autofree char *bare = without_modes(text);
    Parser parser = { .own_cpu = own_cpu };
    VPerfModel cpu;

    parser.arm64 = vperf_model_from_name(model, &cpu) &&
                   cpu.vendor == VPERF_VENDOR_ARM64;
    if (!(strchr(bare, '/') ? parse_terms(&parser, bare, error)
                            : parse_name(&parser, bare, error))) {
        return false;
    }
    *event = parser.event;
    if (vperf_event_needs_slot(event)) {
        event->flags = parser.hypervisor ? VIRTIO_PERF_EVENT_HOST :
                       VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL;
    }
    return true;
}
