/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Each peer has a thread of its own, because a peer can make even the kernel
 * wait: perf_event_open() for its exec, and close() for a file that it passed.
 */
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "base/base.h"
#include "client.h"
#include "connection.h"

/* A peer gets a quarter of a CPU, and can save it up for some seconds. */
#define CPU_SHARE_DIVISOR 4
#define CPU_SAVINGS_US (8 * G_USEC_PER_SEC)

typedef struct Connection {
    int fd;
    Peer peer;
    int64_t cpu_used_us;
    int64_t paid_until_us;
} Connection;

static GMutex lock;
static GQueue connections = G_QUEUE_INIT;

static bool admit(Connection *connection, GError **error)
{
    VPERF_LOCK_GUARD(&lock);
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

static void connection_free(Connection *connection)
{
    /* This can wait for descriptors in unread messages, so it still counts. */
    close(connection->fd);

    g_mutex_lock(&lock);
    g_queue_remove(&connections, connection);
    g_mutex_unlock(&lock);
    peer_clear(&connection->peer);
    g_free(connection);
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

static bool serve_one(Connection *connection, Client *client)
{
    struct pollfd peer = { .fd = connection->fd, .events = POLLIN };
    VPerfBrokerAnyRequest request;
    VPerfBrokerReply reply;
    int request_fd, reply_fd;
    ssize_t size;
    bool sent;

    if (poll(&peer, 1, client_do_due_work(client)) <= 0) {
        return true;
    }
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

static void *serve(void *opaque)
{
    Connection *connection = opaque;
    Client *client = client_new(&connection->peer);

    while (serve_one(connection, client)) {
        keep_to_cpu_share(connection);
    }
    client_free(client);
    connection_free(connection);
    return NULL;
}

static bool start_thread(Connection *connection, GError **error)
{
    GThread *thread = g_thread_try_new(NULL, serve, connection, NULL);

    if (!thread) {
        return vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                          "the host's broker cannot start a thread; raise its "
                          "limit on tasks");
    }
    g_thread_unref(thread);
    return true;
}

void connection_start(int socket_fd)
{
    Connection *connection = g_new0(Connection, 1);
    g_autoptr(GError) error = NULL;
    VPerfBrokerReply reply;

    connection->fd = socket_fd;
    connection->paid_until_us = INT64_MIN;
    if (peer_identify(&connection->peer, socket_fd, &error) &&
        admit(connection, &error) && start_thread(connection, &error)) {
        return;
    }
    /* The socket is empty, so this does not block. */
    client_refusal(error, &reply);
    vperf_packet_send(socket_fd, &reply, sizeof(reply), -1);
    connection_free(connection);
}
