/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef BROKER_CONNECTION_H
#define BROKER_CONNECTION_H

#include "peer.h"

/* Room for a new connection while the last one winds down. */
#define CONNECTIONS_PER_PROCESS 4
/* libvirt runs every QEMU as one user. */
#define CONNECTIONS_PER_USER 768
#define CONNECTIONS_IN_ALL 1024

typedef struct Connection Connection;

/*
 * Takes an accepted socket. Returns NULL if it has refused the peer. Only a
 * refusal can wait: to close the descriptors in the peer's unread messages.
 */
Connection *connection_admit(int socket_fd);
/* Tells the peer the reason, and frees the connection. */
void connection_refuse(Connection *connection, const char *reason);
/* Closes the socket, which a worker has. It still counts against the limits. */
void connection_hand_over(Connection *connection);
void connection_free(Connection *connection);
const Peer *connection_peer(const Connection *connection);

/* Until the peer hangs up. A signal on signal_fd reloads the ceiling. */
void connection_serve(Connection *connection, int signal_fd);

#endif
