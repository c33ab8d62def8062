/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A session's life, policy and status. */
#include "session-private.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

/* Enough for all the refusals of one "perf stat -ddd", then a trickle. */
#define LOG_BURST 20
#define LOG_LINES_PER_SECOND 1

VPerfSession *vperf_session_new(const VPerfSessionConfig *config,
                                VPerfPolicy *policy, GError **error)
{
    VPerfSession *session = g_new0(VPerfSession, 1);

    session->config = *config;
    session->config.guest_model = g_strdup(config->guest_model);
    session->config.broker_path = g_strdup(config->broker_path);
    session->policy = policy;
    session->features = UINT64_MAX;
    session->pages_fd = -1;
    vperf_clock_start(&session->clock);
    session->trace = vperf_trace_new(config->max_vcpus);
    g_mutex_init(&session->slow_lock);
    g_mutex_init(&session->lock);
    session->vcpus = g_new0(VPerfVcpu, config->max_vcpus);
    session->pair_vcpus = g_new(int, config->max_vcpus);
    for (unsigned i = 0; i < config->max_vcpus; i++) {
        g_mutex_init(&session->vcpus[i].meters_lock);
        session->vcpus[i].pair = -1;
        session->pair_vcpus[i] = -1;
    }
    vperf_rate_set(&session->log_rate, LOG_LINES_PER_SECOND, LOG_BURST);
    vperf_session_apply_limits(session);

    session->sample_fd = epoll_create1(EPOLL_CLOEXEC);
    session->pages = mmap(NULL, VPERF_PAGES_SIZE(config->max_vcpus),
                          PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                          -1, 0);
    if (session->sample_fd < 0 || session->pages == MAP_FAILED) {
        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_LIMIT,
                    "cannot set up the counters: %s", g_strerror(errno));
        vperf_session_free(session);
        return NULL;
    }
    return session;
}

void vperf_session_free(VPerfSession *session)
{
    if (session->pages != MAP_FAILED) {
        vperf_session_reset(session);
        munmap(session->pages, VPERF_PAGES_SIZE(session->config.max_vcpus));
    }
    if (session->sample_fd >= 0) {
        close(session->sample_fd);
    }
    if (session->pages_fd >= 0) {
        close(session->pages_fd);
    }
    g_clear_pointer(&session->broker, vperf_broker_free);
    vperf_trace_free(session->trace);
    vperf_policy_free(session->policy);
    for (unsigned i = 0; i < session->config.max_vcpus; i++) {
        g_mutex_clear(&session->vcpus[i].meters_lock);
    }
    g_mutex_clear(&session->slow_lock);
    g_mutex_clear(&session->lock);
    g_free((char *)session->config.guest_model);
    g_free((char *)session->config.broker_path);
    g_free(session->last_refusal);
    g_free(session->pair_vcpus);
    g_free(session->vcpus);
    g_free(session);
}

VPerfPage *vperf_session_pages(VPerfSession *session)
{
    return session->pages;
}

const VPerfClock *vperf_session_clock(VPerfSession *session)
{
    return &session->clock;
}

VPerfCodeRange vperf_session_own_exits(VPerfSession *session)
{
    VPERF_LOCK_GUARD(&session->slow_lock);

    return session->own_exits;
}

void vperf_session_set_own_exits(VPerfSession *session, VPerfCodeRange code)
{
    VPERF_LOCK_GUARD(&session->slow_lock);

    session->own_exits = code;
}

void vperf_session_set_features(VPerfSession *session, uint64_t features)
{
    __atomic_store_n(&session->features, features, __ATOMIC_RELAXED);
}

void vperf_session_set_thread(VPerfSession *session, unsigned vcpu,
                              pid_t thread)
{
    VPERF_LOCK_GUARD(&session->lock);

    session->vcpus[vcpu].thread = thread;
}

void vperf_session_reset(VPerfSession *session)
{
    VPERF_LOCK_GUARD(&session->slow_lock);

    for (uint64_t open = session->open; open;) {
        vperf_session_end_counter(session, vperf_take_counter(&open),
                                  VIRTIO_PERF_STATE_CLOSED);
    }
    g_mutex_lock(&session->lock);
    for (unsigned i = 0; i < session->config.max_vcpus; i++) {
        session->vcpus[i].pair = -1;
        session->pair_vcpus[i] = -1;
    }
    session->request_is_waiting = false;
    g_mutex_unlock(&session->lock);
    vperf_session_trace_reset(session);
}

void vperf_session_set_policy(VPerfSession *session, VPerfPolicy *policy)
{
    VPERF_LOCK_GUARD(&session->slow_lock);

    g_mutex_lock(&session->lock);
    vperf_policy_free(session->policy);
    session->policy = policy;
    g_mutex_unlock(&session->lock);
    vperf_session_apply_limits(session);
    vperf_session_trace_follow_policy(session);

    for (uint64_t open = session->open; open;) {
        VPerfCounterStatus *it = &session->counters[vperf_take_counter(&open)];
        g_auto(VPerfDenial) denial = { 0 };

        if (!it->stopped &&
            !vperf_session_allows(session, &it->event, &denial)) {
            vperf_session_log(session, "counter stopped: %s",
                              denial.for_operator);
            vperf_session_end_counter(session, it->counter,
                                      VIRTIO_PERF_STATE_STOPPED);
        }
    }
}

void vperf_session_get_status(VPerfSession *session, VPerfStatus *status)
{
    VPERF_LOCK_GUARD(&session->lock);

    *status = (VPerfStatus) {
        .policy_path = g_strdup(vperf_policy_path(session->policy)),
        .last_refusal = g_strdup(session->last_refusal),
        .limits = *vperf_policy_limits(session->policy),
        .totals = session->totals,
        .broker = session->broker != NULL,
        .kernel_filler = session->kernel_filler,
        .slots = vperf_session_slots(session),
        .descriptors = session->descriptors,
        .locked_memory_kib = session->rings * vperf_ring_size() / 1024,
    };
    for (uint64_t open = session->open; open;) {
        status->counters[status->n_counters++] =
            session->counters[vperf_take_counter(&open)];
    }
}

void vperf_status_clear(VPerfStatus *status)
{
    g_clear_pointer(&status->policy_path, g_free);
    g_clear_pointer(&status->last_refusal, g_free);
}
