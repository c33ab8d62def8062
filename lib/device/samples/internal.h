/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef VPERF_SAMPLES_INTERNAL_H
#define VPERF_SAMPLES_INTERNAL_H

#include "samples.h"

struct VPerfSampler {
    VPerfHostCounter *counter;
    VPerfRing *ring;
    bool has_overflowed;    /* and the BPF program has said so in the page */
    bool may_use_uring;     /* it has yet to try io_uring, for its wake-ups */
    struct io_uring *uring;
    uint64_t min_period;
    uint64_t period;        /* what the guest asked for; 0 for no samples */
    uint64_t deadline;      /* the value at which a sample is next due */
    uint64_t floor;         /* the least period that the rate allows, or 0 */
    uint64_t least_floor;   /* what the other clocks leave room for, or 0 */
    uint64_t stretched_at;  /* the ring's head when the floor last rose */
    uint64_t programmed;    /* the period that the host events have */
    int64_t sampled_at;
    bool needs_skew;        /* it could overflow in step with another */
    bool may_batch;         /* the guest has said so */
    uint64_t lost;          /* since the last sample that the guest got */
};

/* Under the vCPU's lock. */
typedef struct VPerfSampledVcpu {
    VPerfSampler *samplers[VIRTIO_PERF_MAX_COUNTERS];
    /* Bitmaps of the counters that have a sampler, and some of those. */
    _Atomic uint64_t present;
    uint64_t in_slots;
    uint64_t armed;
    VPerfRate rate;
    uint32_t batch_tallied;     /* the batch's head when it was last counted */
    int64_t batch_granted_at;
    uint64_t driverless_at;     /* see driver_handles_nmi() */
} VPerfSampledVcpu;

struct VPerfSamples {
    VPerfVm *vm;
    /* Without a sample_signal, the main loop watches this set of all rings. */
    int epoll_fd;
    unsigned watch;
    VPerfSampleTally tallies[VIRTIO_PERF_MAX_COUNTERS];
    VPerfSampledVcpu vcpus[];
};

static inline void vperf_samples_count_lost(VPerfSamples *samples,
                                            unsigned counter, uint64_t lost)
{
    if (lost) {
        samples->tallies[counter].lost += lost;
        samples->vm->totals.lost_samples += lost;
    }
}

static inline bool vperf_sampler_has_more(const VPerfSampler *sampler)
{
    return sampler->has_overflowed || !vperf_ring_is_empty(sampler->ring);
}

/* Skews the next period of some counters, if others that sample use the PMU. */
static inline void vperf_keep_apart(VPerfSampledVcpu *vcpu, uint64_t counters,
                                    uint64_t from)
{
    from &= vcpu->in_slots;
    VPERF_FOR_EACH_BIT(counter, from & (from - 1) ? counters & from : 0) {
        vcpu->samplers[counter]->needs_skew = true;
    }
}

/* uring.c */

/* For the calling thread. NULL where io_uring is missing or forbidden. */
struct io_uring *vperf_uring_watch(int fd);
void vperf_uring_free(struct io_uring *uring);
/* Call after each wake-up. False if the kernel will send no more. */
bool vperf_uring_acknowledge(struct io_uring *uring);

/* wakeup.c */

/* On the vCPU's thread, after a sample: readies the cheapest next wake-up. */
void vperf_sampler_rearm(VPerfSamples *samples, VPerfSampler *sampler);

/* period.c */

void vperf_sampler_set_period(VPerfSampler *sampler, uint64_t deadline,
                              uint64_t period);
/* Makes room for each other's timers among the samplers that are armed. */
void vperf_samplers_share_timers(VPerfSampledVcpu *vcpu);
/*
 * Takes the next sample that the vCPU's rate allows, and adds the rest to
 * sampler->lost. Fills in all members but counter, lost and ip.
 */
bool vperf_sampler_next(VPerfSampler *sampler, VPerfSampledVcpu *vcpu,
                        struct virtio_perf_sample *sample);

/* batch.c */

/* Adds what the batch has gained to the statistics and to the rate. */
void vperf_batch_tally(VPerfSamples *samples, unsigned vcpu);
/* Lets the broker's BPF program batch the counter's next samples. */
void vperf_batch_grant(VPerfSamples *samples, unsigned vcpu, unsigned counter);

static inline struct virtio_perf_batch *vperf_batch(VPerfVm *vm, unsigned vcpu)
{
    return &vm->pages[VPERF_BATCH_INDEX(vm->config.max_vcpus, vcpu)].batch;
}

#endif
