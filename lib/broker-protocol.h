/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What QEMU and the broker say to each other over SOCK_SEQPACKET: one reply
 * to each request, and at most one descriptor with either.
 */
#ifndef VPERF_BROKER_PROTOCOL_H
#define VPERF_BROKER_PROTOCOL_H

#include <sys/un.h>

#include "host.h"

/* Covers VPerfHost and VPerfPage too. It comes first in every version. */
#define VPERF_BROKER_VERSION 2

typedef enum VPerfBrokerOp {
    VPERF_BROKER_HELLO = 1,
    VPERF_BROKER_PROBE,             /* -> host */
    VPERF_BROKER_OPEN,              /* event, counter, part, thread -> one */
    VPERF_BROKER_START_FILLER,      /* vcpus, [descriptor] -> [descriptor] */
    VPERF_BROKER_BIND_VCPU,         /* vcpu, thread */
    VPERF_BROKER_BIND_EVENT,        /* vcpu, counter, part, descriptor */
    VPERF_BROKER_UNBIND_COUNTER,    /* counter */
} VPerfBrokerOp;

typedef struct VPerfBrokerRequest {
    uint32_t version;
    uint32_t op;
    int32_t thread;
    uint32_t vcpus;
    uint32_t vcpu;
    uint32_t counter;
    uint32_t part;
    uint32_t reserved;
    VPerfEvent event;
} VPerfBrokerRequest;

typedef struct VPerfBrokerReply {
    uint32_t version;
    uint32_t status;                            /* VIRTIO_PERF_S_* */
    union {
        char reason[VIRTIO_PERF_REASON_SIZE];   /* unless S_OK */
        VPerfHost host;
    };
} VPerfBrokerReply;

/* Each of these sets errno when it fails. A descriptor of -1 means none. */

bool vperf_broker_address(const char *path, struct sockaddr_un *address);

bool vperf_broker_send(int socket_fd, const void *message, size_t size, int fd);

/*
 * Returns the size that was sent, even if it is more than fits; 0 at the end;
 * or -1. EMFILE says that the message came, but its descriptor did not.
 */
ssize_t vperf_broker_receive(int socket_fd, void *message, size_t size,
                             int *fd);

#endif
