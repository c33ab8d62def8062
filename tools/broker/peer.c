/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "peer.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif
#ifndef PIDFD_THREAD
#define PIDFD_THREAD O_EXCL
#endif

/*
 * Whether the peer's pid may have gone to another process since it connected.
 * Before Linux 6.5 there is no telling, and may_watch() alone keeps a peer to
 * processes that it could ptrace.
 */
static bool has_exited(int socket_fd)
{
    struct pollfd process = { .events = POLLIN };
    socklen_t size = sizeof(process.fd);
    bool exited;

    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERPIDFD, &process.fd, &size)) {
        return errno != ENOPROTOOPT;
    }
    exited = poll(&process, 1, 0) != 0;
    close(process.fd);
    return exited;
}

bool peer_identify(Peer *peer, int socket_fd, GError **error)
{
    socklen_t size = sizeof(peer->credentials);

    peer->directory_fd = -1;
    if (!getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer->credentials,
                    &size)) {
        g_autofree char *path = g_strdup_printf("/proc/%d",
                                                peer->credentials.pid);

        peer->directory_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    if (peer->directory_fd < 0 || has_exited(socket_fd)) {
        peer_clear(peer);
        return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                          "the broker cannot see the VMM's process; run both "
                          "in one PID namespace, with procfs not hiding it");
    }
    return true;
}

void peer_clear(Peer *peer)
{
    vperf_close(&peer->directory_fd);
}

char *peer_cgroup(const Peer *peer)
{
    g_autofree char *file = g_strdup_printf("/proc/self/fd/%d/cgroup",
                                            peer->directory_fd);
    g_autofree char *text = NULL;
    g_auto(GStrv) lines = NULL;

    if (!g_file_get_contents(file, &text, NULL, NULL)) {
        return NULL;
    }
    lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        /* One outside our cgroup namespace starts with "/..". */
        if (g_str_has_prefix(*line, "0::/") &&
            !g_str_has_prefix(*line, "0::/..")) {
            return g_strdup(*line + strlen("0::"));
        }
    }
    return NULL;
}

/*
 * A thread's files vanish when it exits, and go to root when it gains or
 * changes privilege, as in a setuid program.
 */
static bool may_watch(const Peer *peer, int thread_fd)
{
    const struct ucred *owner = &peer->credentials;
    struct stat file;

    return !fstatat(thread_fd, "status", &file, 0) &&
           (owner->uid == 0 ||
            (file.st_uid == owner->uid && file.st_gid == owner->gid));
}

int peer_open_on_thread(const Peer *peer, pid_t thread,
                        PeerThreadOpener *opener, void *opaque, GError **error)
{
    g_autofree char *name = g_strdup_printf("task/%d", thread);
    int thread_fd = openat(peer->directory_fd, name,
                           O_PATH | O_DIRECTORY | O_CLOEXEC);
    int fd;

    if (thread_fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                   "the host's broker is out of file descriptors; raise its "
                   "limit on open files");
        return -1;
    }
    if (thread_fd < 0) {
        vperf_fail(error, VIRTIO_PERF_S_DENIED,
                   "the thread is not the VMM's own; the broker serves no "
                   "other, and no other PID namespace");
        return -1;
    }

    /*
     * Check afterwards: a thread that is still there had its number all along.
     * An exec from here on removes an event, by remove_on_exec.
     */
    fd = opener(thread, opaque, error);
    if (fd >= 0 && !may_watch(peer, thread_fd)) {
        vperf_fail(error, VIRTIO_PERF_S_DENIED,
                   "the VMM's thread has exited or changed its privilege; "
                   "start the VMM as the user it runs as");
        close(fd);
        fd = -1;
    }
    close(thread_fd);
    return fd;
}

static int open_pidfd(pid_t thread, void *opaque, GError **error)
{
    int fd = syscall(SYS_pidfd_open, thread, PIDFD_THREAD);

    if (fd < 0) {
        vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                   "the broker cannot get a pidfd of a thread: %s; that needs "
                   "Linux 6.9 or later", g_strerror(errno));
    }
    return fd;
}

int peer_open_pidfd(const Peer *peer, pid_t thread, GError **error)
{
    return peer_open_on_thread(peer, thread, open_pidfd, NULL, error);
}
