/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Samples: from the overflows of a vCPU's host counters to the guest. */
#ifndef VPERF_SAMPLES_H
#define VPERF_SAMPLES_H

#include "../migration/migration.h"
#include "../vm/vm.h"

typedef struct VPerfSamples VPerfSamples;
/* What a host counter has besides, if it samples. */
typedef struct VPerfSampler VPerfSampler;

/* Of one counter, on all vCPUs. */
typedef struct VPerfSampleTally {
    _Atomic uint64_t samples;
    _Atomic uint64_t lost;
} VPerfSampleTally;

VPerfSamples *vperf_samples_new(VPerfVm *vm, GError **error);
/* Stops watching for samples. It needs the front end's lock. */
void vperf_samples_stop(VPerfSamples *samples);
void vperf_samples_free(VPerfSamples *samples);

/* These need no lock. */

VPerfSampleTally *vperf_samples_tally(VPerfSamples *samples, unsigned counter);
bool vperf_samples_are_waiting(VPerfSamples *samples, unsigned vcpu);

/* These need the setup lock. */

void vperf_samples_follow_policy(VPerfSamples *samples);
/* The shortest period at which a guest still gets its own work done. */
uint64_t vperf_samples_min_period(const VPerfSamples *samples,
                                  const VPerfEvent *event);
/* Maps the counter's ring, and has its overflows wake the vCPU's thread. */
VPerfSampler *vperf_sampler_new(VPerfSamples *samples,
                                VPerfHostCounter *counter, pid_t thread,
                                uint64_t min_period, GError **error);
void vperf_sampler_free(VPerfSamples *samples, VPerfSampler *sampler);

/* These need the vCPU's lock. */

/* Gives a vCPU's counter a sampler, or NULL, and returns the one it had. */
VPerfSampler *vperf_samples_replace(VPerfSamples *samples, unsigned vcpu,
                                    unsigned counter, VPerfSampler *sampler);
/* Comes just before exactly these counters are armed. */
void vperf_samples_arm(VPerfSamples *samples, unsigned vcpu, uint64_t counters);
/* Carries out a valid SET_PERIOD. */
void vperf_samples_set_period(VPerfSamples *samples, unsigned vcpu,
                              const struct virtio_perf_request *request);
void vperf_samples_save(VPerfSamples *samples, unsigned vcpu,
                        VPerfSaved *saved);
void vperf_samples_restore(VPerfSamples *samples, unsigned vcpu,
                           const VPerfSaved *saved);

/* These need the front end's lock. */

/* On the vCPU's thread: queues its samples, and interrupts it. */
void vperf_samples_deliver(VPerfSamples *samples, unsigned vcpu);
/* Has the front end wake each vCPU that has samples waiting. */
void vperf_samples_wake_vcpus(VPerfSamples *samples);

#endif
