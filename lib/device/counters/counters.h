/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The guest's counters. Each has a number and an event, and on each attached
 * vCPU a host counter, whose reading goes into that vCPU's page.
 */
#ifndef VPERF_COUNTERS_H
#define VPERF_COUNTERS_H

#include "../link/link.h"
#include "../samples/samples.h"

typedef struct VPerfCounters VPerfCounters;

/* What is open. It is plain data, so that the status can keep a copy. */
typedef struct VPerfCounterTable {
    uint64_t open;          /* bitmaps, by number */
    uint64_t stopped;       /* these are open, but no longer count */
    VPerfEvent events[VIRTIO_PERF_MAX_COUNTERS];
    unsigned rings;         /* of samplers, on all vCPUs */
    bool kernel_filler;     /* the broker's BPF program answers the doorbell */
} VPerfCounterTable;

/* Also maps the VM's pages. */
VPerfCounters *vperf_counters_new(VPerfLink *link, VPerfSamples *samples,
                                  GError **error);
void vperf_counters_free(VPerfCounters *counters);

/* These need the setup lock. */

const VPerfCounterTable *vperf_counters_table(const VPerfCounters *counters);
/* Opens an allowed event, and fills in OPEN's response. */
bool vperf_counters_open(VPerfCounters *counters, const VPerfEvent *event,
                         struct virtio_perf_response *response, GError **error);
void vperf_counters_close(VPerfCounters *counters, unsigned counter);
bool vperf_counters_fit(VPerfCounters *counters, uint64_t chosen);
/* Gives a vCPU a queue pair, and all the counters that are open. */
void vperf_counters_attach(VPerfCounters *counters, unsigned vcpu,
                           unsigned pair);
/* Stops all counters on a vCPU whose thread has ended. */
void vperf_counters_leave_vcpu(VPerfCounters *counters, unsigned vcpu);
/* Stops the counters that a new policy forbids. */
void vperf_counters_follow_policy(VPerfCounters *counters);
/* Starts the kernel's filler if that is due; after a broker's loss, anew. */
void vperf_counters_follow_broker(VPerfCounters *counters, bool was_lost);
/* Closes every counter, and detaches every vCPU. */
void vperf_counters_reset(VPerfCounters *counters);

/* The vCPUs must be stopped. Free the result with g_free(). */
VPerfSaved *vperf_counters_save(VPerfCounters *counters);
/* After a reset. What this host cannot or may not count comes back stopped. */
void vperf_counters_restore(VPerfCounters *counters, const VPerfSaved *saved);

/*
 * Moves the pages into the broker's memory, if there is some new. It needs the
 * front end's lock too, which keeps everybody else away from the pages.
 */
void vperf_counters_move_pages(VPerfCounters *counters);

/* A running vCPU waits for these. They take its lock, and need no other. */

uint32_t vperf_counters_arm(VPerfCounters *counters, unsigned vcpu,
                            uint64_t chosen);
uint32_t vperf_counters_set_period(VPerfCounters *counters, unsigned vcpu,
                                   const struct virtio_perf_request *request);
void vperf_counters_snapshot(VPerfCounters *counters, unsigned vcpu);

#endif
