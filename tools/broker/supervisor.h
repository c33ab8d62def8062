/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What a worker asks of the supervisor, which holds all that workers share.
 * Each request is one packet, and has one reply.
 */
#ifndef BROKER_SUPERVISOR_H
#define BROKER_SUPERVISOR_H

#include "host/host.h"

typedef enum SupervisorOp {
    SUPERVISOR_FOLLOW_CGROUP,
    SUPERVISOR_ATTACH_FILLER,
    SUPERVISOR_ROOM_BESIDE_PINNED,      /* host -> room */
} SupervisorOp;

typedef struct SupervisorRequest {
    SupervisorOp op;
    VPerfHost host;
} SupervisorRequest;

typedef struct SupervisorReply {
    int cause;          /* an errno, or 0 */
    VPerfRoom room;
} SupervisorReply;

/* Comes first, in a new worker. */
void supervisor_use_socket(int fd);

/* Has this worker moved into the cgroup that its peer is in now. */
void supervisor_follow_cgroup(void);
/* Keeps the filler attached until this worker ends. Returns 0, or the errno. */
int supervisor_attach_filler(void);
/* Measuring this disturbs the operator's events, so all share one result. */
VPerfRoom supervisor_room_beside_pinned(const VPerfHost *host);

#endif
