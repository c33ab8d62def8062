/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Admitting a peer, and passing its requests and replies. */
#include <poll.h>
#include <sys/signalfd.h>
#include <time.h>
#include <unistd.h>

#include "base/base.h"
#include "ceiling.h"
#include "client.h"
#include "connection.h"
#include "supervisor.h"

/* A peer gets a quarter of a CPU, and can save it up for some seconds. */
#define CPU_SHARE_DIVISOR 4
#define CPU_SAVINGS_US (8 * G_USEC_PER_SEC)
#define CGROUP_CHECK_INTERVAL_US G_USEC_PER_SEC

struct Connection {
    int fd;
    Peer peer;
    int64_t cpu_used_us;
    int64_t paid_until_us;
    char *cgroup;               /* the peer's, at the last check */
    int64_t cgroup_checked_at;
};

static GQueue connections = G_QUEUE_INIT;

static bool admit(Connection *connection, GError **error)
{
    const struct ucred *newcomer = &connection->peer.credentials;
    unsigned of_process = 0, of_user = 0;

    for (GList *link = connections.head; link; link = link->next) {
        const Connection *other = link->data;

        of_process += other->peer.credentials.pid == newcomer->pid;
        of_user += other->peer.credentials.uid == newcomer->uid;
    }
    if (of_process >= CONNECTIONS_PER_PROCESS ||
        of_user >= CONNECTIONS_PER_USER ||
        connections.length >= CONNECTIONS_IN_ALL) {
        return vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                          "the host's broker has too many connections; stop "
                          "some VMs that use it");
    }
    g_queue_push_tail(&connections, connection);
    return true;
}

void connection_hand_over(Connection *connection)
{
    vperf_close(&connection->fd);
}

void connection_free(Connection *connection)
{
    g_queue_remove(&connections, connection);
    vperf_close(&connection->fd);
    peer_clear(&connection->peer);
    g_free(connection->cgroup);
    g_free(connection);
}

const Peer *connection_peer(const Connection *connection)
{
    return &connection->peer;
}

static void refuse(Connection *connection, const GError *error)
{
    VPerfBrokerReply reply;

    /* The socket is empty, so this does not block. */
    client_refusal(error, &reply);
    vperf_packet_send(connection->fd, &reply, sizeof(reply), -1);
    connection_free(connection);
}

void connection_refuse(Connection *connection, const char *reason)
{
    g_autoptr(GError) error = NULL;

    vperf_fail(&error, VIRTIO_PERF_S_LIMIT, "%s", reason);
    refuse(connection, error);
}

Connection *connection_admit(int socket_fd)
{
    Connection *connection = g_new0(Connection, 1);
    g_autoptr(GError) error = NULL;

    connection->fd = socket_fd;
    connection->paid_until_us = INT64_MIN;
    if (!peer_identify(&connection->peer, socket_fd, &error) ||
        !admit(connection, &error)) {
        refuse(connection, error);
        return NULL;
    }
    connection->cgroup = peer_cgroup(&connection->peer);
    return connection;
}

/* An operator may move a running VM to another cgroup. */
static void follow_cgroup(Connection *connection)
{
    int64_t now = g_get_monotonic_time();
    g_autofree char *before = NULL;

    if (now - connection->cgroup_checked_at < CGROUP_CHECK_INTERVAL_US) {
        return;
    }
    connection->cgroup_checked_at = now;
    before = connection->cgroup;
    connection->cgroup = peer_cgroup(&connection->peer);
    if (g_strcmp0(before, connection->cgroup)) {
        supervisor_follow_cgroup();
    }
}

static void keep_to_cpu_share(Connection *connection)
{
    int64_t now = g_get_monotonic_time();
    struct timespec clock;
    int64_t used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &clock);
    used = clock.tv_sec * G_USEC_PER_SEC + clock.tv_nsec / 1000;
    connection->paid_until_us =
        MAX(connection->paid_until_us, now - CPU_SAVINGS_US) +
        (used - connection->cpu_used_us) * CPU_SHARE_DIVISOR;
    connection->cpu_used_us = used;
    if (connection->paid_until_us > now) {
        g_usleep(connection->paid_until_us - now);
    }
}

static bool serve_request(Connection *connection, Client *client)
{
    VPerfBrokerAnyRequest request;
    VPerfBrokerReply reply;
    int request_fd, reply_fd;
    ssize_t size;
    bool sent;

    size = vperf_packet_receive(connection->fd, &request, sizeof(request),
                                &request_fd);
    if (size <= 0) {
        vperf_close(&request_fd);
        return false;
    }
    reply_fd = client_serve(client, &request.head, size, request_fd, &reply);
    vperf_close(&request_fd);
    sent = vperf_packet_send(connection->fd, &reply, sizeof(reply), reply_fd);
    vperf_close(&reply_fd);
    return sent;
}

/* The supervisor has just loaded the file, so it fails only if it changes. */
static bool reload_ceiling(int signal_fd)
{
    struct signalfd_siginfo info;

    return read(signal_fd, &info, sizeof(info)) < 0 || ceiling_reload(NULL);
}

void connection_serve(Connection *connection, int signal_fd)
{
    struct pollfd fds[] = {
        { .fd = signal_fd, .events = POLLIN },
        { .fd = connection->fd, .events = POLLIN },
    };
    Client *client = client_new(&connection->peer);
    bool goes_on = true;

    while (goes_on) {
        int ready = poll(fds, G_N_ELEMENTS(fds), client_do_due_work(client));

        follow_cgroup(connection);
        if (ready > 0) {
            goes_on = fds[0].revents ? reload_ceiling(signal_fd)
                                     : serve_request(connection, client);
        }
        keep_to_cpu_share(connection);
    }
    client_free(client);
}
