/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Serving the requestq's requests. Each also needs its row in check.c. */
#include <string.h>

#include "internal.h"

typedef struct virtio_perf_request Request;
typedef struct virtio_perf_response Response;

static void fail(Response *response, uint32_t status, const char *reason)
{
    *response = (Response) { .status = status, .reason = "" };
    g_strlcpy(response->reason, reason, sizeof(response->reason));
}

static void refuse(VPerfDevice *device, Response *response, uint32_t status,
                   const char *for_guest, const char *for_operator)
{
    fail(response, status, for_guest);
    vperf_vm_log(&device->vm, "%s", for_operator);
    vperf_vm_note_refusal(&device->vm, for_operator);
}

static uint64_t allowed_events(const VPerfLink *link, uint32_t type,
                               uint32_t flags, uint64_t countable)
{
    uint64_t allowed = 0;

    VPERF_FOR_EACH_BIT(config, countable) {
        VPerfEvent event = { type, flags, config };

        if (vperf_event_is_valid(&event) &&
            vperf_link_allows(link, &event, NULL)) {
            allowed |= VPERF_BIT(config);
        }
    }
    return allowed;
}

static void serve_list(VPerfLink *link, Response *response)
{
    vperf_link_probe(link);
    vperf_link_measure_room(link);
    response->list.slots = vperf_link_slots(link);
    response->list.flags = link->vm->config.native_pmu_is_requested ?
                           VIRTIO_PERF_LIST_NATIVE_PMU : 0;
    response->list.vcpu_events = allowed_events(link, VIRTIO_PERF_TYPE_VCPU, 0,
                                                link->host.vcpu_events);
    if (response->list.slots) {
        response->list.pipeline_width = link->host.pipeline_width;
        response->list.hardware_events =
            allowed_events(link, VIRTIO_PERF_TYPE_HARDWARE,
                           VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL,
                           link->host.hardware_events);
        g_strlcpy(response->list.model, link->host.model,
                  sizeof(response->list.model));
    }
}

static void serve_attach(VPerfDevice *device, unsigned vcpu, unsigned pair,
                         Response *response)
{
    if (MAX(vcpu, pair) >= device->vm.config.max_vcpus) {
        fail(response, VIRTIO_PERF_S_INVALID, "no such vCPU or queue pair");
        return;
    }
    vperf_counters_attach(device->counters, vcpu, pair);
    vperf_trace_follow_vcpus(device->trace);
}

static void serve_open(VPerfDevice *device, const VPerfEvent *event,
                       Response *response)
{
    g_auto(VPerfDenial) denial = { 0 };
    g_autoptr(GError) error = NULL;

    if (!vperf_event_is_valid(event)) {
        fail(response, VIRTIO_PERF_S_INVALID, "no such event");
        return;
    }
    vperf_link_probe(&device->link);
    if (!vperf_link_allows(&device->link, event, &denial)) {
        refuse(device, response, VIRTIO_PERF_S_DENIED, denial.for_guest,
               denial.for_operator);
    } else if (!vperf_counters_open(device->counters, event, response,
                                    &error)) {
        g_autofree char *name = vperf_event_name(event);

        g_prefix_error(&error, "event \"%s\": ", name);
        refuse(device, response, error->code, error->message, error->message);
    }
}

static void serve_fit(VPerfCounters *counters, uint64_t chosen,
                      Response *response)
{
    if (chosen & ~vperf_counters_table(counters)->open) {
        fail(response, VIRTIO_PERF_S_INVALID, "a counter is not open");
    } else if (!vperf_counters_fit(counters, chosen)) {
        fail(response, VIRTIO_PERF_S_LIMIT, "the host has too few free "
             "counters for this group of events; split the group");
    }
}

static void serve_close(VPerfCounters *counters, unsigned counter,
                        Response *response)
{
    if (vperf_counters_table(counters)->open & VPERF_BIT(counter)) {
        vperf_counters_close(counters, counter);
    } else {
        fail(response, VIRTIO_PERF_S_INVALID, "the counter is not open");
    }
}

static void serve_trace_list(VPerfDevice *device, Response *response)
{
    vperf_trace_collect(device->trace);
    response->trace_list.running = vperf_trace_running(device->trace);
    response->trace_list.lost = device->vm.totals.lost_trace_records;
    response->trace_list.sources = vperf_policy_sources(device->vm.policy);
}

static void serve_trace_start(VPerfDevice *device, unsigned source,
                              Response *response)
{
    g_auto(VPerfDenial) denial = { 0 };
    g_auto(GStrv) selection = vperf_policy_select(device->vm.policy, source,
                                                  &denial);
    g_autoptr(GError) error = NULL;

    if (vperf_trace_running(device->trace) & VPERF_BIT(source)) {
        fail(response, VIRTIO_PERF_S_INVALID, "the source is running");
    } else if (!selection) {
        refuse(device, response, VIRTIO_PERF_S_DENIED, denial.for_guest,
               denial.for_operator);
    } else if (!vperf_trace_start(device->trace, source, selection,
                                  response->description, &error)) {
        g_prefix_error(&error, "tracepoint \"%s\": ", selection[0]);
        refuse(device, response, error->code, error->message, error->message);
    }
}

static void serve_trace_stop(VPerfDevice *device, unsigned source,
                             Response *response)
{
    g_autoptr(GError) error = NULL;

    if (!vperf_trace_finish(device->trace, source, &error)) {
        g_prefix_error(&error, "the last host events are lost: ");
        refuse(device, response, error->code, error->message, error->message);
    }
}

static void serve(VPerfDevice *device, const Request *request,
                  Response *response)
{
    switch (request->op) {
    case VIRTIO_PERF_OP_LIST:
        serve_list(&device->link, response);
        break;
    case VIRTIO_PERF_OP_ATTACH:
        serve_attach(device, request->attach.vcpu, request->attach.pair,
                     response);
        break;
    case VIRTIO_PERF_OP_OPEN:
        serve_open(device, &request->open, response);
        break;
    case VIRTIO_PERF_OP_CLOSE:
        serve_close(device->counters, request->counter, response);
        break;
    case VIRTIO_PERF_OP_FIT:
        serve_fit(device->counters, request->fit.counters, response);
        break;
    case VIRTIO_PERF_OP_TRACE_LIST:
        serve_trace_list(device, response);
        break;
    case VIRTIO_PERF_OP_TRACE_START:
        serve_trace_start(device, request->trace.source, response);
        break;
    case VIRTIO_PERF_OP_TRACE_STOP:
        serve_trace_stop(device, request->trace.source, response);
        break;
    case VIRTIO_PERF_OP_OWN_EXITS:
        device->vm.own_exits.start = request->own_exits.start;
        device->vm.own_exits.end = request->own_exits.end;
        break;
    default:
        g_assert_not_reached();
    }
}

void vperf_serve_request(VPerfDevice *device, const VPerfMessage *message,
                         Response *response)
{
    VPerfTotals *totals = &device->vm.totals;
    uint32_t status = vperf_check_request(device->vm.features, false, message);

    memset(response, 0, sizeof(*response));
    if (status) {
        fail(response, status, status == VIRTIO_PERF_S_INVALID ?
                               "malformed request" : "no such operation");
    } else {
        serve(device, &message->request, response);
    }
    status = response->status;
    totals->requests++;
    totals->invalid_requests += status == VIRTIO_PERF_S_INVALID ||
                                status == VIRTIO_PERF_S_UNKNOWN_OP;
    totals->denials += status == VIRTIO_PERF_S_DENIED;
    totals->host_failures += status == VIRTIO_PERF_S_CANNOT_COUNT;
    totals->limit_refusals += status == VIRTIO_PERF_S_LIMIT;
}
