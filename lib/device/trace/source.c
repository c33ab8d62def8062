/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Starting and stopping the sources of host events, within the policy. */
#include <errno.h>

#include "internal.h"

VPerfTrace *vperf_trace_new(VPerfLink *link)
{
    VPerfTrace *trace = g_malloc0(sizeof(*trace) + link->vm->config.max_vcpus *
                                  sizeof(trace->vcpus[0]));

    trace->vm = link->vm;
    trace->link = link;
    trace->pipe = trace->new_pipe = -1;
    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        trace->vcpus[vcpu].backlog = g_byte_array_new();
    }
    return trace;
}

void vperf_trace_free(VPerfTrace *trace)
{
    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        g_byte_array_unref(trace->vcpus[vcpu].backlog);
    }
    vperf_close(&trace->new_pipe);
    g_free(trace);
}

uint64_t vperf_trace_running(const VPerfTrace *trace)
{
    return trace->running;
}

const char *vperf_trace_name(const VPerfTrace *trace, unsigned source)
{
    return trace->selections[source][0];
}

static void replace_switch_log(VPerfTrace *trace, unsigned vcpu,
                               VPerfSwitchLog log)
{
    VPERF_LOCK_GUARD(&trace->vm->vcpus[vcpu].lock);

    vperf_switch_log_close(&trace->vcpus[vcpu].switches);
    trace->vcpus[vcpu].switches = log;
}

static void stop(VPerfTrace *trace, unsigned source)
{
    trace->running &= ~VPERF_BIT(source);
    g_clear_pointer(&trace->selections[source], g_strfreev);
    if (source == VIRTIO_PERF_TRACE_PREEMPT) {
        VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
            replace_switch_log(trace, vcpu, (VPerfSwitchLog) { 0 });
        }
    }
    if (trace->broker_is_tracing) {
        vperf_broker_stop_source(trace->link->broker, source);
    }
}

bool vperf_trace_finish(VPerfTrace *trace, unsigned source, GError **error)
{
    trace->awaited |= trace->running & VPERF_BIT(source);
    stop(trace, source);
    return !trace->broker_is_tracing ||
           vperf_broker_catch_up(trace->link->broker, error);
}

void vperf_trace_collect(VPerfTrace *trace)
{
    if (trace->running) {
        trace->awaited |= trace->running;
        vperf_broker_forward_records(trace->link->broker);
    }
}

static bool adopt_switch_log(VPerfTrace *trace, unsigned vcpu, int fd,
                             GError **error)
{
    VPerfSwitchLog log;

    if (vperf_switch_log_open(&log, fd)) {
        replace_switch_log(trace, vcpu, log);
    } else {
        vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                   "the host cannot lock memory for "
                   "preemptions (%s); raise QEMU's RLIMIT_MEMLOCK",
                   g_strerror(errno));
    }
    close(fd);
    return log.ring;
}

/* description may be NULL. */
static bool start_on_vcpu(VPerfTrace *trace, unsigned source, unsigned vcpu,
                          char *description, GError **error)
{
    g_autofree char *selection = g_strjoinv(" ", trace->selections[source]);
    VPerfBrokerTraceRequest request = {
        .head.thread = trace->vcpus[vcpu].thread,
        .head.vcpu = vcpu,
        .head.counter = source,
        .own_exits = trace->vm->own_exits,
    };
    bool has_log = source == VIRTIO_PERF_TRACE_PREEMPT;
    int log_fd;

    if (g_strlcpy(request.selection, selection, sizeof(request.selection)) >=
        sizeof(request.selection)) {
        return vperf_fail(error, VIRTIO_PERF_S_LIMIT, "the policy lists too "
                          "many of its fields; the operator must remove some");
    }
    return vperf_broker_start_source(trace->link->broker, &request, description,
                                     has_log ? &log_fd : NULL, error) &&
           (!has_log || adopt_switch_log(trace, vcpu, log_fd, error));
}

/* The limits hold for host events and for counters separately. */
static bool has_room(VPerfTrace *trace, uint64_t sources, GError **error)
{
    uint64_t preempt = VPERF_BIT(VIRTIO_PERF_TRACE_PREEMPT);
    size_t memory = (sources & preempt ? vperf_ring_size() : 0) +
                    (sources & ~preempt ? vperf_broker_ring_size() : 0);
    unsigned vcpus = 0;

    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        vcpus += trace->vcpus[vcpu].thread != 0;
    }
    return vperf_vm_has_room(trace->vm,
                             vcpus * (__builtin_popcountll(sources) + 1),
                             vcpus * memory, error);
}

static bool start_tracer(VPerfTrace *trace, GError **error)
{
    if (!trace->vm->config.kvm) {
        return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                          "the guest's CPU is emulated; it needs KVM");
    }
    if (vperf_link_is_stalled(trace->link)) {
        return vperf_broker_fail_silent(error);
    }
    if (!trace->link->broker) {
        return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                          "only the host's broker can trace; start "
                          "virtio-perf-broker, and let the VMM's user "
                          "reach it");
    }
    if (!trace->broker_is_tracing) {
        trace->new_pipe = vperf_broker_start_tracer(trace->link->broker, error);
        trace->broker_is_tracing = trace->new_pipe >= 0;
    }
    /* The last records of a source must not pass for the next one's. */
    return trace->broker_is_tracing &&
           vperf_broker_catch_up(trace->link->broker, error);
}

bool vperf_trace_start(VPerfTrace *trace, unsigned source, char **selection,
                       char *description, GError **error)
{
    if (!has_room(trace, trace->running | VPERF_BIT(source), error) ||
        !start_tracer(trace, error)) {
        return false;
    }
    trace->selections[source] = g_strdupv(selection);
    trace->started_at[source] = vperf_monotonic_time();
    trace->running |= VPERF_BIT(source);

    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        if (trace->vcpus[vcpu].thread &&
            !start_on_vcpu(trace, source, vcpu, description, error)) {
            stop(trace, source);
            return false;
        }
    }
    return true;
}

static void stop_unasked(VPerfTrace *trace, unsigned source, const char *cause)
{
    vperf_vm_log(trace->vm, "tracepoint \"%s\" stopped: %s",
                 vperf_trace_name(trace, source), cause);
    stop(trace, source);
    trace->has_news = true;
}

void vperf_trace_follow_vcpus(VPerfTrace *trace)
{
    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        pid_t thread = vperf_vm_thread(trace->vm, vcpu);
        bool is_new = thread && thread != trace->vcpus[vcpu].thread;

        trace->vcpus[vcpu].thread = thread;
        /* A source that cannot cover every vCPU stops, so the guest knows. */
        VPERF_FOR_EACH_BIT(source, is_new ? trace->running : 0) {
            g_autoptr(GError) error = NULL;

            if (!has_room(trace, trace->running, &error) ||
                !start_on_vcpu(trace, source, vcpu, NULL, &error)) {
                stop_unasked(trace, source, error->message);
            }
        }
    }
}

void vperf_trace_follow_policy(VPerfTrace *trace)
{
    VPERF_FOR_EACH_BIT(source, trace->running) {
        g_auto(GStrv) now = vperf_policy_select(trace->vm->policy, source,
                                                NULL);

        if (!now ||
            !g_strv_equal((const char *const *)trace->selections[source],
                          (const char *const *)now)) {
            stop_unasked(trace, source, "its rule in the policy has changed");
        }
    }
}

void vperf_trace_lose_broker(VPerfTrace *trace)
{
    trace->broker_is_tracing = false;
    trace->has_news |= trace->running != 0;
    vperf_close(&trace->new_pipe);
    VPERF_FOR_EACH_BIT(source, trace->running) {
        stop(trace, source);
    }
}

void vperf_trace_reset(VPerfTrace *trace)
{
    trace->awaited = 0;
    VPERF_FOR_EACH_BIT(source, trace->running) {
        stop(trace, source);
    }
    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        trace->vcpus[vcpu].thread = 0;
        trace->vcpus[vcpu].sent = 0;
        g_byte_array_set_size(trace->vcpus[vcpu].backlog, 0);
    }
}
