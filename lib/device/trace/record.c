/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Which host events reach the guest, and when it is interrupted for them.
 *
 * An interrupt has an echo: the vCPU wakes, enters, exits and halts, and each
 * of those can be an event. An echo never earns another interrupt, so an idle
 * guest falls quiet. Its records wait in the eventq for the next real one.
 */
#include "internal.h"

/* In nanoseconds: an echo starts this soon, even on a busy host, */
#define ECHO_DELAY 20000000
/* lasts no longer than this, */
#define ECHO_LENGTH 2000000
/* and has fewer records than this for each source. */
#define ECHO_RECORDS 16

/* An earlier use of its source may have been for another tracepoint. */
static bool is_wanted(const VPerfTrace *trace,
                      const struct virtio_perf_trace *record)
{
    return record->size >= offsetof(struct virtio_perf_trace, values) &&
           record->size <= sizeof(*record) && record->size % 8 == 0 &&
           record->source < VIRTIO_PERF_TRACE_SOURCES &&
           (trace->running | trace->awaited) & VPERF_BIT(record->source) &&
           record->time >= trace->started_at[record->source];
}

static bool is_own_wakeup(const VPerfTracedVcpu *vcpu,
                          const struct virtio_perf_trace *record)
{
    return record->source == VIRTIO_PERF_TRACE_WAKEUP &&
           record->time - vcpu->announced_at <= record->wakeup.halted;
}

static bool may_be_echo(VPerfTracedVcpu *vcpu,
                        const struct virtio_perf_trace *record)
{
    if (vcpu->echo_at <= vcpu->announced_at &&
        record->time - vcpu->announced_at < ECHO_DELAY) {
        vcpu->echo_at = record->time;
    }
    return record->source != VIRTIO_PERF_TRACE_PREEMPT &&
           record->source != VIRTIO_PERF_TRACE_FAULT &&
           record->time - vcpu->echo_at < ECHO_LENGTH;
}

bool vperf_trace_admit(VPerfTrace *trace, VPerfBrokerRecord *record)
{
    struct virtio_perf_trace *wire = &record->trace;
    VPerfVm *vm = trace->vm;
    VPerfTracedVcpu *vcpu;
    bool is_echo;

    if (record->vcpu >= vm->config.max_vcpus) {
        return false;
    }
    vcpu = &trace->vcpus[record->vcpu];
    vcpu->lost += wire->lost;
    vm->totals.lost_trace_records += wire->lost;
    if (vm->vcpus[record->vcpu].pair < 0 || !is_wanted(trace, wire)) {
        return false;
    }
    is_echo = may_be_echo(vcpu, wire);
    if (is_own_wakeup(vcpu, wire)) {
        return false;
    }

    vcpu->unannounced++;
    vcpu->needs_interrupt |= !is_echo ||
        vcpu->unannounced > ECHO_RECORDS * __builtin_popcountll(trace->running);

    wire->type = VIRTIO_PERF_RECORD_TRACE;
    wire->clock_id = vm->clock.id;
    wire->time -= vm->clock.epoch;
    wire->lost = MIN(vcpu->lost, UINT32_MAX);
    vcpu->lost -= wire->lost;
    return true;
}
