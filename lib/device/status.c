/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the device tells the operator, through QMP and the control socket. */
#include <inttypes.h>

#include "internal.h"

void vperf_status_clear(VPerfStatus *status)
{
    g_free(status->policy_path);
    g_free(status->last_refusal);
    for (unsigned i = 0; i < G_N_ELEMENTS(status->tracepoints); i++) {
        g_clear_pointer(&status->tracepoints[i], g_free);
    }
}

void vperf_status_update(VPerfDevice *device)
{
    VPerfStatus *status = &device->status;

    vperf_status_clear(status);
    status->policy_path = g_strdup(vperf_policy_path(device->vm.policy));
    status->last_refusal = g_strdup(device->vm.last_refusal);
    status->limits = *vperf_policy_limits(device->vm.policy);
    status->has_broker = device->link.broker != NULL;
    status->slots = vperf_link_slots(&device->link);
    status->table = *vperf_counters_table(device->counters);
    VPERF_FOR_EACH_BIT(source, vperf_trace_running(device->trace)) {
        status->tracepoints[source] =
            g_strdup(vperf_trace_name(device->trace, source));
    }
}

/*
 * QEMU cannot link a JSON library. Its parser refuses Unicode's noncharacters.
 */
static void add_string(GString *json, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    g_string_append_c(json, '"');
    for (const char *next = valid; *next; next = g_utf8_next_char(next)) {
        gunichar c = g_utf8_get_char(next);

        if (c < ' ' || c == '"' || c == '\\') {
            g_string_append_printf(json, "\\u%04x", c);
        } else {
            g_string_append_unichar(json, (c & 0xfffe) == 0xfffe ||
                                    (c >= 0xfdd0 && c <= 0xfdef) ? 0xfffd : c);
        }
    }
    g_string_append(json, "\",");
}

void vperf_json_add_text(GString *json, const char *key, const char *text)
{
    if (text) {
        g_string_append_printf(json, "\"%s\":", key);
        add_string(json, text);
    }
}

void vperf_json_end(GString *json, const char *end)
{
    g_string_truncate(json, json->len - g_str_has_suffix(json->str, ","));
    g_string_append(json, end);
}

static void add_number(GString *json, const char *key, uint64_t number)
{
    g_string_append_printf(json, "\"%s\":%" PRIu64 ",", key, number);
}

static void add_flag(GString *json, const char *key, bool flag)
{
    g_string_append_printf(json, "\"%s\":%s,", key, flag ? "true" : "false");
}

static void add_limits(GString *json, const VPerfLimits *limits)
{
    g_string_append(json, "\"limits\":{");
    add_number(json, "counters", limits->counters);
    add_number(json, "host-reserve", limits->host_reserve);
    add_number(json, "descriptors", limits->descriptors);
    add_number(json, "locked-memory", limits->locked_memory_kib * 1024ULL);
    add_number(json, "requests-per-second", limits->requests_per_second);
    add_number(json, "samples-per-vcpu-second",
               limits->samples_per_vcpu_second);
    vperf_json_end(json, "},");
}

static void add_totals(GString *json, const VPerfTotals *totals)
{
    g_string_append(json, "\"totals\":{");
    add_number(json, "requests", totals->requests);
    add_number(json, "invalid-requests", totals->invalid_requests);
    add_number(json, "throttled-requests", totals->throttled_requests);
    add_number(json, "denials", totals->denials);
    add_number(json, "host-failures", totals->host_failures);
    add_number(json, "limit-refusals", totals->limit_refusals);
    add_number(json, "stopped-counters", totals->stopped_counters);
    add_number(json, "samples", totals->samples);
    add_number(json, "lost-samples", totals->lost_samples);
    add_number(json, "throttled-samples", totals->throttled_samples);
    vperf_json_end(json, "},");
}

static void add_events(GString *json, VPerfDevice *device)
{
    const VPerfCounterTable *table = &device->status.table;

    g_string_append(json, "\"events\":[");
    VPERF_FOR_EACH_BIT(counter, table->open) {
        VPerfSampleTally *tally = vperf_samples_tally(device->samples, counter);
        g_autofree char *name = vperf_event_name(&table->events[counter]);
        uint32_t flags = table->events[counter].flags;

        g_string_append_c(json, '{');
        add_number(json, "counter", counter);
        vperf_json_add_text(json, "name", name);
        add_flag(json, "user", flags & VIRTIO_PERF_EVENT_USER);
        add_flag(json, "kernel", flags & VIRTIO_PERF_EVENT_KERNEL);
        add_flag(json, "hypervisor", flags & VIRTIO_PERF_EVENT_HOST);
        add_flag(json, "sampling", flags & VIRTIO_PERF_EVENT_SAMPLING);
        add_flag(json, "stopped", table->stopped & VPERF_BIT(counter));
        add_number(json, "samples", tally->samples);
        add_number(json, "lost-samples", tally->lost);
        vperf_json_end(json, "},");
    }
    vperf_json_end(json, "],");
}

static void add_host_trace(GString *json, const VPerfDevice *device)
{
    g_string_append(json, "\"host-trace\":{\"tracepoints\":[");
    for (unsigned i = 0; i < VIRTIO_PERF_TRACE_SOURCES; i++) {
        if (device->status.tracepoints[i]) {
            add_string(json, device->status.tracepoints[i]);
        }
    }
    vperf_json_end(json, "],");
    add_number(json, "records", device->vm.totals.trace_records);
    add_number(json, "lost", device->vm.totals.lost_trace_records);
    vperf_json_end(json, "},");
}

char *vperf_device_status(VPerfDevice *device)
{
    const VPerfStatus *status = &device->status;
    const char *driver, *native_pmu;
    GString *json = g_string_new("{");

    VPERF_FRONTEND(&device->vm, describe, &driver, &native_pmu);
    vperf_json_add_text(json, "driver", driver);
    vperf_json_add_text(json, "policy", status->policy_path);
    add_limits(json, &status->limits);
    add_flag(json, "broker", status->has_broker);
    vperf_json_add_text(json, "filler",
                        status->table.kernel_filler ? "kernel" : "qemu");
    vperf_json_add_text(json, "native-pmu", native_pmu);
    add_number(json, "slots", status->slots);
    add_number(json, "descriptors", device->vm.descriptors);
    add_number(json, "locked-memory", status->table.rings * vperf_ring_size());
    add_events(json, device);
    add_host_trace(json, device);
    add_number(json, "clock-id", device->vm.clock.id);
    add_number(json, "clock-epoch", device->vm.clock.epoch);
    add_totals(json, &device->vm.totals);
    vperf_json_add_text(json, "last-refusal", status->last_refusal);
    vperf_json_end(json, "}");
    return g_string_free(json, false);
}
