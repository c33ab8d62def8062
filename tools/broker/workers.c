/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Each connection has a process of its own, a worker, which runs in its peer's
 * cgroup. So a guest pays for the time and memory that it costs the broker.
 * A peer can make its worker wait or stop, so the supervisor waits for none.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "connection.h"
#include "filler-maps.h"
#include "filler.h"
#include "sandbox.h"
#include "supervisor.h"
#include "workers.h"

typedef struct Worker {
    Connection *connection;     /* NULL if this place is free */
    pid_t pid;
    int socket_fd;
    bool uses_filler;
} Worker;

/* A worker's index is also its VM's place in the filler. */
static Worker workers[CONNECTIONS_IN_ALL];
static_assert(CONNECTIONS_IN_ALL <= FILLER_MAX_VMS);

/* The first worker from this place on, or NULL. */
static Worker *next_worker(Worker *place)
{
    while (place < workers + CONNECTIONS_IN_ALL && !place->connection) {
        place++;
    }
    return place < workers + CONNECTIONS_IN_ALL ? place : NULL;
}

#define FOR_EACH_WORKER(worker) \
    for (Worker *worker = next_worker(workers); (worker); \
         (worker) = next_worker((worker) + 1))

static void forget(Worker *worker)
{
    vperf_close(&worker->socket_fd);
    connection_free(worker->connection);
    *worker = (Worker) {};
}

static G_GNUC_NORETURN void work(Connection *connection, pid_t supervisor,
                                 int signal_fd)
{
    g_autoptr(GError) error = NULL;

    FOR_EACH_WORKER(other) {
        forget(other);
    }
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != supervisor) {
        _exit(EXIT_FAILURE);
    }
    supervisor_follow_cgroup();
    if (!sandbox_enter(SANDBOX_WORKER, &error)) {
        connection_refuse(connection, error->message);
        _exit(EXIT_FAILURE);
    }
    connection_serve(connection, signal_fd);
    _exit(EXIT_SUCCESS);
}

void workers_add(int socket_fd, int listen_fd, int signal_fd)
{
    Connection *connection = connection_admit(socket_fd);
    pid_t supervisor = getpid(), pid = -1;
    int ends[2] = { -1, -1 };
    unsigned place = 0;

    if (!connection) {
        return;
    }
    while (workers[place].connection) {
        place++;
    }
    filler_give_place(place);
    if (!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) &&
        !fcntl(ends[0], F_SETFL, O_NONBLOCK)) {
        pid = fork();
    }
    if (pid == 0) {
        close(listen_fd);
        close(ends[0]);
        supervisor_use_socket(ends[1]);
        filler_enter_worker();
        work(connection, supervisor, signal_fd);
    }
    vperf_close(&ends[1]);
    if (pid < 0) {
        vperf_close(&ends[0]);
        connection_refuse(connection, "the host's broker cannot start a "
                          "process; raise its limits on tasks and open files");
        return;
    }
    connection_hand_over(connection);
    workers[place] = (Worker) { connection, pid, ends[0] };
}

static void follow_cgroup(const Worker *worker)
{
    static bool has_complained;
    g_autofree char *cgroup = peer_cgroup(connection_peer(worker->connection));
    g_autofree char *path = g_strconcat("/sys/fs/cgroup", cgroup,
                                        "/cgroup.procs", NULL);
    int fd = cgroup ? open(path, O_WRONLY | O_CLOEXEC) : -1;

    /* A peer that has just exited has no cgroup. */
    if (cgroup && (fd < 0 || dprintf(fd, "%d", worker->pid) < 0) &&
        !has_complained) {
        has_complained = true;
        g_printerr("cannot move a worker into its VM's cgroup: %s; without a "
                   "writable cgroup2 at /sys/fs/cgroup, the broker pays for "
                   "its guests' requests\n", g_strerror(errno));
    }
    vperf_close(&fd);
}

static SupervisorReply answer(Worker *worker, const SupervisorRequest *request)
{
    SupervisorReply reply = {};

    switch (request->op) {
    case SUPERVISOR_FOLLOW_CGROUP:
        follow_cgroup(worker);
        break;
    case SUPERVISOR_ATTACH_FILLER:
        reply.cause = worker->uses_filler ? 0 : filler_attach();
        worker->uses_filler = !reply.cause;
        break;
    case SUPERVISOR_ROOM_BESIDE_PINNED:
        reply.room = vperf_host_room(&request->host, VPERF_BESIDE_PINNED);
        break;
    }
    return reply;
}

static void serve(Worker *worker)
{
    SupervisorRequest request;
    SupervisorReply reply;
    int unused;

    if (vperf_packet_receive(worker->socket_fd, &request, sizeof(request),
                             &unused) == sizeof(request)) {
        reply = answer(worker, &request);
        vperf_packet_send(worker->socket_fd, &reply, sizeof(reply), -1);
    }
}

unsigned workers_watch(struct pollfd *fds)
{
    unsigned count = 0;

    FOR_EACH_WORKER(worker) {
        fds[count++] = (struct pollfd) { worker->socket_fd, POLLIN };
    }
    return count;
}

void workers_serve(const struct pollfd *fds)
{
    const struct pollfd *next = fds;

    FOR_EACH_WORKER(worker) {
        if (next->revents & POLLHUP) {
            vperf_close(&worker->socket_fd);
        } else if (next->revents) {
            serve(worker);
        }
        next++;
    }
}

void workers_reap(void)
{
    pid_t pid;

    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0) {
        FOR_EACH_WORKER(worker) {
            if (worker->pid != pid) {
                continue;
            }
            if (worker->uses_filler) {
                filler_detach(worker - workers);
            }
            forget(worker);
        }
    }
}

void workers_reload_ceiling(void)
{
    FOR_EACH_WORKER(worker) {
        kill(worker->pid, SIGHUP);
    }
}
