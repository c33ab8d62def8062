/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What this host can count, and its perf events. */
#ifndef VPERF_HOST_H
#define VPERF_HOST_H

#include <sys/types.h>

#include "event.h"
#include "page.h"

/* The code of such an error is the VIRTIO_PERF_S_* status for the guest. */
#define VPERF_ERROR (vperf_error_quark())
GQuark vperf_error_quark(void);

/* The period of a sampling event that is not to sample for now. */
#define VPERF_PERIOD_NEVER (1ULL << 62)

/* Plain data: the broker sends it to its peers. */
typedef struct VPerfHost {
    uint64_t hardware_events;   /* bitmaps, by config, of what opens */
    uint64_t vcpu_events;
    uint32_t slots;             /* of the smallest core type; 0 if no PMU */
    uint32_t core_types;        /* 1 to VPERF_MAX_CORE_TYPES */
    uint32_t pmu_types[VPERF_MAX_CORE_TYPES];
    uint32_t max_sample_rate;   /* kernel.perf_event_max_sample_rate */
    /* Set by a caller whose guest runs in user mode, as under TCG. */
    uint32_t guest_in_user_mode;
    char model[VIRTIO_PERF_MODEL_SIZE];
} VPerfHost;

/* CPU models as perf's event tables name them; "" if there is no telling. */
char *vperf_host_model(void);
char *vperf_x86_model(const char *vendor, unsigned family, unsigned model);

/* Opens and closes events to find out, so it takes a while. */
void vperf_host_probe(VPerfHost *host);

/* How many host events one counter takes on one vCPU. */
static inline unsigned vperf_host_parts(const VPerfHost *host,
                                        const VPerfEvent *event)
{
    return vperf_event_needs_slot(event) ? host->core_types : 1;
}

/*
 * Opens one part of a valid event on a thread, disabled and not pinned, and
 * returns its descriptor or -1. read() gives value, time enabled and time
 * running. A sampling event starts at VPERF_PERIOD_NEVER and wakes up for
 * each sample, which holds PERF_SAMPLE_CPU and PERF_SAMPLE_READ, nothing else.
 */
int vperf_host_open(const VPerfHost *host, const VPerfEvent *event,
                    unsigned part, pid_t thread, GError **error);

/*
 * The same for part 0, but each sample starts with PERF_SAMPLE_IP, which can be
 * the host's. The caller must attach a filter, which finds tag in sig_data.
 */
int vperf_host_open_unfiltered(const VPerfHost *host, const VPerfEvent *event,
                               uint64_t tag, pid_t thread, GError **error);

#endif
