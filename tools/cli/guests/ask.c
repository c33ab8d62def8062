/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The client of the control socket. Any local user may be at the other end, so
 * no call blocks, and all guests share one deadline.
 */
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "agent/agent.h"
#include "base/base.h"
#include "control/control.h"
#include "guests.h"

/* Nothing tells when a full backlog has room again. */
#define CONNECT_RETRY_MS 10
/* Far more than a true reply has. Older json-glib recurses without a bound. */
#define MAX_CONTAINERS 1024

static bool is_settled(const Guest *guest)
{
    return guest->device || guest->error;
}

static bool check_peer(Guest *guest, int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size)) {
        guest->error = g_strdup(g_strerror(errno));
    } else if (guest->connected &&
               (peer.pid != guest->pid || peer.uid != guest->uid)) {
        guest->error = g_strdup("another process has taken over its socket");
    } else {
        guest->connected = true;
        guest->pid = peer.pid;
        guest->uid = peer.uid;
        if (!vperf_control_may_manage(geteuid(), peer.uid)) {
            guest->error = g_strdup("it belongs to another user");
        }
    }
    return !guest->error;
}

/* Returns the connection, or -1: for now, unless the guest has an error. */
static int send_request(Guest *guest, const char *request)
{
    struct sockaddr_un address;
    socklen_t size = vperf_control_address(&address, guest->socket_name);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd >= 0 && !connect(fd, (struct sockaddr *)&address, size) &&
        check_peer(guest, fd) &&
        send(fd, request, strlen(request), MSG_NOSIGNAL) >= 0) {
        return fd;
    }
    if (!guest->error && errno != EAGAIN) {
        guest->gone = errno == ECONNREFUSED;
        guest->error = g_strdup_printf("cannot reach it: %s",
                                       g_strerror(errno));
    }
    vperf_close(&fd);
    return -1;
}

static JsonObject *parse_object(const char *text, size_t size)
{
    g_autoptr(JsonParser) parser = json_parser_new_immutable();
    unsigned containers = 0;
    JsonNode *root;

    for (size_t i = 0; i < size; i++) {
        containers += text[i] == '{' || text[i] == '[';
    }
    if (containers > MAX_CONTAINERS ||
        !json_parser_load_from_data(parser, text, size, NULL)) {
        return NULL;
    }
    root = json_parser_get_root(parser);
    return root && JSON_NODE_HOLDS_OBJECT(root) ? json_node_dup_object(root)
                                                : NULL;
}

static void receive_reply(Guest *guest, int fd)
{
    g_autofree char *text = g_malloc0(VPERF_CONTROL_MAX_REPLY + 1);
    int passed;
    ssize_t size = vperf_packet_receive(fd, text, VPERF_CONTROL_MAX_REPLY,
                                        &passed);
    g_autoptr(JsonObject) reply = NULL;
    JsonObject *device;

    if (guest->descriptor) {
        *guest->descriptor = passed;
    } else if (passed >= 0) {
        close(passed);
    }
    if (size <= 0) {
        guest->error = g_strdup("it hung up without an answer");
        return;
    }
    reply = parse_object(text, MIN(size, VPERF_CONTROL_MAX_REPLY));
    device = member_object(reply, "device");
    if (device) {
        guest->device = json_object_ref(device);
    } else {
        guest->error = g_strdup(member_text(reply, "error") ?:
                                "its answer is not that of a virtio-perf "
                                "device");
    }
    guest->name = guest->name ?: g_strdup(member_text(reply, "name"));
    guest->uuid = guest->uuid ?: g_strdup(member_text(reply, "uuid"));
}

/* Moves one guest's exchange on as far as it goes without waiting. */
static void advance(Guest *guest, struct pollfd *connection,
                    const char *request)
{
    if (is_settled(guest)) {
        return;
    }
    if (connection->fd < 0) {
        connection->fd = send_request(guest, request);
    } else if (connection->revents) {
        receive_reply(guest, connection->fd);
        close(connection->fd);
        connection->fd = -1;
    }
}

void guests_ask(GPtrArray *guests, const char *request, unsigned seconds)
{
    g_autofree struct pollfd *connections = g_new(struct pollfd, guests->len);
    gint64 deadline = g_get_monotonic_time() + seconds * G_TIME_SPAN_SECOND;

    for (unsigned i = 0; i < guests->len; i++) {
        Guest *guest = guests->pdata[i];

        g_clear_pointer(&guest->device, json_object_unref);
        g_clear_pointer(&guest->error, g_free);
        connections[i] = (struct pollfd) { .fd = -1, .events = POLLIN };
    }

    for (;;) {
        bool settled = true;

        for (unsigned i = 0; i < guests->len; i++) {
            advance(guests->pdata[i], &connections[i], request);
            settled &= is_settled(guests->pdata[i]);
        }
        if (settled || g_get_monotonic_time() > deadline) {
            break;
        }
        poll(connections, guests->len, CONNECT_RETRY_MS);
    }

    for (unsigned i = 0; i < guests->len; i++) {
        Guest *guest = guests->pdata[i];

        if (!is_settled(guest)) {
            guest->error = g_strdup_printf("no answer in %u seconds; it may be "
                                           "stopped or stuck", seconds);
        }
        vperf_close(&connections[i].fd);
    }
}

int guest_ask_for_descriptor(const Guest *guest, const char *request,
                             unsigned seconds, GError **error)
{
    g_autoptr(GPtrArray) one = g_ptr_array_new();
    int fd = -1;
    Guest copy = {
        .socket_name = guest->socket_name,
        .connected = guest->connected,
        .pid = guest->pid,
        .uid = guest->uid,
        .descriptor = &fd,
    };

    g_ptr_array_add(one, &copy);
    guests_ask(one, request, seconds);
    if (fd < 0) {
        vperf_fail_plain(error, "%s", copy.error ?: "QEMU's answer came with "
                         "no descriptor");
    }
    g_clear_pointer(&copy.device, json_object_unref);
    g_free(copy.error);
    g_free(copy.name);
    g_free(copy.uuid);
    return fd;
}
