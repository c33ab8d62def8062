/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The process at the other end of a connection, as the kernel knows it. */
#ifndef BROKER_PEER_H
#define BROKER_PEER_H

#include <sys/socket.h>

#include "host/host.h"

typedef struct Peer {
    struct ucred credentials;
    /* /proc/PID, which unlike the number never comes to mean another process */
    int directory_fd;
} Peer;

/* Errors are VPERF_ERROR. */
bool peer_identify(Peer *peer, int socket_fd, GError **error);
void peer_clear(Peer *peer);

/* The path of its cgroup from the root of cgroup2, or NULL. Free it. */
char *peer_cgroup(const Peer *peer);

/* Returns a descriptor that has to do with a thread, or -1. */
typedef int PeerThreadOpener(pid_t thread, void *opaque, GError **error);

/* Returns what the opener returns, if the thread is the peer's own; or -1. */
int peer_open_on_thread(const Peer *peer, pid_t thread,
                        PeerThreadOpener *opener, void *opaque, GError **error);

/* Returns a pidfd of one of the peer's own threads, or -1. */
int peer_open_pidfd(const Peer *peer, pid_t thread, GError **error);

#endif
