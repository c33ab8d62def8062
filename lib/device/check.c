/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Whether a request is well formed, before anything acts on it. */
#include <string.h>

#include "internal.h"

typedef struct virtio_perf_request Request;

typedef struct Operation {
    enum { NOWHERE, REQUESTQ, CPUQ } queue;
    size_t payload_size;
    bool has_counter;
    uint64_t features;      /* that it needs */
} Operation;

#define SIZE(member) sizeof(((Request *)NULL)->member)
#define TRACE VPERF_BIT(VIRTIO_PERF_F_TRACE)
#define CLOCK VPERF_BIT(VIRTIO_PERF_F_CLOCK)
#define FIT VPERF_BIT(VIRTIO_PERF_F_FIT)

static const Operation operations[] = {
    [VIRTIO_PERF_OP_LIST] = { REQUESTQ },
    [VIRTIO_PERF_OP_ATTACH] = { REQUESTQ, SIZE(attach) },
    [VIRTIO_PERF_OP_OPEN] = { REQUESTQ, SIZE(open) },
    [VIRTIO_PERF_OP_CLOSE] = { REQUESTQ, .has_counter = true },
    [VIRTIO_PERF_OP_TRACE_LIST] = { REQUESTQ, .features = TRACE },
    [VIRTIO_PERF_OP_TRACE_START] = { REQUESTQ, SIZE(trace), .features = TRACE },
    [VIRTIO_PERF_OP_TRACE_STOP] = { REQUESTQ, SIZE(trace), .features = TRACE },
    [VIRTIO_PERF_OP_OWN_EXITS] = { REQUESTQ, SIZE(own_exits),
                                   .features = TRACE },
    [VIRTIO_PERF_OP_FIT] = { REQUESTQ, SIZE(fit), .features = FIT },
    [VIRTIO_PERF_OP_ARM] = { CPUQ, SIZE(arm) },
    [VIRTIO_PERF_OP_SET_PERIOD] = { CPUQ, SIZE(set_period),
                                    .has_counter = true },
    [VIRTIO_PERF_OP_CLOCK] = { CPUQ, .features = CLOCK },
};

static uint64_t features_for(const VPerfEvent *event)
{
    uint32_t modes = VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL;

    if (event->flags & VIRTIO_PERF_EVENT_BATCH) {
        return VPERF_BIT(VIRTIO_PERF_F_BATCH);
    }
    return vperf_event_is_vm_exits(event) && event->flags & modes ?
           VPERF_BIT(VIRTIO_PERF_F_EXIT_MODES) : 0;
}

static bool payload_is_valid(const Request *request, uint64_t features)
{
    switch (request->op) {
    case VIRTIO_PERF_OP_OPEN:
        return !(features_for(&request->open) & ~features);
    case VIRTIO_PERF_OP_TRACE_START:
    case VIRTIO_PERF_OP_TRACE_STOP:
        return request->trace.source < VIRTIO_PERF_TRACE_SOURCES;
    case VIRTIO_PERF_OP_SET_PERIOD:
        return !(request->set_period.flags & ~VIRTIO_PERF_PERIOD_BATCH);
    default:
        return true;
    }
}

uint32_t vperf_check_request(uint64_t features, bool on_cpuq,
                             const VPerfMessage *message)
{
    const Request *request = &message->request;
    static const uint8_t zeros[sizeof(request->payload)];
    const Operation *op = &operations[request->op < G_N_ELEMENTS(operations) ?
                                      request->op : 0];

    if (message->size != sizeof(*request) || request->reserved) {
        return VIRTIO_PERF_S_INVALID;
    }
    if (op->queue != (on_cpuq ? CPUQ : REQUESTQ) || op->features & ~features) {
        return VIRTIO_PERF_S_UNKNOWN_OP;
    }
    if (request->counter >= (op->has_counter ? VIRTIO_PERF_MAX_COUNTERS : 1) ||
        memcmp(request->payload + op->payload_size, zeros,
               sizeof(zeros) - op->payload_size) ||
        !payload_is_valid(request, features)) {
        return VIRTIO_PERF_S_INVALID;
    }
    return VIRTIO_PERF_S_OK;
}
