/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Host events: records of the host's tracepoints on the guest's own vCPUs. A
 * source is one such tracepoint, under the number by which the driver starts
 * it.
 */
#ifndef VPERF_TRACE_H
#define VPERF_TRACE_H

#include "../link/link.h"

typedef struct VPerfTrace VPerfTrace;

VPerfTrace *vperf_trace_new(VPerfLink *link);
void vperf_trace_free(VPerfTrace *trace);

/* These need the setup lock. */

/* A bitmap of sources. */
uint64_t vperf_trace_running(const VPerfTrace *trace);
/* The tracepoint of a source that is running. */
const char *vperf_trace_name(const VPerfTrace *trace, unsigned source);
/* Starts a source with what the policy selects for it, and describes it. */
bool vperf_trace_start(VPerfTrace *trace, unsigned source, char **selection,
                       char *description, GError **error);
/*
 * Stops a source, and fails if its last records are lost. Call
 * vperf_trace_take_last_records() afterwards.
 */
bool vperf_trace_finish(VPerfTrace *trace, unsigned source, GError **error);
/* Has the broker send what it holds. The same call comes afterwards. */
void vperf_trace_collect(VPerfTrace *trace);
/* Brings the running sources to vCPUs that are new, or have a new thread. */
void vperf_trace_follow_vcpus(VPerfTrace *trace);
void vperf_trace_follow_policy(VPerfTrace *trace);
void vperf_trace_lose_broker(VPerfTrace *trace);

/* These need the front end's lock too. */

/*
 * After a change. Returns whether sources have stopped without being asked to.
 */
bool vperf_trace_update(VPerfTrace *trace);
/* Stops all sources, and forgets their records. */
void vperf_trace_reset(VPerfTrace *trace);

/* These need the front end's lock alone. */

/* On the vCPU's thread: queues the times that it has just lost its CPU. */
void vperf_trace_deliver_preemptions(VPerfTrace *trace, unsigned vcpu);
/* Queues records that have been waiting for buffers. */
void vperf_trace_flush(VPerfTrace *trace, unsigned vcpu);
/* Queues the records that a finished source, or a collection, has brought. */
void vperf_trace_take_last_records(VPerfTrace *trace);
/* Queues the records that came while the VM was stopped. */
void vperf_trace_resume(VPerfTrace *trace);
/* Stops reading the broker's records, for good. */
void vperf_trace_close_pipe(VPerfTrace *trace);

#endif
