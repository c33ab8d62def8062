/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One guest's counters: the device without its transport.
 *
 * Any thread may call any function. Those marked "slow" may wait for the
 * kernel, the broker or each other; the rest never wait for a slow one.
 */
#ifndef VPERF_SESSION_H
#define VPERF_SESSION_H

#include "clock.h"
#include "host.h"
#include "policy.h"
#include "saved-state.h"
#include "tracepoint.h"

typedef struct VPerfSession VPerfSession;

typedef struct VPerfSessionConfig {
    unsigned max_vcpus;
    /* Only then do the host's hardware counters measure the guest. */
    bool kvm;
    /* The doorbell can be an ioeventfd, so the broker may fill the pages. */
    bool ioeventfd;
    /* The operator has asked for the guest to have a PMU of its own too. */
    bool native_pmu_is_requested;
    const char *guest_model;    /* NULL if it is the host's */
    const char *broker_path;    /* NULL to open events without a broker */
    /*
     * Sent to a vCPU's thread when it has a sample; 0 to poll sample_fd. A
     * sample in the guest may only interrupt KVM_RUN, so ask after every exit.
     */
    int sample_signal;
    /* Tells the operator something; rate-limited, and from any thread. */
    void (*log)(void *opaque, const char *message);
    void *opaque;
} VPerfSessionConfig;

typedef struct VPerfCounterStatus {
    unsigned counter;
    VPerfEvent event;
    bool stopped;
    uint64_t samples;
    uint64_t lost_samples;
} VPerfCounterStatus;

/* Totals since the session was made. */
typedef struct VPerfTotals {
    uint64_t requests;
    uint64_t invalid_requests;
    uint64_t throttled_requests;
    uint64_t denials;
    uint64_t host_failures;
    uint64_t limit_refusals;
    uint64_t stopped_counters;
    uint64_t samples;
    uint64_t lost_samples;
    uint64_t throttled_samples;
} VPerfTotals;

typedef struct VPerfStatus {
    char *policy_path;          /* NULL for the built-in policy */
    char *last_refusal;         /* as logged, or NULL */
    VPerfLimits limits;
    VPerfTotals totals;
    bool broker;
    bool kernel_filler;
    unsigned slots;
    unsigned descriptors;
    unsigned locked_memory_kib;
    unsigned n_counters;
    VPerfCounterStatus counters[VIRTIO_PERF_MAX_COUNTERS];
} VPerfStatus;

/* Takes the policy. */
VPerfSession *vperf_session_new(const VPerfSessionConfig *config,
                                VPerfPolicy *policy, GError **error);
void vperf_session_free(VPerfSession *session);

/* VPERF_PAGES_SIZE(max_vcpus) bytes, at one address for the session's life. */
VPerfPage *vperf_session_pages(VPerfSession *session);

const VPerfClock *vperf_session_clock(VPerfSession *session);

/* Slow. The range of OWN_EXITS, which a reset clears and a restore keeps. */
VPerfCodeRange vperf_session_own_exits(VPerfSession *session);
void vperf_session_set_own_exits(VPerfSession *session, VPerfCodeRange code);

/* What the driver has accepted. Until this is called, it is everything. */
void vperf_session_set_features(VPerfSession *session, uint64_t features);

/* Names the thread that runs a vCPU; 0 if it has none of its own. */
void vperf_session_set_thread(VPerfSession *session, unsigned vcpu,
                              pid_t thread);

/* Slow. Stops the counters on each thread that no longer runs its vCPU. */
void vperf_session_release_threads(VPerfSession *session);

/* Slow. Closes every counter and detaches every queue pair. */
void vperf_session_reset(VPerfSession *session);

/* Slow. Takes the policy, and stops the counters that it forbids. */
void vperf_session_set_policy(VPerfSession *session, VPerfPolicy *policy);

void vperf_session_get_status(VPerfSession *session, VPerfStatus *status);
void vperf_status_clear(VPerfStatus *status);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VPerfStatus, vperf_status_clear)

/* Migration; both are slow, and need the vCPUs stopped. */

/* Free the result with g_free(). */
VPerfSaved *vperf_session_save(VPerfSession *session, size_t *size);

/*
 * Replaces all counters and attachments. What this host cannot or may not count
 * comes back stopped. Fails, and changes nothing, if the state is damaged.
 */
bool vperf_session_restore(VPerfSession *session, const VPerfSaved *saved,
                           size_t size, GError **error);

/* Requests */

/* 0 if a requestq request may run now, else the microseconds to wait. */
int64_t vperf_session_admit(VPerfSession *session);

/* Slow. Serves a requestq request; size is what the guest sent. */
void vperf_session_request(VPerfSession *session,
                           const struct virtio_perf_request *request,
                           size_t size, struct virtio_perf_response *response);

/* Serves a request on a pair's cpuq, and returns its status. */
uint32_t vperf_session_cpu_request(VPerfSession *session, unsigned pair,
                                   const struct virtio_perf_request *request,
                                   size_t size);

/* The vCPU that a pair is attached to, or -1. */
int vperf_session_pair_vcpu(VPerfSession *session, unsigned pair);
/* The reverse. */
int vperf_session_vcpu_pair(VPerfSession *session, unsigned vcpu);

void vperf_session_snapshot(VPerfSession *session, unsigned vcpu);

/* Samples */

/*
 * Completes a sample with what only the VMM knows (ip, and which guest mode
 * CONTEXT_GUEST_KERNEL stands for) and queues it. False if there is no room.
 * It may call into the session: a guest can aim a buffer at the device itself.
 */
typedef bool VPerfDeliver(void *opaque, unsigned pair,
                          struct virtio_perf_sample *sample);

/* Shows a delivered sample to the NMI handler. False if none is to be sent. */
bool vperf_session_announce_nmi(VPerfSession *session, unsigned vcpu,
                                const struct virtio_perf_sample *sample);

bool vperf_session_has_samples(VPerfSession *session, unsigned vcpu);

/* On the vCPU's thread: makes its samples cheaper, as a SET_PERIOD would. */
void vperf_session_try_kicks(VPerfSession *session, unsigned vcpu);

/* Delivers the samples that a vCPU has waiting. */
void vperf_session_drain(VPerfSession *session, unsigned vcpu,
                         VPerfDeliver *deliver, void *opaque);

/* Without a sample_signal: readable when some vCPU has samples waiting. */
int vperf_session_sample_fd(VPerfSession *session);
/* Calls ready for each such vCPU. */
void vperf_session_poll(VPerfSession *session,
                        void (*ready)(void *opaque, unsigned vcpu),
                        void *opaque);

/* The broker */

/*
 * Slow. Drops a broker that has gone, and connects if there is none. Returns
 * a new descriptor that reports G_IO_HUP when this is due again, or -1.
 */
int vperf_session_check_broker(VPerfSession *session);

/* Whether counters are open that a broker, if one came, would speed up. */
bool vperf_session_wants_broker(VPerfSession *session);

/* Whether the broker's BPF program would answer the doorbell. */
bool vperf_session_has_kernel_filler(VPerfSession *session);
/* The MMIO address, or on arm64 the hypercall, that it answers; 0 for none. */
void vperf_session_set_doorbell(VPerfSession *session, uint64_t address);
void vperf_session_set_doorbell_call(VPerfSession *session, uint32_t function);

#endif
