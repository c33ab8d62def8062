/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "ceiling.h"
#include "client.h"
#include "filler.h"
#include "supervisor.h"
#include "tracer.h"

/* Bounds the kernel memory of one peer's maps to 9 MiB. */
#define MAX_VCPUS 1024
#define LOG_INTERVAL_US G_USEC_PER_SEC

struct Client {
    const Peer *peer;
    VPerfHost host;     /* core_types is 0 until it is probed */
    FillerVm *vm;
    unsigned vcpus;     /* 0 without a vm */
    Tracer *tracer;
    int64_t quiet_until;
};

/* One request and its outcome. */
typedef struct Call {
    Client *client;
    const VPerfBrokerRequest *request;
    int request_fd;
    VPerfBrokerReply *reply;
    int reply_fd;
    GError *error;
    char *advice;       /* for the log, if it may say more than the error */
} Call;

static bool require(Call *call, bool condition, const char *fault)
{
    if (!condition) {
        vperf_fail(&call->error, VIRTIO_PERF_S_INVALID,
                   "the broker got a request %s", fault);
    }
    return condition;
}

static void serve_probe(Call *call)
{
    vperf_host_probe(&call->client->host);
    call->reply->host = call->client->host;
}

/*
 * A tracepoint's event takes one filter, and that must not be the peer's: with
 * "FIELD.function == ADDRESS" it could find the host's kernel in memory.
 */
static int open_exits(const Call *call, pid_t thread, GError **error)
{
    const VPerfBrokerTraceRequest *request = (const void *)call->request;
    int fd = vperf_host_open(&call->client->host, &call->request->event, 0,
                             thread, error);

    if (fd >= 0 && !vperf_tracepoint_filter(fd, request->own_exits,
                                            request->head.event.flags)) {
        vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                   "the host's broker cannot filter KVM's exits: %s; it needs "
                   "an upgrade for this kernel", g_strerror(errno));
        close(fd);
        return -1;
    }
    return fd;
}

static int open_event(pid_t thread, void *opaque, GError **error)
{
    const Call *call = opaque;
    const VPerfBrokerRequest *request = call->request;
    const VPerfHost *host = &call->client->host;

    if (vperf_event_is_vm_exits(&request->event)) {
        return open_exits(call, thread, error);
    }
    /* With two parts, a sample would need the other's value too. */
    if (request->event.flags & VIRTIO_PERF_EVENT_BATCH &&
        vperf_host_parts(host, &request->event) == 1) {
        return filler_open_batching(host, &request->event, request->counter,
                                    thread, error);
    }
    return vperf_host_open(host, &request->event, request->part, thread, error);
}

static const VPerfHost *probed_host(Client *client)
{
    if (!client->host.core_types) {
        vperf_host_probe(&client->host);
    }
    return &client->host;
}

/* Nothing is counted, but a raw code may do more than count. */
static void serve_fit(Call *call)
{
    const VPerfFit *fit = &((const VPerfBrokerFitRequest *)call->request)->fit;
    const VPerfHost *host = probed_host(call->client);

    if (!require(call, fit->count <= VPERF_MAX_FIT, "for too many events")) {
        return;
    }
    for (unsigned i = 0; i < fit->count; i++) {
        const VPerfEvent *event = &fit->events[i];

        if (!require(call, vperf_event_is_valid(event) &&
                     vperf_event_needs_slot(event), "for an undefined event") ||
            (event->type == VIRTIO_PERF_TYPE_RAW &&
             !ceiling_allows(host, event, &call->advice, &call->error))) {
            return;
        }
    }
    call->reply->fitting = vperf_host_fit(host, fit);
}

static void serve_room(Call *call, VPerfBeside beside)
{
    const VPerfHost *host = probed_host(call->client);

    call->reply->room = beside == VPERF_BESIDE_PINNED ?
                        supervisor_room_beside_pinned(host) :
                        vperf_host_room(host, beside);
}

static void serve_open(Call *call)
{
    const VPerfBrokerRequest *request = call->request;
    const VPerfEvent *event = &request->event;
    const VPerfHost *host = probed_host(call->client);

    if (require(call, vperf_event_is_valid(event), "for an undefined event") &&
        require(call, vperf_event_is_vm_exits(event) ==
                      (request->op == VPERF_BROKER_OPEN_EXITS),
                "to open vm_exits in the wrong way") &&
        require(call, request->counter < VIRTIO_PERF_MAX_COUNTERS,
                "for a counter out of range") &&
        require(call, request->part < vperf_host_parts(host, event),
                "for a core type that the host lacks") &&
        ceiling_allows(host, event, &call->advice, &call->error)) {
        call->reply_fd = peer_open_on_thread(call->client->peer,
                                             request->thread, open_event, call,
                                             &call->error);
    }
}

static void serve_start_filler(Call *call)
{
    unsigned vcpus = call->request->vcpus;
    Client *client = call->client;
    int pages_fd = call->request_fd;

    if (!require(call, !client->vm, "to start its filler twice") ||
        !require(call, vcpus >= 1 && vcpus <= MAX_VCPUS,
                 "for no vCPUs, or more than " G_STRINGIFY(MAX_VCPUS))) {
        return;
    }
    if (pages_fd < 0) {
        pages_fd = call->reply_fd = filler_create_pages(vcpus, &call->error);
    }
    if (pages_fd >= 0) {
        client->vm = filler_vm_new(vcpus, pages_fd, &call->error);
        client->vcpus = client->vm ? vcpus : 0;
    }
}

static bool require_vcpu(Call *call)
{
    return require(call, call->request->vcpu < call->client->vcpus,
                   "for a vCPU that its filler does not have");
}

static bool require_counter(Call *call)
{
    return require(call, call->client->vm &&
                   call->request->counter < VIRTIO_PERF_MAX_COUNTERS &&
                   call->request->part < VPERF_MAX_CORE_TYPES,
                   "for a counter that its filler does not have");
}

static void serve_bind_vcpu(Call *call)
{
    int pidfd;

    if (!require_vcpu(call)) {
        return;
    }
    pidfd = peer_open_pidfd(call->client->peer, call->request->thread,
                            &call->error);
    if (pidfd >= 0) {
        filler_bind_vcpu(call->client->vm, call->request->vcpu, pidfd,
                         &call->error);
        close(pidfd);
    }
}

static void serve_bind_event(Call *call)
{
    const VPerfBrokerRequest *request = call->request;

    if (require_vcpu(call) && require_counter(call) &&
        require(call, call->request_fd >= 0, "without its descriptor")) {
        filler_bind_event(call->client->vm, request->vcpu, request->counter,
                          request->part, call->request_fd, &call->error);
    }
}

static void serve_unbind_counter(Call *call)
{
    if (require_counter(call)) {
        filler_unbind_counter(call->client->vm, call->request->counter);
    }
}

static void serve_start_tracer(Call *call)
{
    Client *client = call->client;

    if (require(call, !client->tracer, "to start its tracer twice")) {
        client->tracer = tracer_new(client->peer, &call->reply_fd,
                                    &call->error);
    }
}

static bool require_source(Call *call)
{
    return require(call, call->client->tracer &&
                   call->request->counter < VIRTIO_PERF_TRACE_SOURCES &&
                   call->request->vcpu < MAX_VCPUS,
                   "for a source that its tracer does not have");
}

static void serve_start_source(Call *call)
{
    const VPerfBrokerTraceRequest *request = (const void *)call->request;
    const char *text = request->selection;
    g_auto(GStrv) words = NULL;

    /* Nothing else may reach the log. */
    if (!require_source(call) ||
        !require(call, memchr(text, '\0', sizeof(request->selection)) &&
                 *text &&
                 !text[strspn(text, G_CSET_a_2_z G_CSET_DIGITS "_-: ")],
                 "for something that is no tracepoint")) {
        return;
    }
    words = g_strsplit(text, " ", -1);
    if (ceiling_allows_selection(words, &call->advice, &call->error)) {
        tracer_start(call->client->tracer, request, words, call->reply,
                     &call->reply_fd, &call->error);
    }
}

static void serve_stop_source(Call *call)
{
    if (require_source(call)) {
        tracer_stop(call->client->tracer, call->request->counter);
    }
}

static void dispatch(Call *call)
{
    switch (call->request->op) {
    case VPERF_BROKER_HELLO:
        break;
    case VPERF_BROKER_PROBE:
        serve_probe(call);
        break;
    case VPERF_BROKER_OPEN:
    case VPERF_BROKER_OPEN_EXITS:
        serve_open(call);
        break;
    case VPERF_BROKER_FIT:
        serve_fit(call);
        break;
    case VPERF_BROKER_ROOM_BESIDE_ALL:
        serve_room(call, VPERF_BESIDE_ALL);
        break;
    case VPERF_BROKER_ROOM_BESIDE_PINNED:
        serve_room(call, VPERF_BESIDE_PINNED);
        break;
    case VPERF_BROKER_START_FILLER:
        serve_start_filler(call);
        break;
    case VPERF_BROKER_BIND_VCPU:
        serve_bind_vcpu(call);
        break;
    case VPERF_BROKER_BIND_EVENT:
        serve_bind_event(call);
        break;
    case VPERF_BROKER_UNBIND_COUNTER:
        serve_unbind_counter(call);
        break;
    case VPERF_BROKER_START_TRACER:
        serve_start_tracer(call);
        break;
    case VPERF_BROKER_START_SOURCE:
        serve_start_source(call);
        break;
    case VPERF_BROKER_STOP_SOURCE:
        serve_stop_source(call);
        break;
    case VPERF_BROKER_FORWARD_RECORDS:
        if (require_source(call)) {
            tracer_forward_now(call->client->tracer);
        }
        break;
    default:
        vperf_fail(&call->error, VIRTIO_PERF_S_UNKNOWN_OP,
                   "the broker got a request that it does not know");
    }
}

static void log_refusal(Client *client, const char *text)
{
    const struct ucred *credentials = &client->peer->credentials;
    int64_t now = g_get_monotonic_time();

    if (now >= client->quiet_until) {
        client->quiet_until = now + LOG_INTERVAL_US;
        g_printerr("refused process %d of user %u: %s\n", credentials->pid,
                   credentials->uid, text);
    }
}

static void clear_reply(VPerfBrokerReply *reply)
{
    memset(reply, 0, sizeof(*reply));
    reply->version = VPERF_BROKER_VERSION;
}

void client_refusal(const GError *error, VPerfBrokerReply *reply)
{
    clear_reply(reply);
    reply->status = error->code;
    g_strlcpy(reply->reason, error->message, sizeof(reply->reason));
}

int client_serve(Client *client, const VPerfBrokerRequest *request, size_t size,
                 int request_fd, VPerfBrokerReply *reply)
{
    Call call = {
        .client = client,
        .request = request,
        .request_fd = request_fd,
        .reply = reply,
        .reply_fd = -1,
    };

    clear_reply(reply);
    if (require(&call, size >= sizeof(*request) && !request->reserved &&
                size == vperf_broker_request_size(request) &&
                request->version == VPERF_BROKER_VERSION,
                "of another version; install it and the VMM together")) {
        dispatch(&call);
    }
    if (!call.error) {
        return call.reply_fd;
    }

    vperf_close(&call.reply_fd);
    client_refusal(call.error, reply);
    log_refusal(client, call.advice ?: call.error->message);
    g_error_free(call.error);
    g_free(call.advice);
    return -1;
}

int client_do_due_work(Client *client)
{
    return client->tracer ? tracer_forward(client->tracer) : -1;
}

Client *client_new(const Peer *peer)
{
    Client *client = g_new0(Client, 1);

    client->peer = peer;
    return client;
}

void client_free(Client *client)
{
    g_clear_pointer(&client->vm, filler_vm_free);
    g_clear_pointer(&client->tracer, tracer_free);
    g_free(client);
}
