/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef VPERF_DEVICE_INTERNAL_H
#define VPERF_DEVICE_INTERNAL_H

#include "counters/counters.h"
#include "device.h"
#include "streams/streams.h"
#include "trace/trace.h"

typedef struct VPerfJob VPerfJob;

/* A copy of what the setup lock guards, so that a query never waits for it. */
typedef struct VPerfStatus {
    char *policy_path;
    char *last_refusal;
    VPerfLimits limits;
    bool has_broker;
    unsigned slots;
    VPerfCounterTable table;
    char *tracepoints[VIRTIO_PERF_TRACE_SOURCES];
} VPerfStatus;

/* It is reference-counted, since a job can outlast the front end. */
struct VPerfDevice {
    VPerfVm vm;
    VPerfLink link;
    VPerfSamples *samples;
    VPerfCounters *counters;
    VPerfTrace *trace;
    VPerfStreams *streams;

    /* The rest is under the front end's lock. */
    VPerfControl *control;
    VPerfStatus status;
    bool is_unplugged;
    bool config_has_changed;    /* and the driver has yet to be told */
    uint64_t *profiled_at;      /* by vCPU, on CLOCK_MONOTONIC */

    /* reload.c: the first of these is under way. */
    GQueue reloads;

    /* worker.c */
    VPerfJob *job;              /* the one in flight */
    VPerfJob *policy_job;       /* the next one */
    bool is_taking_job;
    bool host_check_is_due;
    VPerfRate request_rate;
    bool request_is_throttled;
    unsigned request_timer;
    unsigned broker_watch;
};

/* check.c; OK, INVALID or UNKNOWN_OP, by the request's own bytes. */
uint32_t vperf_check_request(uint64_t features, bool on_cpuq,
                             const VPerfMessage *message);

/* cpuq.c */
void vperf_serve_cpuq(VPerfDevice *device, unsigned pair, unsigned most);

/* request.c; it needs the setup lock. */
void vperf_serve_request(VPerfDevice *device, const VPerfMessage *message,
                         struct virtio_perf_response *response);

/* setup.c; these need the setup lock. */
void vperf_set_policy(VPerfDevice *device, VPerfPolicy *policy);
/* Catches up with the vCPUs' present threads, and with the broker. */
void vperf_follow_host(VPerfDevice *device, const pid_t *threads);
void vperf_close_all(VPerfDevice *device);

/* status.c */
/* Needs both the front end's lock and the setup lock. */
void vperf_status_update(VPerfDevice *device);
void vperf_status_clear(VPerfStatus *status);
/* Appends a member and a comma to a JSON object; nothing if text is NULL. */
void vperf_json_add_text(GString *json, const char *key, const char *text);
/* Ends an object or array, in place of its last comma. */
void vperf_json_end(GString *json, const char *end);

/* worker.c */
void vperf_worker_start_next(VPerfDevice *device);
/* Takes the policy, and calls back when it is in force. One at a time. */
void vperf_worker_set_policy(VPerfDevice *device, VPerfPolicy *policy,
                             VPerfPolicyLoaded *loaded, void *opaque);
/* Drops the request in flight. */
void vperf_worker_cancel_request(VPerfDevice *device);
/* Answers the request in flight now, or puts it back. */
void vperf_worker_finish_request(VPerfDevice *device);
/* Tells the driver of a change, if there is one and the VM is running. */
void vperf_worker_announce(VPerfDevice *device);
void vperf_worker_stop(VPerfDevice *device);
/* Connects early, so that a restore need not wait to find the broker silent. */
void vperf_worker_greet_broker(VPerfDevice *device);
/* Takes the setup lock for the main loop, without waiting long for a job. */
void vperf_begin_setup(VPerfDevice *device);
/*
 * Lets go of the setup lock, and has all that is under the front end's lock
 * catch up with what its holder has changed.
 */
void vperf_end_setup(VPerfDevice *device);
/* The threads of the vCPUs, for vperf_follow_host(). */
pid_t *vperf_find_threads(VPerfDevice *device);

/* operator.c; serves the control socket. */
VPerfControlHandler vperf_serve_operator;

#endif
