/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the broker does for one peer's requests, apart from their transport. */
#ifndef BROKER_CLIENT_H
#define BROKER_CLIENT_H

#include "broker/broker.h"
#include "peer.h"

typedef struct Client Client;

/* The peer must outlive the client. */
Client *client_new(const Peer *peer);
void client_free(Client *client);

/*
 * Serves a message of any size and content. request_fd, or -1, stays the
 * caller's. Returns the descriptor that goes with the reply, or -1.
 */
int client_serve(Client *client, const VPerfBrokerRequest *request, size_t size,
                 int request_fd, VPerfBrokerReply *reply);

/* Returns the milliseconds until it is to be called again, or -1. */
int client_do_due_work(Client *client);

/* Makes the reply that carries a VPERF_ERROR. */
void client_refusal(const GError *error, VPerfBrokerReply *reply);

#endif
