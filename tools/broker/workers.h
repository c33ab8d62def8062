/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The supervisor's side of its workers. */
#ifndef BROKER_WORKERS_H
#define BROKER_WORKERS_H

#include <poll.h>

/*
 * Takes an accepted socket, and starts a worker for it or refuses it. A worker
 * closes listen_fd, and reloads the ceiling when its signal_fd is readable.
 */
void workers_add(int socket_fd, int listen_fd, int signal_fd);

/* Fills in at most CONNECTIONS_IN_ALL entries, and returns how many. */
unsigned workers_watch(struct pollfd *fds);
/* Answers the requests that poll() found there. No other call comes between. */
void workers_serve(const struct pollfd *fds);
/* Cleans up after the workers that have ended. */
void workers_reap(void);

/* Each does so before it serves another request. */
void workers_reload_ceiling(void);

#endif
