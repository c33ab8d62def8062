/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What QEMU and the broker say to each other over SOCK_SEQPACKET: one reply
 * to each request, and at most one descriptor with either.
 */
#ifndef VPERF_BROKER_H
#define VPERF_BROKER_H

#include <signal.h>
#include <unistd.h>

#include "../host/host.h"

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
    VPERF_BROKER_OPEN_EXITS,        /* a VPerfBrokerTraceRequest -> one */
    VPERF_BROKER_FIT,               /* a VPerfBrokerFitRequest -> fitting */
    VPERF_BROKER_ROOM_BESIDE_ALL,   /* -> room */
    VPERF_BROKER_ROOM_BESIDE_PINNED,
    VPERF_BROKER_START_TRACER = 16, /* -> a pipe of VPerfBrokerRecord */
    VPERF_BROKER_START_SOURCE,      /* see VPerfBrokerTraceRequest */
    VPERF_BROKER_STOP_SOURCE,       /* counter */
    VPERF_BROKER_FORWARD_RECORDS,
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

#define VPERF_BROKER_PIPE_SIZE ((size_t)1024 * 1024)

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

/*
 * QEMU's side of the broker protocol. Calls wait while patience lasts, and
 * only one thread may call at once. Errors are of the domain VPERF_ERROR.
 * A call that loses the broker also makes vperf_broker_fd() readable.
 */

#define VPERF_BROKER_SOCKET "/run/virtio-perf/broker.sock"
/* Its members, and root, may connect. */
#define VPERF_BROKER_GROUP "virtio-perf"

typedef struct VPerfBroker VPerfBroker;

/* So that a guest has its refusal within two seconds. */
#define VPERF_BROKER_PATIENCE_US (1800 * G_TIME_SPAN_MILLISECOND)

/*
 * How long to wait for the broker. It outlasts a connection, so that a broker
 * that stays silent is waited for only once. Times are g_get_monotonic_time().
 */
typedef struct VPerfPatience {
    int64_t silent_since;       /* 0 if the broker answered last time */
    /* Any thread may set this, to end waits early. 0 means never. */
    _Atomic int64_t give_up_at;
    bool was_hurried;           /* that has ended a wait */
} VPerfPatience;

static inline bool vperf_patience_has_run_out(const VPerfPatience *patience)
{
    return patience->silent_since &&
           g_get_monotonic_time() - patience->silent_since >=
           VPERF_BROKER_PATIENCE_US;
}

typedef enum VPerfGreeting {
    VPERF_GREETING_ANSWERED,
    VPERF_GREETING_UNANSWERED,  /* so far; it can be waited for again */
    VPERF_GREETING_FAILED,
} VPerfGreeting;

/* Connects and says hello, without waiting. patience may be NULL. */
VPerfBroker *vperf_broker_dial(const char *path, VPerfPatience *patience,
                               GError **error);
/* Waits for the answer to that. No other call may come before it. */
VPerfGreeting vperf_broker_greet(VPerfBroker *broker, GError **error);
/* Both of the above. */
VPerfBroker *vperf_broker_connect(const char *path, GError **error);
void vperf_broker_free(VPerfBroker *broker);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VPerfBroker, vperf_broker_free)

/* Reports G_IO_HUP once the broker is gone. */
int vperf_broker_fd(const VPerfBroker *broker);
/* What became of it then, as in "the broker has gone". */
const char *vperf_broker_loss(const VPerfBroker *broker);
/* Sets the error for a broker that does not answer, and returns false. */
bool vperf_broker_fail_silent(GError **error);
/* Waits until the broker has done the calls that return no result. */
bool vperf_broker_catch_up(VPerfBroker *broker, GError **error);

/* The functions of host.h, with the broker's privilege. */
bool vperf_broker_probe(VPerfBroker *broker, VPerfHost *host, GError **error);
/*
 * For these two, this process tries for itself if the broker is NULL or fails.
 */
uint32_t vperf_broker_fit(VPerfBroker *broker, const VPerfHost *host,
                          const VPerfFit *fit);
VPerfRoom vperf_broker_room(VPerfBroker *broker, const VPerfHost *host,
                            VPerfBeside beside);
/* own_exits is the code whose exits the event vm_exits leaves out. */
int vperf_broker_open(VPerfBroker *broker, const VPerfEvent *event,
                      unsigned counter, unsigned part, pid_t thread,
                      VPerfCodeRange own_exits, GError **error);

/*
 * Starts the in-kernel filler for this process. *pages_fd is the descriptor
 * that an earlier broker gave, or -1 to get one: VPERF_PAGES_SIZE(vcpus) bytes
 * to map shared. Fails, with the cause, on a host that cannot run the filler.
 */
bool vperf_broker_start_filler(VPerfBroker *broker, unsigned vcpus,
                               int *pages_fd, GError **error);

/* Tells the filler which thread runs a vCPU. */
bool vperf_broker_bind_vcpu(VPerfBroker *broker, unsigned vcpu, pid_t thread,
                            GError **error);

/* Gives the filler an event to read; the caller keeps its descriptor. */
bool vperf_broker_bind_event(VPerfBroker *broker, unsigned vcpu,
                             unsigned counter, unsigned part, int fd,
                             GError **error);

/* Makes the filler let go of a counter's events, on every vCPU. */
void vperf_broker_unbind_counter(VPerfBroker *broker, unsigned counter);

/*
 * Once for a connection. Returns the pipe that records will come from, or -1.
 */
int vperf_broker_start_tracer(VPerfBroker *broker, GError **error);

/* description, unless NULL, takes VIRTIO_PERF_REASON_SIZE bytes. */
bool vperf_broker_start_source(VPerfBroker *broker,
                               VPerfBrokerTraceRequest *request,
                               char *description, int *log_fd, GError **error);
void vperf_broker_stop_source(VPerfBroker *broker, unsigned source);
/* Returns once all that has happened so far is in the pipe. */
void vperf_broker_forward_records(VPerfBroker *broker);

#endif
