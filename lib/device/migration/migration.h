/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The state of the device's counters, as a migration stream carries it.
 *
 * It is a VPerfSaved; a VPerfSavedCounter for each open counter; for each vCPU
 * a VPerfSavedVcpu and a VPerfSavedReading for each open counter; and the
 * SHA-256 of all that. All is little-endian. People keep saved VMs for years,
 * so a change needs a new version and must go on reading the old ones.
 */
#ifndef VPERF_SAVED_STATE_H
#define VPERF_SAVED_STATE_H

#include "../../host/host.h"

#define VPERF_SAVED_VERSION 1
#define VPERF_SAVED_NO_PAIR UINT32_MAX

typedef struct VPerfSaved {
    uint32_t version;
    uint32_t max_vcpus;
    uint64_t open;
    uint64_t throttled_requests;
    char model[VIRTIO_PERF_MODEL_SIZE];     /* the host's */
} VPerfSaved;

typedef struct VPerfSavedCounter {
    VPerfEvent event;
    uint64_t samples;
    uint64_t lost_samples;
    uint64_t stopped;
} VPerfSavedCounter;

typedef struct VPerfSavedReading {
    /* The guest may have been stopped halfway through reading this. */
    struct virtio_perf_reading shown;
    VPerfCount total;       /* what a snapshot would have shown */
    uint64_t deadline;
    uint64_t period;
    uint64_t lost;
    uint32_t waiting;       /* samples left in the host's ring */
    uint32_t flags;         /* of SET_PERIOD */
} VPerfSavedReading;

typedef struct VPerfSavedVcpu {
    uint32_t pair;
    uint32_t sequence;
    uint32_t nmi_count;
    uint32_t reserved;
    struct virtio_perf_sample nmi_sample;
    uint64_t armed;
    uint32_t batch_head;
    uint32_t batch_time;
    struct virtio_perf_batch batch;
} VPerfSavedVcpu;

size_t vperf_saved_size(unsigned max_vcpus, uint64_t open);

/* Zeros, but for what decides the layout. Free it with g_free(). */
VPerfSaved *vperf_saved_new(unsigned max_vcpus, uint64_t open);

/* The counter must be open. */
VPerfSavedCounter *vperf_saved_counter(const VPerfSaved *saved,
                                       unsigned counter);
VPerfSavedVcpu *vperf_saved_vcpu(const VPerfSaved *saved, unsigned vcpu);
VPerfSavedReading *vperf_saved_reading(const VPerfSaved *saved, unsigned vcpu,
                                       unsigned counter);

/* Writes the checksum into the last bytes. */
void vperf_saved_seal(VPerfSaved *saved, size_t size);

/* Whether a device with that many vCPUs could have saved these bytes. */
bool vperf_saved_check(const VPerfSaved *saved, size_t size, unsigned max_vcpus,
                       GError **error);

#endif
