/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One peer's tracepoints. Their descriptors and raw records never leave the
 * broker; the peer gets a pipe of VPerfBrokerRecord. Errors are VPERF_ERROR.
 */
#ifndef BROKER_TRACER_H
#define BROKER_TRACER_H

#include "broker/broker.h"
#include "peer.h"

typedef struct Tracer Tracer;

/* *read_fd is for the peer, which must outlive the tracer. */
Tracer *tracer_new(const Peer *peer, int *read_fd, GError **error);
void tracer_free(Tracer *tracer);

/*
 * Starts a source on one vCPU. The caller has checked the request's ranges, and
 * words against the ceiling. *reply_fd is set only for preemptions.
 */
bool tracer_start(Tracer *tracer, const VPerfBrokerTraceRequest *request,
                  char **words, VPerfBrokerReply *reply, int *reply_fd,
                  GError **error);
void tracer_stop(Tracer *tracer, unsigned source);

/* Forwards records if that is due. Returns the milliseconds to wait, or -1. */
int tracer_forward(Tracer *tracer);
void tracer_forward_now(Tracer *tracer);

#endif
