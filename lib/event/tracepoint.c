/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "event.h"

#include <inttypes.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/ioctl.h>

const VPerfNamedSource vperf_named_sources[] = {
    [VIRTIO_PERF_TRACE_PREEMPT] = { "sched:sched_switch" },
    [VIRTIO_PERF_TRACE_WAKEUP] = { "kvm:kvm_vcpu_wakeup", "ns", "waited" },
    [VIRTIO_PERF_TRACE_EXIT] = { "kvm:kvm_exit", "exit_reason", "guest_rip" },
    [VIRTIO_PERF_TRACE_FAULT] = {
        "kvm:kvm_page_fault", "fault_address", "guest_rip"
    },
};

static const char *const synonyms[][2] = {
    { "kvm:kvm_page_fault", "kvm:kvm_guest_fault" },
    { "exit_reason", "esr_ec" },
    { "fault_address", "ipa" },
    { "guest_rip", "vcpu_pc" },
};

/* A format does not say which long is an address, so only these may pass. */
static const char harmless_wide_fields[] =
    "^(kvm:\\w+\\.("
        "gpa|gva|gfn|ipa|fault_address|"                /* guest memory */
        "guest_rip|rip|vcpu_pc|pc|"                     /* guest code */
        "val|data|nr|a[0-3]|r[a-d]x|r0|imm|"            /* guest registers */
        "exit_reason|error_code|info[12]|hsr|hxfar|"    /* causes of exits */
        "ns|vcpu_id)"
    "|sched:sched_stat_runtime\\.runtime"
    "|raw_syscalls:\\w+\\.id)$";

const char *vperf_trace_synonym(const char *name)
{
    for (unsigned i = 0; i < G_N_ELEMENTS(synonyms); i++) {
        for (unsigned side = 0; side < 2; side++) {
            if (g_str_equal(name, synonyms[i][side])) {
                return synonyms[i][!side];
            }
        }
    }
    return name;
}

bool vperf_trace_names_match(const char *one, const char *other)
{
    return g_str_equal(one, other) ||
           g_str_equal(vperf_trace_synonym(one), other);
}

unsigned vperf_tracepoint_source(const char *tracepoint)
{
    unsigned source = 0;

    while (source < VIRTIO_PERF_TRACE_OTHER &&
           !vperf_trace_names_match(tracepoint,
                                    vperf_named_sources[source].tracepoint)) {
        source++;
    }
    return source;
}

static char *read_format(const char *tracefs, const char *tracepoint,
                         GError **error)
{
    g_autofree char *directory = g_strdelimit(g_strdup(tracepoint), ":", '/');
    g_autofree char *path = g_build_filename(tracefs, "events", directory,
                                             "format", NULL);
    char *format = NULL;

    g_file_get_contents(path, &format, NULL, error);
    return format;
}

char *vperf_tracepoint_format(const char *tracefs, const char *tracepoint,
                              GError **error)
{
    return read_format(tracefs, tracepoint, NULL) ?:
           read_format(tracefs, vperf_trace_synonym(tracepoint), error);
}

const char *vperf_tracepoint_hazard(const char *tracepoint)
{
    if (g_str_has_prefix(tracepoint, "sched:sched_wak")) {
        return "is about the task that is woken, not about the vCPU; use "
               "kvm:kvm_vcpu_wakeup";
    }
    if (g_pattern_match_simple("kvm:*_hva*", tracepoint)) {
        return "can be about another guest's memory";
    }
    return NULL;
}

const char *vperf_field_hazard(const char *tracepoint, const char *field,
                               const char *type, unsigned size)
{
    g_autofree char *full_name = g_strconcat(tracepoint, ".", field, NULL);

    if (strchr(type, '*')) {
        return "is an address in the host";
    }
    if (strchr(type, '[') || size > sizeof(uint64_t) || size & (size - 1)) {
        return "is not a number, and could name something of the host";
    }
    if (strstr(type, "pid_t") || g_str_has_prefix(field, "next_") ||
        g_regex_match_simple("(^|_)(p?pid|t?gid|[tus]id|pgrp)(_|$)", field,
                             G_REGEX_CASELESS, 0)) {
        return "describes a task or a user of the host";
    }
    if (size == sizeof(uint64_t) &&
        !g_regex_match_simple(harmless_wide_fields, full_name, 0, 0)) {
        return "is wide enough for an address in the host";
    }
    return NULL;
}

static bool set_filter(int fd, const char *field, VPerfCodeRange skipped,
                       uint32_t flags)
{
    g_autoptr(GString) filter = g_string_new(NULL);

    g_string_printf(filter, "(%s < 0x%" PRIx64 " || %s >= 0x%" PRIx64 ")",
                    field, skipped.start, field, skipped.end);
    /* No tracepoint has the guest's mode, but its kernel is in the top half. */
    if (flags & (VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL)) {
        g_string_append_printf(filter, " && %s %s 0x8000000000000000", field,
                               flags & VIRTIO_PERF_EVENT_USER ? "<" : ">=");
    }
    return !ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter->str);
}

bool vperf_tracepoint_filter(int fd, VPerfCodeRange skipped, uint32_t flags)
{
    return set_filter(fd, "guest_rip", skipped, flags) ||
           set_filter(fd, vperf_trace_synonym("guest_rip"), skipped, flags);
}
