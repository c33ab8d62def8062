/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Virtio performance monitoring device: what its files share */
#ifndef HW_VIRTIO_PERF_INTERNAL_H
#define HW_VIRTIO_PERF_INTERNAL_H

#include "hw/virtio/virtio-perf.h"
#include "qemu/iov.h"

/* The wire's structures are used as they are; meson leaves other hosts out. */
QEMU_BUILD_BUG_ON(HOST_BIG_ENDIAN);

/* Until then, no buffer may be taken. */
static inline bool virtio_perf_driver_is_ready(const VirtIODevice *vdev)
{
    return vdev->status & VIRTIO_CONFIG_S_DRIVER_OK;
}

/* Of an eventq or a cpuq. */
static inline unsigned virtio_perf_queue_pair(unsigned index)
{
    return (index - VIRTIO_PERF_VQ_EVENT(0)) / 2;
}

/* Uses a buffer for as much of the data as fits, and frees the element. */
static inline void virtio_perf_push(VirtQueue *vq, VirtQueueElement *elem,
                                    const void *data, size_t size)
{
    virtqueue_push(vq, elem, iov_from_buf(elem->in_sg, elem->in_num, 0, data,
                                          size));
    g_free(elem);
}

/* virtio-perf-queue.c */
void virtio_perf_queues_init(VirtIOPerf *vperf);
void virtio_perf_queues_cleanup(VirtIOPerf *vperf);
void virtio_perf_limit_queues(VirtIOPerf *vperf);

/* virtio-perf-buffer.c */
typedef struct VirtIOPerfMessage {
    VirtQueueElement elem;
    struct virtio_perf_request request;
    size_t size;    /* of the request; 0 if the response would not fit */
} VirtIOPerfMessage;

/* Breaks the device over a buffer that cannot be answered, and frees it. */
void virtio_perf_reject(VirtIODevice *vdev, VirtQueue *vq,
                        VirtQueueElement *elem, const char *flaw);
VirtIOPerfMessage *virtio_perf_pop_message(VirtIODevice *vdev, VirtQueue *vq,
                                           size_t response_size);
/* Frees the message. */
void virtio_perf_answer(VirtQueue *vq, VirtIOPerfMessage *message,
                        const void *response, size_t size);
/* NULL if there is no buffer. One with less room than size is rejected. */
VirtQueueElement *virtio_perf_pop_writable(VirtIODevice *vdev, VirtQueue *vq,
                                           size_t size, const char *flaw);

static inline VirtQueueElement *
virtio_perf_pop_eventq(VirtIODevice *vdev, VirtQueue *eventq, size_t size)
{
    return virtio_perf_pop_writable(vdev, eventq, size,
                                    "an eventq buffer cannot take a record");
}

/* virtio-perf-agent.c */
void virtio_perf_agent_init(VirtIOPerf *vperf);
void virtio_perf_agent_reset(VirtIOPerf *vperf);
void virtio_perf_agent_cleanup(VirtIOPerf *vperf);
void virtio_perf_handle_callq(VirtIODevice *vdev, VirtQueue *vq);
void virtio_perf_handle_noticeq(VirtIODevice *vdev, VirtQueue *vq);
/* Returns the host's end of a stream to the agent, or -1. */
int virtio_perf_agent_connect(VirtIOPerf *vperf, Error **errp);

/* virtio-perf-request.c */
void virtio_perf_requests_init(VirtIOPerf *vperf);
void virtio_perf_requests_reset(VirtIOPerf *vperf);
/* Finishes the request in flight. No other starts until the VM runs again. */
void virtio_perf_requests_settle(VirtIOPerf *vperf);
void virtio_perf_requests_resume(VirtIOPerf *vperf);
/* Finds the vCPUs' threads and the broker, as each request does. Slow. */
void virtio_perf_requests_meet_host(VirtIOPerf *vperf);
void virtio_perf_requests_cleanup(VirtIOPerf *vperf);
void virtio_perf_handle_requestq(VirtIODevice *vdev, VirtQueue *vq);

/* virtio-perf-cpuq.c */
void virtio_perf_handle_cpuq(VirtIODevice *vdev, VirtQueue *vq);

/* virtio-perf-doorbell.c */
bool virtio_perf_doorbell_init(VirtIOPerf *vperf, Error **errp);
void virtio_perf_doorbell_cleanup(VirtIOPerf *vperf);
void virtio_perf_doorbell_update(VirtIOPerf *vperf);
void virtio_perf_handle_doorbell(VirtIODevice *vdev, VirtQueue *vq);
int virtio_perf_start_ioeventfd(VirtIODevice *vdev);
void virtio_perf_stop_ioeventfd(VirtIODevice *vdev);

/* virtio-perf-migration.c */
extern const VMStateDescription vmstate_virtio_perf;
extern const VMStateDescription vmstate_virtio_perf_device;
void virtio_perf_migration_init(VirtIOPerf *vperf);
void virtio_perf_migration_cleanup(VirtIOPerf *vperf);

/* virtio-perf-profile.c; under KVM, on the vCPU's thread */
void virtio_perf_profile_listen(CPUState *cpu);
void virtio_perf_deliver_profile(VirtIOPerf *vperf, CPUState *cpu);

/* virtio-perf-sample.c */
void virtio_perf_samples_init(VirtIOPerf *vperf);
void virtio_perf_samples_resume(VirtIOPerf *vperf);
void virtio_perf_samples_cleanup(VirtIOPerf *vperf);

/* virtio-perf-trace.c */
void virtio_perf_trace_init(VirtIOPerf *vperf);
void virtio_perf_trace_reset(VirtIOPerf *vperf);
void virtio_perf_trace_cleanup(VirtIOPerf *vperf);
/* After a job, which may have started sources or lost the broker. */
void virtio_perf_trace_update(VirtIOPerf *vperf);
void virtio_perf_handle_eventq(VirtIODevice *vdev, VirtQueue *vq);
/* On the vCPU's thread. */
void virtio_perf_deliver_preemptions(VirtIOPerf *vperf, CPUState *cpu);

/* virtio-perf-target.c */
typedef struct VirtIOPerfCpuState {
    uint64_t ip;
    bool needs_nmi;     /* an ordinary interrupt would have to wait */
} VirtIOPerfCpuState;

bool virtio_perf_target_has_nmi(void);
/* Whether the guest can count on a PMU of its own, past the policy. */
bool virtio_perf_target_has_native_pmu(void);
/* See kvm_set_pmu_hidden(). Elsewhere than on x86, pmu=off leaves none. */
bool virtio_perf_target_pmu_is_hidden(void);
void virtio_perf_target_hide_pmu(void);
/* A hypercall that is a cheaper exit than an MMIO write, or 0. */
uint32_t virtio_perf_target_doorbell_call(void);
/* NULL if the guest always sees the host's model. */
char *virtio_perf_target_model(void);
void virtio_perf_target_watch_returns(Notifier *notifier,
                                      bool (*check)(CPUState *cpu));
/* Makes the next KVM_RUN return at once. For the vCPU's signal handlers. */
void virtio_perf_target_prevent_entry(CPUState *cpu);
/* These two run on the vCPU's thread. */
VirtIOPerfCpuState virtio_perf_target_state(CPUState *cpu);
void virtio_perf_target_send_nmi(CPUState *cpu);

#endif
