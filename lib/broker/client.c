/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../base/base.h"
#include "broker.h"

#define SILENT "does not answer"
/* How often a wait looks whether it has been told to hurry. */
#define HURRY_CHECK_MS 10

struct VPerfBroker {
    int fd;
    VPerfPatience *patience;
    VPerfPatience own_patience;
    unsigned unread;    /* replies to requests that nobody waited for */
    const char *loss;   /* why there is no going on, or NULL */
};

bool vperf_broker_fail_silent(GError **error)
{
    return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT, "%s",
                      "the host's virtio-perf-broker " SILENT "; restart it");
}

/* A request may be half done, so only a new connection has a known state. */
static bool lose_broker(VPerfBroker *broker, const char *what, GError **error)
{
    shutdown(broker->fd, SHUT_RDWR);
    broker->loss = broker->loss ?: what;
    vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
               "the host's virtio-perf-broker %s; restart it", broker->loss);
    return false;
}

static bool await_reply(VPerfBroker *broker)
{
    struct pollfd reply = { .fd = broker->fd, .events = POLLIN };
    VPerfPatience *patience = broker->patience;
    int wait_ms = 0;

    while (poll(&reply, 1, wait_ms) <= 0) {
        int64_t now = g_get_monotonic_time(), give_up_at = patience->give_up_at;

        patience->silent_since = patience->silent_since ?: now;
        if (vperf_patience_has_run_out(patience)) {
            return false;
        }
        if (give_up_at && now >= give_up_at) {
            patience->was_hurried = true;
            return false;
        }
        wait_ms = HURRY_CHECK_MS;
    }
    patience->silent_since = 0;
    return true;
}

static bool check_reply(VPerfBroker *broker, VPerfBrokerReply *reply,
                        ssize_t size, GError **error)
{
    if (size < 0 && errno == EMFILE) {
        vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                   "the VMM is out of file descriptors; close some "
                   "events, or raise its limit on open files");
        return false;
    }
    if (size <= 0) {
        return lose_broker(broker, "has gone", error);
    }
    if (size != sizeof(*reply) || reply->version != VPERF_BROKER_VERSION ||
        reply->status > VIRTIO_PERF_S_LIMIT) {
        return lose_broker(broker, "is not of the VMM's version", error);
    }
    if (reply->status != VIRTIO_PERF_S_OK) {
        reply->reason[sizeof(reply->reason) - 1] = '\0';
        vperf_fail(error, reply->status, "%s", reply->reason);
        return false;
    }
    return true;
}

static bool send_request(VPerfBroker *broker, VPerfBrokerRequest *request,
                         int fd, GError **error)
{
    request->version = VPERF_BROKER_VERSION;
    /* A broker that turns us away says why, and closes: that is read next. */
    if (broker->loss ||
        (!vperf_packet_send(broker->fd, request,
                            vperf_broker_request_size(request), fd) &&
         errno != EPIPE)) {
        return lose_broker(broker, "takes no requests", error);
    }
    return true;
}

/* The reply must bring a descriptor if, and only if, reply_fd is not NULL. */
static bool take_reply(VPerfBroker *broker, VPerfBrokerReply *reply,
                       int *reply_fd, GError **error)
{
    ssize_t size;
    bool ok;
    int fd;

    if (!await_reply(broker)) {
        return lose_broker(broker, SILENT, error);
    }
    size = vperf_packet_receive(broker->fd, reply, sizeof(*reply), &fd);
    if (size < 0 && errno == ECONNRESET) {
        size = vperf_packet_receive(broker->fd, reply, sizeof(*reply), &fd);
    }

    ok = check_reply(broker, reply, size, error);
    if (ok && (fd >= 0) != (reply_fd != NULL)) {
        ok = lose_broker(broker, "breaks the protocol", error);
    }
    if (ok && reply_fd) {
        *reply_fd = fd;
    } else if (fd >= 0) {
        close(fd);
    }
    return ok;
}

bool vperf_broker_catch_up(VPerfBroker *broker, GError **error)
{
    for (; broker->unread && !broker->loss; broker->unread--) {
        VPerfBrokerReply reply;

        take_reply(broker, &reply, NULL, NULL);
    }
    return !broker->loss || lose_broker(broker, NULL, error);
}

static bool call(VPerfBroker *broker, VPerfBrokerRequest *request,
                 int request_fd, VPerfBrokerReply *reply, int *reply_fd,
                 GError **error)
{
    return vperf_broker_catch_up(broker, error) &&
           send_request(broker, request, request_fd, error) &&
           take_reply(broker, reply, reply_fd, error);
}

/* The broker serves requests in order, so a later one finds this one done. */
static void post(VPerfBroker *broker, VPerfBrokerRequest *request)
{
    broker->unread += send_request(broker, request, -1, NULL);
}

static bool command(VPerfBroker *broker, VPerfBrokerRequest *request, int fd,
                    GError **error)
{
    VPerfBrokerReply reply;

    return call(broker, request, fd, &reply, NULL, error);
}

VPerfBroker *vperf_broker_dial(const char *path, VPerfPatience *patience,
                               GError **error)
{
    g_autoptr(VPerfBroker) broker = g_new0(VPerfBroker, 1);
    VPerfBrokerRequest hello = { .op = VPERF_BROKER_HELLO };
    struct sockaddr_un address;
    int cause;

    broker->patience = patience ?: &broker->own_patience;
    broker->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK,
                        0);
    if (broker->fd >= 0 && vperf_packet_address(path, &address) &&
        !connect(broker->fd, (struct sockaddr *)&address, sizeof(address))) {
        return send_request(broker, &hello, -1, error) ?
               g_steal_pointer(&broker) : NULL;
    }
    cause = errno;
    if (cause == EAGAIN) {
        vperf_broker_fail_silent(error);
        return NULL;
    }
    broker->patience->silent_since = 0;
    g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT,
                "cannot reach the host's virtio-perf-broker: %s; %s",
                g_strerror(cause),
                cause == EACCES ?
                "add the VMM's user to the group " VPERF_BROKER_GROUP :
                "start it");
    return NULL;
}

VPerfGreeting vperf_broker_greet(VPerfBroker *broker, GError **error)
{
    VPerfBrokerReply reply;

    if (!await_reply(broker)) {
        vperf_broker_fail_silent(error);
        return VPERF_GREETING_UNANSWERED;
    }
    return take_reply(broker, &reply, NULL, error) ? VPERF_GREETING_ANSWERED
                                                   : VPERF_GREETING_FAILED;
}

VPerfBroker *vperf_broker_connect(const char *path, GError **error)
{
    g_autoptr(VPerfBroker) broker = vperf_broker_dial(path, NULL, error);

    if (broker &&
        vperf_broker_greet(broker, error) == VPERF_GREETING_ANSWERED) {
        return g_steal_pointer(&broker);
    }
    return NULL;
}

const char *vperf_broker_loss(const VPerfBroker *broker)
{
    return broker->loss ?: "has gone";
}

void vperf_broker_free(VPerfBroker *broker)
{
    if (broker && broker->fd >= 0) {
        /* Duplicates of the descriptor must not keep the filler alive. */
        shutdown(broker->fd, SHUT_RDWR);
        close(broker->fd);
    }
    g_free(broker);
}

int vperf_broker_fd(const VPerfBroker *broker)
{
    return broker->fd;
}

bool vperf_broker_probe(VPerfBroker *broker, VPerfHost *host, GError **error)
{
    VPerfBrokerRequest request = { .op = VPERF_BROKER_PROBE };
    VPerfBrokerReply reply;

    if (!call(broker, &request, -1, &reply, NULL, error)) {
        return false;
    }
    if (reply.host.core_types < 1 ||
        reply.host.core_types > VPERF_MAX_CORE_TYPES) {
        return lose_broker(broker, "breaks the protocol", error);
    }
    *host = reply.host;
    host->model[sizeof(host->model) - 1] = '\0';
    return true;
}

uint32_t vperf_broker_fit(VPerfBroker *broker, const VPerfHost *host,
                          const VPerfFit *fit)
{
    VPerfBrokerFitRequest request = { { .op = VPERF_BROKER_FIT }, *fit };
    VPerfBrokerReply reply;

    return broker && call(broker, &request.head, -1, &reply, NULL, NULL) ?
           reply.fitting : vperf_host_fit(host, fit);
}

VPerfRoom vperf_broker_room(VPerfBroker *broker, const VPerfHost *host,
                            VPerfBeside beside)
{
    VPerfBrokerRequest request = {
        .op = beside == VPERF_BESIDE_ALL ? VPERF_BROKER_ROOM_BESIDE_ALL
                                         : VPERF_BROKER_ROOM_BESIDE_PINNED,
    };
    VPerfBrokerReply reply;

    return broker && call(broker, &request, -1, &reply, NULL, NULL) ?
           reply.room : vperf_host_room(host, beside);
}

int vperf_broker_open(VPerfBroker *broker, const VPerfEvent *event,
                      unsigned counter, unsigned part, pid_t thread,
                      VPerfCodeRange own_exits, GError **error)
{
    VPerfBrokerTraceRequest request = {
        .head = {
            .op = vperf_event_is_vm_exits(event) ? VPERF_BROKER_OPEN_EXITS
                                                 : VPERF_BROKER_OPEN,
            .event = *event,
            .counter = counter,
            .part = part,
            .thread = thread,
        },
        .own_exits = own_exits,
    };
    VPerfBrokerReply reply;
    int fd = -1;

    call(broker, &request.head, -1, &reply, &fd, error);
    return fd;
}

bool vperf_broker_start_filler(VPerfBroker *broker, unsigned vcpus,
                               int *pages_fd, GError **error)
{
    VPerfBrokerRequest request = {
        .op = VPERF_BROKER_START_FILLER,
        .vcpus = vcpus,
    };
    VPerfBrokerReply reply;

    return call(broker, &request, *pages_fd, &reply,
                *pages_fd < 0 ? pages_fd : NULL, error);
}

bool vperf_broker_bind_vcpu(VPerfBroker *broker, unsigned vcpu, pid_t thread,
                            GError **error)
{
    VPerfBrokerRequest request = {
        .op = VPERF_BROKER_BIND_VCPU,
        .vcpu = vcpu,
        .thread = thread,
    };

    return command(broker, &request, -1, error);
}

bool vperf_broker_bind_event(VPerfBroker *broker, unsigned vcpu,
                             unsigned counter, unsigned part, int fd,
                             GError **error)
{
    VPerfBrokerRequest request = {
        .op = VPERF_BROKER_BIND_EVENT,
        .vcpu = vcpu,
        .counter = counter,
        .part = part,
    };

    return command(broker, &request, fd, error);
}

void vperf_broker_unbind_counter(VPerfBroker *broker, unsigned counter)
{
    VPerfBrokerRequest request = {
        .op = VPERF_BROKER_UNBIND_COUNTER,
        .counter = counter,
    };

    post(broker, &request);
}

int vperf_broker_start_tracer(VPerfBroker *broker, GError **error)
{
    VPerfBrokerRequest request = { .op = VPERF_BROKER_START_TRACER };
    VPerfBrokerReply reply;
    int fd = -1;

    call(broker, &request, -1, &reply, &fd, error);
    return fd;
}

bool vperf_broker_start_source(VPerfBroker *broker,
                               VPerfBrokerTraceRequest *request,
                               char *description, int *log_fd, GError **error)
{
    VPerfBrokerReply reply;

    request->head.op = VPERF_BROKER_START_SOURCE;
    if (!call(broker, &request->head, -1, &reply, log_fd, error)) {
        return false;
    }
    if (description) {
        reply.description[sizeof(reply.description) - 1] = '\0';
        g_strlcpy(description, reply.description, sizeof(reply.description));
    }
    return true;
}

void vperf_broker_stop_source(VPerfBroker *broker, unsigned source)
{
    VPerfBrokerRequest request = {
        .op = VPERF_BROKER_STOP_SOURCE,
        .counter = source,
    };

    post(broker, &request);
}

void vperf_broker_forward_records(VPerfBroker *broker)
{
    VPerfBrokerRequest request = { .op = VPERF_BROKER_FORWARD_RECORDS };

    command(broker, &request, -1, NULL);
}
