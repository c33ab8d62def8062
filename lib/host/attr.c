/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From a guest's event to the host's perf_event_attr, field by field. */
#include <errno.h>

#include "host.h"

/* The wire's hardware and cache codes are Linux's. */
G_STATIC_ASSERT(VIRTIO_PERF_HW_CYCLES == PERF_COUNT_HW_CPU_CYCLES);
G_STATIC_ASSERT(VIRTIO_PERF_HW_REF_CYCLES == PERF_COUNT_HW_REF_CPU_CYCLES);
G_STATIC_ASSERT(VIRTIO_PERF_CACHE_NODE == PERF_COUNT_HW_CACHE_NODE);
G_STATIC_ASSERT(VIRTIO_PERF_CACHE_OP_PREFETCH ==
                PERF_COUNT_HW_CACHE_OP_PREFETCH);
G_STATIC_ASSERT(VIRTIO_PERF_CACHE_RESULT_MISS ==
                PERF_COUNT_HW_CACHE_RESULT_MISS);

static bool select_kvm_exit(struct perf_event_attr *attr, GError **error)
{
    uint64_t id;

    if (vperf_read_number("/sys/kernel/tracing/events/kvm/kvm_exit/id", &id)) {
        attr->type = PERF_TYPE_TRACEPOINT;
        attr->config = id;
        return true;
    }
    g_set_error_literal(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT,
                        errno == EACCES ?
                        "the VMM has no privilege to use KVM's tracepoints; "
                        "start virtio-perf-broker on the host" :
                        "KVM's tracepoints are missing; the host needs KVM "
                        "loaded and tracefs mounted");
    return false;
}

static bool select_vcpu_event(const VPerfEvent *event,
                              struct perf_event_attr *attr, GError **error)
{
    static const uint64_t software[] = {
        [VIRTIO_PERF_VCPU_CLOCK] = PERF_COUNT_SW_TASK_CLOCK,
        [VIRTIO_PERF_VCPU_SWITCHES] = PERF_COUNT_SW_CONTEXT_SWITCHES,
        [VIRTIO_PERF_VCPU_MIGRATIONS] = PERF_COUNT_SW_CPU_MIGRATIONS,
        [VIRTIO_PERF_VCPU_FAULTS] = PERF_COUNT_SW_PAGE_FAULTS,
    };

    /* A new vCPU event needs its place here. vm_exits is a tracepoint. */
    G_STATIC_ASSERT(VIRTIO_PERF_VCPU_COUNT == 5);

    if (event->config == VIRTIO_PERF_VCPU_EXITS) {
        return select_kvm_exit(attr, error);
    }
    g_assert(event->config < G_N_ELEMENTS(software));
    attr->type = PERF_TYPE_SOFTWARE;
    attr->config = software[event->config];
    return true;
}

static bool select_pmu_event(const VPerfHost *host, const VPerfEvent *event,
                             uint32_t pmu_type, struct perf_event_attr *attr,
                             GError **error)
{
    if (host->mixes_guest_and_host) {
        return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT, "%s",
                          VPERF_MIXED_PMU_TEXT "; use vcpu_clock");
    }
    attr->config = event->config;
    if (event->type != VIRTIO_PERF_TYPE_RAW) {
        attr->type = event->type == VIRTIO_PERF_TYPE_CACHE ?
                     PERF_TYPE_HW_CACHE : PERF_TYPE_HARDWARE;
        attr->config |= (uint64_t)pmu_type << PERF_PMU_TYPE_SHIFT;
        return true;
    }
    if (pmu_type) {
        return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                          "the host has two core types, on which a raw code "
                          "means different things; use a named event");
    }
    attr->type = PERF_TYPE_RAW;
    return true;
}

/* exclude_hv matters on arm64 without VHE, where KVM's switch runs at EL2. */
static void set_scope(const VPerfEvent *event, struct perf_event_attr *attr)
{
    if (event->flags & VIRTIO_PERF_EVENT_HOST) {
        attr->exclude_guest = 1;
        return;
    }
    attr->exclude_host = 1;
    attr->exclude_hv = 1;
    attr->exclude_user = !(event->flags & VIRTIO_PERF_EVENT_USER);
    attr->exclude_kernel = !(event->flags & VIRTIO_PERF_EVENT_KERNEL);
}

bool vperf_host_attr(const VPerfHost *host, const VPerfEvent *event,
                     uint32_t pmu_type, struct perf_event_attr *attr,
                     GError **error)
{
    *attr = (struct perf_event_attr) {
        .size = sizeof(*attr),
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                       PERF_FORMAT_TOTAL_TIME_RUNNING,
        .disabled = 1,
        .remove_on_exec = 1,
    };
    if (event->flags & VIRTIO_PERF_EVENT_SAMPLING) {
        /* No address and no raw data: the ring holds nothing of the host. */
        attr->sample_type = PERF_SAMPLE_CPU | PERF_SAMPLE_READ;
        attr->sample_period = VPERF_PERIOD_NEVER;
        attr->wakeup_events = 1;
    }
    if (!vperf_event_needs_slot(event)) {
        return select_vcpu_event(event, attr, error);
    }
    set_scope(event, attr);
    return select_pmu_event(host, event, pmu_type, attr, error);
}

/* The host's user mode can be counted even while a mediated PMU is in use. */
bool vperf_host_trial_attr(const VPerfHost *host, VPerfEvent event,
                           unsigned part, struct perf_event_attr *attr)
{
    event.flags = VIRTIO_PERF_EVENT_HOST;
    if (!vperf_host_attr(host, &event, host->pmu_types[part], attr, NULL)) {
        return false;
    }
    attr->exclude_kernel = 1;
    attr->exclude_hv = 1;
    attr->remove_on_exec = 0;
    return true;
}
