/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the session-*.c files share. */
#ifndef VPERF_SESSION_PRIVATE_H
#define VPERF_SESSION_PRIVATE_H

#include "broker-client.h"
#include "meter.h"
#include "session.h"

typedef struct VPerfVcpu {
    pid_t thread;           /* as the VMM last said */
    pid_t meter_thread;     /* the one that the meters are on */
    int pair;               /* or -1 */
    uint64_t armed;
    VPerfRate sample_rate;
    uint32_t batch_tallied;
    int64_t batch_granted_at;
    uint64_t driverless_at; /* its page's sequence + 1, or 0 */
    /*
     * Taken after the session's lock to change the meters. It is enough to look
     * at their rings, which each exit of the vCPU does.
     */
    GMutex meters_lock;
    uint64_t with_rings;
    /* NULL where a counter is closed or stopped. */
    VPerfMeter *meters[VIRTIO_PERF_MAX_COUNTERS];
} VPerfVcpu;

typedef struct VPerfTrace VPerfTrace;

struct VPerfSession {
    VPerfSessionConfig config;
    VPerfPage *pages;
    VPerfClock clock;
    VPerfTrace *trace;
    int sample_fd;
    uint64_t features;      /* atomic */

    /* Held throughout a slow function, and taken before lock. */
    GMutex slow_lock;
    bool host_is_probed;
    int64_t room_expires_at;
    int pages_fd;
    bool filler_failed;
    bool broker_refused;
    VPerfRate log_rate;
    unsigned unlogged;
    VPerfCodeRange own_exits;

    /*
     * Guards the rest. What only slow functions change, they may read without
     * it: all but armed, thread, descriptors, the rates, the statistics and a
     * meter's sampling state.
     */
    GMutex lock;
    VPerfPolicy *policy;
    VPerfBroker *broker;
    bool kernel_filler;
    VPerfHost host;
    VPerfRoom room;         /* beside the host's pinned events */
    uint64_t open;          /* bitmaps of counters */
    uint64_t sampling;
    uint64_t in_slots;
    VPerfCounterStatus counters[VIRTIO_PERF_MAX_COUNTERS];
    uint64_t min_periods[VIRTIO_PERF_MAX_COUNTERS];
    unsigned descriptors;
    unsigned rings;
    VPerfVcpu *vcpus;
    int *pair_vcpus;
    VPerfRate request_rate;
    bool request_is_waiting;
    VPerfTotals totals;
    char *last_refusal;
};

#define VPERF_LOCK_GUARD(mutex) \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) G_PASTE(guard, __LINE__) = \
        g_mutex_locker_new(mutex)

static inline uint64_t vperf_session_features(const VPerfSession *session)
{
    return __atomic_load_n(&session->features, __ATOMIC_RELAXED);
}

/* Functions below need slow_lock and not lock, unless they say otherwise. */

/* session-base.c */
void vperf_session_log(VPerfSession *session, const char *format, ...)
    G_GNUC_PRINTF(2, 3);
bool vperf_session_allows(VPerfSession *session, const VPerfEvent *event,
                          VPerfDenial *denial);
void vperf_session_apply_limits(VPerfSession *session);
/* Sets the error for one of the policy's limits, and returns false. */
bool vperf_over_limit(GError **error, const char *key, uint32_t limit);
/* The thread of an attached vCPU, or 0 if it has none any more. */
pid_t vperf_session_live_thread(VPerfSession *session, unsigned vcpu);

/* session-counter.c */
int vperf_session_open_counter(VPerfSession *session, const VPerfEvent *event,
                               GError **error);
/* The number must be free. A stopped reading of it is where it starts from. */
bool vperf_session_open_counter_as(VPerfSession *session, unsigned counter,
                                   const VPerfEvent *event, GError **error);
void vperf_session_add_stopped(VPerfSession *session, unsigned counter,
                               const VPerfEvent *event);
void vperf_session_end_counter(VPerfSession *session, unsigned counter,
                               uint32_t state);
void vperf_session_attach(VPerfSession *session, unsigned vcpu, unsigned pair);

/* session-broker.c */
void vperf_session_probe_host(VPerfSession *session);
int vperf_session_open_part(VPerfSession *session, const VPerfEvent *event,
                            unsigned counter, unsigned part, pid_t thread,
                            GError **error);
void vperf_session_bind_vcpu(VPerfSession *session, unsigned vcpu);
void vperf_session_bind_counter(VPerfSession *session, unsigned counter);
void vperf_session_unbind_counter(VPerfSession *session, unsigned counter);

/* session-slots.c */
void vperf_session_measure_room(VPerfSession *session);
/* Fills in the fields of OPEN's response that are about slots. */
void vperf_session_describe_slots(VPerfSession *session, const VPerfEvent *event,
                                  struct virtio_perf_response *response);
bool vperf_session_can_run_together(VPerfSession *session, uint64_t counters);
/* These two need either lock. The slots on offer: */
unsigned vperf_session_slots(const VPerfSession *session);
/* Whether the policy leaves room for the counters, and any extra event. */
bool vperf_session_may_arm(const VPerfSession *session, uint64_t counters,
                           const VPerfEvent *extra);

/* session-source.c */
VPerfTrace *vperf_trace_new(unsigned max_vcpus);
void vperf_trace_free(VPerfTrace *trace);
void vperf_session_list_sources(VPerfSession *session,
                                struct virtio_perf_response *response);
bool vperf_session_source_is_running(VPerfSession *session, unsigned source);
bool vperf_session_start_source(VPerfSession *session, unsigned source,
                                char **selection, char *description,
                                GError **error);
void vperf_session_stop_source(VPerfSession *session, unsigned source);
void vperf_session_trace_follow_vcpus(VPerfSession *session);
void vperf_session_trace_follow_policy(VPerfSession *session);
void vperf_session_trace_lose_broker(VPerfSession *session);
void vperf_session_trace_reset(VPerfSession *session);

/* session-check.c; needs no lock. */
/* OK, INVALID or UNKNOWN_OP, by the request's own bytes and the features. */
uint32_t vperf_session_check_request(VPerfSession *session, bool on_cpuq,
                                     const struct virtio_perf_request *request,
                                     size_t size);

/* session-batch.c; needs lock. */
struct virtio_perf_batch *vperf_session_batch(VPerfSession *session,
                                              unsigned vcpu);
/* Adds what the batch has gained to the statistics and the rate. */
void vperf_session_tally_batch(VPerfSession *session, unsigned vcpu);
/* Lets the BPF program batch the counter's next samples. */
void vperf_session_grant_batch(VPerfSession *session, unsigned vcpu,
                               unsigned counter);
void vperf_session_revoke_batch(VPerfSession *session, unsigned vcpu,
                                unsigned counter);

/* session-sample.c; needs lock. */
/* Skews the next period of these counters, if several share the PMU. */
void vperf_session_keep_apart(VPerfSession *session, VPerfVcpu *vcpu,
                              uint64_t counters, uint64_t from);

/* session-vcpu.c; needs lock. */
void vperf_session_arm(VPerfSession *session, unsigned vcpu, uint64_t counters);

#endif
