/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the other session files build on: the log, the policy and the threads. */
#include "session-private.h"

/* A second's worth of requests, but only 10 ms of samples, may come at once. */
#define SAMPLE_BURSTS_PER_SECOND 100
#define MIN_SAMPLE_BURST 8

void vperf_session_log(VPerfSession *session, const char *format, ...)
{
    g_autoptr(GString) message = NULL;
    va_list arguments;

    if (!session->config.log) {
        return;
    }
    if (vperf_rate_take(&session->log_rate, g_get_monotonic_time())) {
        session->unlogged++;
        return;
    }
    message = g_string_new(NULL);
    va_start(arguments, format);
    g_string_vprintf(message, format, arguments);
    va_end(arguments);
    if (session->unlogged) {
        g_string_append_printf(message, " (%u earlier messages suppressed)",
                               session->unlogged);
        session->unlogged = 0;
    }
    session->config.log(session->config.opaque, message->str);
}

bool vperf_session_allows(VPerfSession *session, const VPerfEvent *event,
                          VPerfDenial *denial)
{
    VPerfModels models = {
        .host = session->host.model,
        .guest = session->config.guest_model ?: session->host.model,
    };

    return vperf_policy_allows(session->policy, event, &models, denial);
}

void vperf_session_apply_limits(VPerfSession *session)
{
    const VPerfLimits *limits = vperf_policy_limits(session->policy);
    uint32_t samples = limits->samples_per_vcpu_second;
    VPERF_LOCK_GUARD(&session->lock);

    vperf_rate_set(&session->request_rate, limits->requests_per_second,
                   limits->requests_per_second);
    for (unsigned i = 0; i < session->config.max_vcpus; i++) {
        vperf_rate_set(&session->vcpus[i].sample_rate, samples,
                       MAX(samples / SAMPLE_BURSTS_PER_SECOND,
                           MIN(samples, MIN_SAMPLE_BURST)));
    }
}

bool vperf_over_limit(GError **error, const char *key, uint32_t limit)
{
    g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_LIMIT,
                "the limit \"%s = %u\" under [limits] is reached; close other "
                "events, or have it raised", key, limit);
    return false;
}

pid_t vperf_session_live_thread(VPerfSession *session, unsigned vcpu)
{
    const VPerfVcpu *it = &session->vcpus[vcpu];
    VPERF_LOCK_GUARD(&session->lock);

    return it->pair >= 0 && it->thread == it->meter_thread ? it->thread : 0;
}
