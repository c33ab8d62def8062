/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What QEMU and the broker say to each other over SOCK_SEQPACKET: one reply
 * to each request, and at most one descriptor with either.
 */
#ifndef VPERF_BROKER_PROTOCOL_H
#define VPERF_BROKER_PROTOCOL_H

#include <signal.h>
#include <unistd.h>

#include "host.h"
#include "tracepoint.h"

/*
 * Covers VPerfHost and VPerfPage too, and comes first in every version. A new
 * operation or a field at the end of a reply leaves running QEMUs working, and
 * so needs no new version.
 */
#define VPERF_BROKER_VERSION 2

typedef enum VPerfBrokerOp {
    VPERF_BROKER_HELLO = 1,
    VPERF_BROKER_PROBE,             /* -> host */
    VPERF_BROKER_OPEN,              /* event, counter, part, thread -> one */
    VPERF_BROKER_START_FILLER,      /* vcpus, [descriptor] -> [descriptor] */
    VPERF_BROKER_BIND_VCPU,         /* vcpu, thread */
    VPERF_BROKER_BIND_EVENT,        /* vcpu, counter, part, descriptor */
    VPERF_BROKER_UNBIND_COUNTER,    /* counter */
    VPERF_BROKER_OPEN_EXITS,        /* OPEN, in a VPerfBrokerTraceRequest */
    VPERF_BROKER_FIT,               /* a VPerfBrokerFitRequest -> fitting */
    VPERF_BROKER_ROOM_BESIDE_ALL,   /* -> room */
    VPERF_BROKER_ROOM_BESIDE_PINNED,
    VPERF_BROKER_START_TRACER = 16, /* -> a pipe of VPerfBrokerRecord */
    VPERF_BROKER_START_SOURCE,      /* see VPerfBrokerTraceRequest */
    VPERF_BROKER_STOP_SOURCE,       /* counter */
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

/*
 * Starts a source, whose number is in head.counter, on head.vcpu and
 * head.thread. The reply has the description; for preemptions, the descriptor
 * of a switch log too, and each sends the thread VPERF_BROKER_PREEMPT_SIGNAL.
 */
typedef struct VPerfBrokerTraceRequest {
    VPerfBrokerRequest head;
    VPerfCodeRange own_exits;
    char selection[VIRTIO_PERF_REASON_SIZE];    /* with spaces between words */
} VPerfBrokerTraceRequest;

typedef struct VPerfBrokerFitRequest {
    VPerfBrokerRequest head;
    VPerfFit fit;
} VPerfBrokerFitRequest;

typedef union VPerfBrokerAnyRequest {
    VPerfBrokerRequest head;
    VPerfBrokerTraceRequest trace;
    VPerfBrokerFitRequest fit;
} VPerfBrokerAnyRequest;

static inline size_t
vperf_broker_request_size(const VPerfBrokerRequest *request)
{
    switch (request->op) {
    case VPERF_BROKER_START_SOURCE:
    case VPERF_BROKER_OPEN_EXITS:
        return sizeof(VPerfBrokerTraceRequest);
    case VPERF_BROKER_FIT:
        return sizeof(VPerfBrokerFitRequest);
    default:
        return sizeof(*request);
    }
}

/* QEMU's SIG_IPI */
#define VPERF_BROKER_PREEMPT_SIGNAL SIGUSR1

/* Has size, source, lost, values and a CLOCK_MONOTONIC time; or only lost. */
typedef struct VPerfBrokerRecord {
    uint64_t vcpu;
    struct virtio_perf_trace trace;
} VPerfBrokerRecord;

/* What the broker locks for each vCPU whose records it forwards. */
static inline size_t vperf_broker_ring_size(void)
{
    return 128 * (size_t)1024 + getpagesize();
}

typedef struct VPerfBrokerReply {
    uint32_t version;
    uint32_t status;                            /* VIRTIO_PERF_S_* */
    union {
        char reason[VIRTIO_PERF_REASON_SIZE];   /* unless S_OK */
        VPerfHost host;
        uint32_t fitting;
        VPerfRoom room;
        char description[VIRTIO_PERF_REASON_SIZE];
    };
} VPerfBrokerReply;

#endif
