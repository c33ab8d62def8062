/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "../base/base.h"
#include "broker.h"

/* Long enough for a socket-activated broker to start on a busy host. */
#define TIMEOUT_SECONDS 10

struct VPerfBroker {
    int fd;
};

/* A late reply would answer the wrong request, so there is no going on. */
static bool lose_broker(VPerfBroker *broker, const char *what, GError **error)
{
    shutdown(broker->fd, SHUT_RDWR);
    vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
               "the host's virtio-perf-broker %s; restart it", what);
    return false;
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
    if (size < 0 && errno == EAGAIN) {
        return lose_broker(broker, "does not answer", error);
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

/* The reply must bring a descriptor if, and only if, reply_fd is not NULL. */
static bool call(VPerfBroker *broker, VPerfBrokerRequest *request,
                 int request_fd, VPerfBrokerReply *reply, int *reply_fd,
                 GError **error)
{
    ssize_t size;
    bool ok;
    int fd;

    request->version = VPERF_BROKER_VERSION;
    /* A broker that turns us away says why, and closes: read that first. */
    if (!vperf_packet_send(broker->fd, request,
                           vperf_broker_request_size(request), request_fd) &&
        errno != EPIPE) {
        return lose_broker(broker, "takes no requests", error);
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

static bool command(VPerfBroker *broker, VPerfBrokerRequest *request, int fd,
                    GError **error)
{
    VPerfBrokerReply reply;

    return call(broker, request, fd, &reply, NULL, error);
}

static bool connect_socket(int fd, const char *path)
{
    struct timeval timeout = { .tv_sec = TIMEOUT_SECONDS };
    struct sockaddr_un address;

    return vperf_packet_address(path, &address) &&
           !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) &&
           !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) &&
           !TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address,
                                       sizeof(address)));
}

VPerfBroker *vperf_broker_connect(const char *path, GError **error)
{
    g_autoptr(VPerfBroker) broker = g_new(VPerfBroker, 1);
    VPerfBrokerRequest hello = { .op = VPERF_BROKER_HELLO };

    broker->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (broker->fd < 0 || !connect_socket(broker->fd, path)) {
        int cause = errno;

        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT,
                    "cannot reach the host's virtio-perf-broker: %s; %s",
                    g_strerror(cause),
                    cause == EACCES ?
                    "add the VMM's user to the group " VPERF_BROKER_GROUP :
                    "start it");
        return NULL;
    }
    if (!command(broker, &hello, -1, error)) {
        return NULL;
    }
    return g_steal_pointer(&broker);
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

bool vperf_broker_unbind_counter(VPerfBroker *broker, unsigned counter,
                                 GError **error)
{
    VPerfBrokerRequest request = {
        .op = VPERF_BROKER_UNBIND_COUNTER,
        .counter = counter,
    };

    return command(broker, &request, -1, error);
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

bool vperf_broker_stop_source(VPerfBroker *broker, unsigned source,
                              GError **error)
{
    VPerfBrokerRequest request = {
        .op = VPERF_BROKER_STOP_SOURCE,
        .counter = source,
    };

    return command(broker, &request, -1, error);
}
