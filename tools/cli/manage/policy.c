/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf policy check and policy explain. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/common.h"
#include "event/event.h"
#include "host/host.h"
#include "manage.h"
#include "policy/policy.h"

static VPerfPolicy *load(const char *path)
{
    g_autoptr(GError) error = NULL;
    VPerfPolicy *policy = vperf_policy_load(path, &error);

    if (!policy) {
        cli_error("%s", error->message);
    }
    return policy;
}

static bool check_field(const char *path, const VPerfTracepoint *tracepoint,
                        const char *field, const char *format)
{
    /* As in "field:char comm[16];\toffset:8;\tsize:16;" */
    g_autofree char *pattern =
        g_strdup_printf("field:([^;]*[ *](?:%s|%s)(?:\\[[^;]*)?);"
                        "(?:.*size:(\\d+))?", field,
                        vperf_trace_synonym(field));
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_CASELESS |
                                          G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autofree char *type = NULL;
    g_autofree char *size = NULL;
    const char *hazard;

    if (!g_regex_match(regex, format, 0, &match)) {
        cli_error("%s:%u: %s has no field \"%s\"; its format file in tracefs "
                  "lists them", path, tracepoint->fields_line, tracepoint->name,
                  field);
        return false;
    }
    type = g_match_info_fetch(match, 1);
    size = g_match_info_fetch(match, 2);
    hazard = vperf_field_hazard(tracepoint->name, field, type,
                                strtoul(size ?: "", NULL, 10));
    if (hazard) {
        cli_error("%s:%u: \"%s\" of %s %s; no guest gets it, so remove it",
                  path, tracepoint->fields_line, field, tracepoint->name,
                  hazard);
    }
    return !strchr(type, '*');
}

/* A ceiling may hold such rules for a reason, so these only warn. */
static void check_delivery(const char *path, const VPerfTracepoint *tracepoint,
                           unsigned *other_sources)
{
    unsigned source = vperf_tracepoint_source(tracepoint->name);
    const VPerfNamedSource *named;
    bool has_needed;

    if (source == VIRTIO_PERF_TRACE_OTHER) {
        if (source + (*other_sources)++ >= VIRTIO_PERF_TRACE_SOURCES) {
            cli_error("%s:%u: a guest is not offered %s, since %d other "
                      "tracepoints come first; remove some", path,
                      tracepoint->line, tracepoint->name,
                      VIRTIO_PERF_TRACE_SOURCES - VIRTIO_PERF_TRACE_OTHER);
        }
        if (g_strv_length(tracepoint->fields) > VIRTIO_PERF_TRACE_VALUES) {
            cli_error("%s:%u: a guest cannot trace %s with over %d fields; "
                      "remove some", path, tracepoint->fields_line,
                      tracepoint->name, VIRTIO_PERF_TRACE_VALUES);
        }
        return;
    }
    named = &vperf_named_sources[source];
    has_needed = !named->needed_field;
    for (char **field = tracepoint->fields; *field; field++) {
        if (vperf_trace_names_match(*field, named->needed_field ?: "")) {
            has_needed = true;
        } else if (!vperf_trace_names_match(*field,
                                            named->optional_field ?: "")) {
            cli_error("%s:%u: the guest's event for %s has no place for "
                      "\"%s\"; remove it", path, tracepoint->fields_line,
                      tracepoint->name, *field);
        }
    }
    if (!has_needed) {
        cli_error("%s:%u: a guest cannot trace %s without \"%s\"; add it", path,
                  tracepoint->fields_line, tracepoint->name,
                  named->needed_field);
    }
}

static bool check_tracepoint(const char *path, const char *tracefs,
                             const VPerfTracepoint *tracepoint)
{
    g_autofree char *events = g_build_filename(tracefs, "events", NULL);
    const char *hazard = vperf_tracepoint_hazard(tracepoint->name);
    g_autoptr(GError) error = NULL;
    g_autofree char *format = vperf_tracepoint_format(tracefs, tracepoint->name,
                                                      &error);

    if (hazard) {
        cli_error("%s:%u: no guest gets %s, which %s", path, tracepoint->line,
                  tracepoint->name, hazard);
    }
    if (access(events, X_OK) || (error && error->code != G_FILE_ERROR_NOENT)) {
        cli_error("%s:%u: %s is not checked, since %s cannot be read; run as "
                  "root, with tracefs mounted", path, tracepoint->line,
                  tracepoint->name, events);
        return true;
    }
    if (!format) {
        cli_error("%s:%u: this kernel has no tracepoint %s; see \"perf list "
                  "tracepoint\"", path, tracepoint->line, tracepoint->name);
        return false;
    }
    for (char **field = tracepoint->fields; *field; field++) {
        if (!check_field(path, tracepoint, *field, format)) {
            return false;
        }
    }
    return true;
}

int cli_policy_check(int argc, char **argv)
{
    g_autofree char *tracefs = NULL;
    const GOptionEntry options[] = {
        { "tracefs", 0, 0, G_OPTION_ARG_FILENAME, &tracefs,
          "Look tracepoints up here, not in " VPERF_TRACEFS, "DIR" },
        { NULL }
    };
    g_autofree char *model = vperf_host_model();
    g_autoptr(VPerfPolicy) policy = NULL;
    g_autofree char *description = NULL;
    const VPerfTracepoint *tracepoint;
    g_auto(GStrv) lines = NULL;
    unsigned other_sources = 0;

    cli_parse(&argc, &argv, options, 1, 1);
    policy = load(argv[1]);
    if (!policy) {
        return EXIT_FAILURE;
    }
    for (unsigned i = 0; (tracepoint = vperf_policy_tracepoint(policy, i));
         i++) {
        if (!check_tracepoint(argv[1], tracefs ?: VPERF_TRACEFS, tracepoint)) {
            return EXIT_FAILURE;
        }
        check_delivery(argv[1], tracepoint, &other_sources);
    }
    cli_print("%s is valid on this host (%s). It allows:", argv[1],
              *model ? model : "unknown CPU model");
    description = vperf_policy_describe(policy);
    lines = g_strsplit(description, "\n", -1);
    for (char **line = lines; *line; line++) {
        cli_print("  %s", *line);
    }
    return EXIT_SUCCESS;
}

static int explain_tracepoint(const VPerfPolicy *policy, const char *name)
{
    const VPerfTracepoint *tracepoint = vperf_policy_find_tracepoint(policy,
                                                                     name);
    const char *hazard = vperf_tracepoint_hazard(name);

    if (hazard) {
        cli_print("no policy can allow tracepoint \"%s\", which %s", name,
                  hazard);
        return EXIT_FAILURE;
    }
    if (tracepoint) {
        g_autofree char *fields = g_strjoinv("; ", tracepoint->fields);

        cli_print("tracepoint \"%s\" is allowed by %s on line %u, with "
                  "\"fields = %s\"", name, vperf_policy_path(policy),
                  tracepoint->line, fields);
        return EXIT_SUCCESS;
    }
    cli_print("tracepoint \"%s\" is not allowed by %s; it needs [tracepoint "
              "%s] with its \"fields\", and no \"*\" in \"deny\"", name,
              vperf_policy_path(policy), name);
    return EXIT_FAILURE;
}

static void check_model_option(const char *name)
{
    VPerfModel model;

    if (name && !vperf_model_from_name(name, &model)) {
        cli_usage_error("a model is like GenuineIntel-6-8F, AuthenticAMD-25-1 "
                        "or 0x00000000410fd0c0");
    }
}

static int explain(const VPerfPolicy *policy, const char *text,
                   const VPerfModels *models, bool own_cpu)
{
    g_autofree char *explanation = NULL;
    g_autoptr(GError) error = NULL;
    VPerfEvent event;

    if (!cli_parse_event(text, models->host, own_cpu, &event, &error)) {
        if (g_regex_match_simple("^[a-z0-9_-]+:[a-z0-9_]{4,}$", text, 0, 0)) {
            return explain_tracepoint(policy, text);
        }
        cli_error("%s", error->message);
        return CLI_EXIT_USAGE;
    }
    explanation = vperf_policy_explain(policy, &event, models);
    cli_print("%s", explanation);
    return vperf_policy_allows(policy, &event, models, NULL) ? EXIT_SUCCESS
                                                             : EXIT_FAILURE;
}

int cli_policy_explain(int argc, char **argv)
{
    g_autofree char *host = NULL;
    g_autofree char *guest = NULL;
    const GOptionEntry options[] = {
        { "host-model", 0, 0, G_OPTION_ARG_STRING, &host,
          "Decide for this CPU model, not this machine's", "MODEL" },
        { "guest-model", 0, 0, G_OPTION_ARG_STRING, &guest,
          "The guest's CPU model, if it is not the host's", "MODEL" },
        { NULL }
    };
    g_autofree char *own = vperf_host_model();
    g_autoptr(VPerfPolicy) policy = NULL;
    VPerfModels models;

    cli_parse(&argc, &argv, options, 2, 2);
    check_model_option(host);
    check_model_option(guest);
    policy = load(argv[1]);
    if (!policy) {
        return CLI_EXIT_USAGE;
    }
    models.host = host ?: own;
    models.guest = guest ?: models.host;
    return explain(policy, argv[2], &models,
                   !g_ascii_strcasecmp(models.host, own));
}
