/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The requestq's requests. */
#include "session-private.h"

#include <string.h>

typedef struct virtio_perf_request Request;
typedef struct virtio_perf_response Response;

static void fail(Response *response, uint32_t status, const char *reason)
{
    *response = (Response) { .status = status, .reason = "" };
    g_strlcpy(response->reason, reason, sizeof(response->reason));
}

static void refuse(VPerfSession *session, Response *response, uint32_t status,
                   const char *for_guest, const char *for_operator)
{
    fail(response, status, for_guest);
    vperf_session_log(session, "%s", for_operator);

    g_mutex_lock(&session->lock);
    g_free(session->last_refusal);
    session->last_refusal = g_strdup(for_operator);
    g_mutex_unlock(&session->lock);
}

static uint64_t allowed_events(VPerfSession *session, uint32_t type,
                               uint32_t flags, uint64_t countable)
{
    uint64_t allowed = 0;

    while (countable) {
        VPerfEvent event = { type, flags, vperf_take_counter(&countable) };

        if (vperf_event_is_valid(&event) &&
            vperf_session_allows(session, &event, NULL)) {
            allowed |= VPERF_BIT(event.config);
        }
    }
    return allowed;
}

static void serve_list(VPerfSession *session, Response *response)
{
    vperf_session_probe_host(session);
    vperf_session_measure_room(session);
    response->list.slots = vperf_session_slots(session);
    response->list.flags = session->config.native_pmu_is_requested ?
                           VIRTIO_PERF_LIST_NATIVE_PMU : 0;
    response->list.vcpu_events = allowed_events(session, VIRTIO_PERF_TYPE_VCPU,
                                                0, session->host.vcpu_events);
    if (response->list.slots) {
        response->list.pipeline_width = session->host.pipeline_width;
        response->list.hardware_events =
            allowed_events(session, VIRTIO_PERF_TYPE_HARDWARE,
                           VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL,
                           session->host.hardware_events);
        g_strlcpy(response->list.model, session->host.model,
                  sizeof(response->list.model));
    }
}

static void serve_attach(VPerfSession *session, const Request *request,
                         Response *response)
{
    if (request->attach.vcpu >= session->config.max_vcpus ||
        request->attach.pair >= session->config.max_vcpus) {
        fail(response, VIRTIO_PERF_S_INVALID, "no such vCPU or queue pair");
        return;
    }
    vperf_session_attach(session, request->attach.vcpu, request->attach.pair);
}

static void serve_open(VPerfSession *session, const VPerfEvent *event,
                       Response *response)
{
    g_auto(VPerfDenial) denial = { 0 };
    g_autoptr(GError) error = NULL;
    int counter;

    if (!vperf_event_is_valid(event)) {
        fail(response, VIRTIO_PERF_S_INVALID, "no such event");
        return;
    }
    vperf_session_probe_host(session);
    if (!vperf_session_allows(session, event, &denial)) {
        refuse(session, response, VIRTIO_PERF_S_DENIED, denial.for_guest,
               denial.for_operator);
        return;
    }
    counter = vperf_session_open_counter(session, event, &error);
    if (counter < 0) {
        g_autofree char *name = vperf_event_name(event);
        g_autofree char *reason = g_strdup_printf("event \"%s\": %s", name,
                                                  error->message);

        refuse(session, response, error->code, reason, reason);
        return;
    }
    response->open.counter = counter;
    response->open.min_period = session->min_periods[counter];
    if (vperf_event_needs_slot(event)) {
        vperf_session_describe_slots(session, event, response);
    }
}

static void serve_fit(VPerfSession *session, uint64_t counters,
                      Response *response)
{
    if (counters & ~session->open) {
        fail(response, VIRTIO_PERF_S_INVALID, "a counter is not open");
    } else if (!vperf_session_can_run_together(session, counters)) {
        fail(response, VIRTIO_PERF_S_LIMIT, "the host has too few free "
             "counters for this group of events; split the group");
    }
}

static void serve_close(VPerfSession *session, unsigned counter,
                        Response *response)
{
    if (!(session->open & VPERF_BIT(counter))) {
        fail(response, VIRTIO_PERF_S_INVALID, "the counter is not open");
        return;
    }
    vperf_session_end_counter(session, counter, VIRTIO_PERF_STATE_CLOSED);
}

static void serve_trace_start(VPerfSession *session, unsigned source,
                              Response *response)
{
    g_auto(VPerfDenial) denial = { 0 };
    g_auto(GStrv) selection = vperf_policy_select(session->policy, source,
                                                  &denial);
    g_autoptr(GError) error = NULL;

    if (vperf_session_source_is_running(session, source)) {
        fail(response, VIRTIO_PERF_S_INVALID, "the source is running");
    } else if (!selection) {
        refuse(session, response, VIRTIO_PERF_S_DENIED, denial.for_guest,
               denial.for_operator);
    } else if (!vperf_session_start_source(session, source, selection,
                                           response->description, &error)) {
        g_prefix_error(&error, "tracepoint \"%s\": ", selection[0]);
        refuse(session, response, error->code, error->message, error->message);
    }
}

static void serve(VPerfSession *session, const Request *request,
                  Response *response)
{
    switch (request->op) {
    case VIRTIO_PERF_OP_LIST:
        serve_list(session, response);
        break;
    case VIRTIO_PERF_OP_ATTACH:
        serve_attach(session, request, response);
        break;
    case VIRTIO_PERF_OP_OPEN:
        serve_open(session, &request->open, response);
        break;
    case VIRTIO_PERF_OP_CLOSE:
        serve_close(session, request->counter, response);
        break;
    case VIRTIO_PERF_OP_FIT:
        serve_fit(session, request->fit.counters, response);
        break;
    case VIRTIO_PERF_OP_TRACE_LIST:
        vperf_session_list_sources(session, response);
        break;
    case VIRTIO_PERF_OP_TRACE_START:
        serve_trace_start(session, request->trace.source, response);
        break;
    case VIRTIO_PERF_OP_TRACE_STOP:
        vperf_session_stop_source(session, request->trace.source);
        break;
    case VIRTIO_PERF_OP_OWN_EXITS:
        session->own_exits.start = request->own_exits.start;
        session->own_exits.end = request->own_exits.end;
        break;
    default:
        g_assert_not_reached();
    }
}

static void tally(VPerfSession *session, uint32_t status)
{
    VPerfTotals *totals = &session->totals;
    VPERF_LOCK_GUARD(&session->lock);

    totals->requests++;
    totals->invalid_requests += status == VIRTIO_PERF_S_INVALID ||
                                status == VIRTIO_PERF_S_UNKNOWN_OP;
    totals->denials += status == VIRTIO_PERF_S_DENIED;
    totals->host_failures += status == VIRTIO_PERF_S_CANNOT_COUNT;
    totals->limit_refusals += status == VIRTIO_PERF_S_LIMIT;
}

void vperf_session_request(VPerfSession *session, const Request *request,
                           size_t size, Response *response)
{
    VPERF_LOCK_GUARD(&session->slow_lock);
    uint32_t flaw = vperf_session_check_request(session, false, request, size);

    memset(response, 0, sizeof(*response));
    if (flaw) {
        fail(response, flaw, flaw == VIRTIO_PERF_S_INVALID ?
                             "malformed request" : "no such operation");
    } else {
        serve(session, request, response);
    }
    tally(session, response->status);
}

int64_t vperf_session_admit(VPerfSession *session)
{
    VPERF_LOCK_GUARD(&session->lock);
    int64_t wait = vperf_rate_take(&session->request_rate,
                                   g_get_monotonic_time());

    session->totals.throttled_requests += wait && !session->request_is_waiting;
    session->request_is_waiting = wait != 0;
    return wait;
}
