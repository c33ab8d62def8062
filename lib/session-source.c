/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Starting and stopping the sources of host events, within the policy. */
#include "trace-private.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

VPerfTrace *vperf_trace_new(unsigned max_vcpus)
{
    VPerfTrace *trace = g_malloc0(sizeof(*trace) +
                                  max_vcpus * sizeof(trace->vcpus[0]));

    g_mutex_init(&trace->lock);
    trace->new_pipe = -1;
    for (unsigned vcpu = 0; vcpu < max_vcpus; vcpu++) {
        trace->vcpus[vcpu].pair = -1;
    }
    return trace;
}

void vperf_trace_free(VPerfTrace *trace)
{
    if (trace->new_pipe >= 0) {
        close(trace->new_pipe);
    }
    g_mutex_clear(&trace->lock);
    g_free(trace);
}

void vperf_session_stop_source(VPerfSession *session, unsigned source)
{
    VPerfTrace *trace = session->trace;

    g_mutex_lock(&trace->lock);
    trace->running &= ~VPERF_BIT(source);
    g_clear_pointer(&trace->selections[source], g_strfreev);
    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        if (source == VIRTIO_PERF_TRACE_PREEMPT) {
            vperf_switch_log_close(&trace->vcpus[vcpu].switches);
        }
        if (!trace->running) {
            trace->vcpus[vcpu].lost = 0;
        }
    }
    g_mutex_unlock(&trace->lock);
    if (trace->has_pipe) {
        vperf_broker_stop_source(session->broker, source, NULL);
    }
}

static void stop_all(VPerfSession *session)
{
    for (uint64_t running = session->trace->running; running;) {
        vperf_session_stop_source(session, vperf_take_counter(&running));
    }
}

static bool adopt_switch_log(VPerfTrace *trace, unsigned vcpu, int fd,
                             GError **error)
{
    VPerfSwitchLog log;

    if (vperf_switch_log_open(&log, fd)) {
        VPERF_LOCK_GUARD(&trace->lock);

        vperf_switch_log_close(&trace->vcpus[vcpu].switches);
        trace->vcpus[vcpu].switches = log;
    } else {
        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_LIMIT,
                    "the host cannot lock memory for preemptions (%s); raise "
                    "QEMU's RLIMIT_MEMLOCK", g_strerror(errno));
    }
    close(fd);
    return log.ring;
}

/* description may be NULL. */
static bool start_on_vcpu(VPerfSession *session, unsigned source, unsigned vcpu,
                          char *description, GError **error)
{
    VPerfTrace *trace = session->trace;
    g_autofree char *selection = g_strjoinv(" ", trace->selections[source]);
    VPerfBrokerTraceRequest request = {
        .head = {
            .thread = trace->vcpus[vcpu].thread,
            .vcpu = vcpu,
            .counter = source,
        },
        .own_exits = session->own_exits,
    };
    bool has_log = source == VIRTIO_PERF_TRACE_PREEMPT;
    int log_fd;

    if (g_strlcpy(request.selection, selection, sizeof(request.selection)) >=
        sizeof(request.selection)) {
        g_set_error_literal(error, VPERF_ERROR, VIRTIO_PERF_S_LIMIT,
                            "the policy lists too many of its fields; the "
                            "operator must remove some");
        return false;
    }
    return vperf_broker_start_source(session->broker, &request, description,
                                     has_log ? &log_fd : NULL, error) &&
           (!has_log || adopt_switch_log(trace, vcpu, log_fd, error));
}

/* These limits hold for host events apart from the counters. */
static bool has_room(VPerfSession *session, uint64_t sources, GError **error)
{
    const VPerfLimits *limits = vperf_policy_limits(session->policy);
    uint64_t preempt = VPERF_BIT(VIRTIO_PERF_TRACE_PREEMPT);
    size_t memory = (sources & preempt ? vperf_ring_size() : 0) +
                    (sources & ~preempt ? vperf_broker_ring_size() : 0);
    unsigned vcpus = 0;

    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        vcpus += session->trace->vcpus[vcpu].thread != 0;
    }
    if (vcpus * (__builtin_popcountll(sources) + 1) > limits->descriptors) {
        return vperf_over_limit(error, "descriptors", limits->descriptors);
    }
    if (vcpus * memory > limits->locked_memory_kib * (size_t)1024) {
        return vperf_over_limit(error, "locked-memory-kib",
                                limits->locked_memory_kib);
    }
    return true;
}

static bool open_pipe(VPerfSession *session, GError **error)
{
    VPerfTrace *trace = session->trace;
    int fd;

    if (!session->config.kvm || !session->broker) {
        g_set_error_literal(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT,
                            session->config.kvm ?
                            "only the host's broker can trace; start "
                            "virtio-perf-broker, and let the VMM's user "
                            "reach it" :
                            "the guest's CPU is emulated; it needs KVM");
        return false;
    }
    if (trace->has_pipe) {
        return true;
    }
    fd = vperf_broker_start_tracer(session->broker, error);
    if (fd >= 0) {
        VPERF_LOCK_GUARD(&trace->lock);

        trace->has_pipe = true;
        trace->new_pipe = fd;
    }
    return trace->has_pipe;
}

bool vperf_session_start_source(VPerfSession *session, unsigned source,
                                char **selection, char *description,
                                GError **error)
{
    VPerfTrace *trace = session->trace;

    if (!has_room(session, trace->running | VPERF_BIT(source), error) ||
        !open_pipe(session, error)) {
        return false;
    }
    g_mutex_lock(&trace->lock);
    trace->selections[source] = g_strdupv(selection);
    trace->started_at[source] = vperf_monotonic_time();
    trace->running |= VPERF_BIT(source);
    g_mutex_unlock(&trace->lock);

    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        if (trace->vcpus[vcpu].thread &&
            !start_on_vcpu(session, source, vcpu, description, error)) {
            vperf_session_stop_source(session, source);
            return false;
        }
    }
    return true;
}

void vperf_session_list_sources(VPerfSession *session,
                                struct virtio_perf_response *response)
{
    VPERF_LOCK_GUARD(&session->trace->lock);

    response->trace_list.running = session->trace->running;
    response->trace_list.lost = session->trace->lost;
    response->trace_list.sources = vperf_policy_sources(session->policy);
}

bool vperf_session_source_is_running(VPerfSession *session, unsigned source)
{
    return session->trace->running & VPERF_BIT(source);
}

/* A source that cannot cover every vCPU stops, so that the guest knows. */
static void extend_sources(VPerfSession *session, unsigned vcpu)
{
    VPerfTrace *trace = session->trace;

    for (uint64_t running = trace->running; running;) {
        unsigned source = vperf_take_counter(&running);
        g_autoptr(GError) error = NULL;

        if (!has_room(session, trace->running, &error) ||
            !start_on_vcpu(session, source, vcpu, NULL, &error)) {
            vperf_session_log(session, "tracepoint \"%s\" stopped: %s",
                              trace->selections[source][0], error->message);
            vperf_session_stop_source(session, source);
            g_mutex_lock(&trace->lock);
            trace->has_news = true;
            g_mutex_unlock(&trace->lock);
        }
    }
}

void vperf_session_trace_follow_vcpus(VPerfSession *session)
{
    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        VPerfTracedVcpu *it = &session->trace->vcpus[vcpu];
        pid_t thread = vperf_session_live_thread(session, vcpu);
        bool is_new = thread && thread != it->thread;

        g_mutex_lock(&session->trace->lock);
        it->pair = session->vcpus[vcpu].pair;
        it->thread = thread;
        g_mutex_unlock(&session->trace->lock);
        if (is_new) {
            extend_sources(session, vcpu);
        }
    }
}

void vperf_session_trace_follow_policy(VPerfSession *session)
{
    for (uint64_t running = session->trace->running; running;) {
        unsigned source = vperf_take_counter(&running);
        char **old = session->trace->selections[source];
        g_auto(GStrv) new = vperf_policy_select(session->policy, source, NULL);

        if (!new || !g_strv_equal((const char *const *)old,
                                  (const char *const *)new)) {
            vperf_session_log(session, "tracepoint \"%s\" stopped: its rule in "
                              "the policy has changed", old[0]);
            vperf_session_stop_source(session, source);
        }
    }
}

void vperf_session_trace_lose_broker(VPerfSession *session)
{
    VPerfTrace *trace = session->trace;

    g_mutex_lock(&trace->lock);
    trace->has_pipe = false;
    trace->has_news |= trace->running != 0;
    if (trace->new_pipe >= 0) {
        close(trace->new_pipe);
        trace->new_pipe = -1;
    }
    g_mutex_unlock(&trace->lock);
    stop_all(session);
}

void vperf_session_trace_reset(VPerfSession *session)
{
    stop_all(session);
    vperf_session_trace_follow_vcpus(session);
    session->own_exits = (VPerfCodeRange) { 0 };
}
