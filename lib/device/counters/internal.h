/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef VPERF_COUNTERS_INTERNAL_H
#define VPERF_COUNTERS_INTERNAL_H

#include "counters.h"

/* Under the vCPU's lock. */
typedef struct VPerfCountedVcpu {
    uint64_t armed;
    /* NULL where a counter is closed or stopped. */
    VPerfHostCounter *host_counters[VIRTIO_PERF_MAX_COUNTERS];
} VPerfCountedVcpu;

struct VPerfCounters {
    VPerfVm *vm;
    VPerfLink *link;
    VPerfSamples *samples;

    /* Under the setup lock: */
    VPerfCounterTable table;
    uint64_t min_periods[VIRTIO_PERF_MAX_COUNTERS];
    bool filler_has_failed;
    int pages_fd;           /* the broker's memory for the pages, or -1 */
    void *new_pages;        /* that memory, until the pages have moved there */

    /* What a vCPU needs of the table, to check its requests: */
    _Atomic uint64_t open;
    _Atomic uint64_t in_slots;
    _Atomic uint32_t flags[VIRTIO_PERF_MAX_COUNTERS];
    _Atomic uint32_t fixed_events[VIRTIO_PERF_MAX_COUNTERS];

    VPerfCountedVcpu vcpus[];
};

/* vcpu.c */

/* Whether the policy leaves room for the counters, and for any extra event. */
bool vperf_counters_may_arm(const VPerfCounters *counters, uint64_t chosen,
                            const VPerfEvent *extra);
/* Arms these counters and no others. It needs the vCPU's lock. */
void vperf_counters_set_armed(VPerfCounters *counters, unsigned vcpu,
                              uint64_t chosen);
/* The result lasts for as long as the caller holds the setup lock. */
VPerfHostCounter *vperf_counters_find(VPerfCounters *counters, unsigned vcpu,
                                      unsigned counter);

/* filler.c: telling the broker's BPF program which events to read. */

void vperf_filler_add_vcpu(VPerfCounters *counters, unsigned vcpu);
void vperf_filler_add_counter(VPerfCounters *counters, unsigned counter);
void vperf_filler_remove_counter(VPerfCounters *counters, unsigned counter);

/* open.c */

/* The number must be free. It counts on from any stopped reading in a page. */
bool vperf_counters_open_as(VPerfCounters *counters, unsigned counter,
                            const VPerfEvent *event, GError **error);
void vperf_counters_add_stopped(VPerfCounters *counters, unsigned counter,
                                const VPerfEvent *event);

#endif
