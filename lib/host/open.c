/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opens host events, and says why when the kernel refuses. */
#include <errno.h>
#include <unistd.h>

#include "host.h"

/*
 * The task clock counts kernel time whatever exclude_kernel says, but takes no
 * sample there, and a KVM guest's time is kernel time.
 */
static bool may_exclude_kernel(const VPerfHost *host, const VPerfEvent *event)
{
    return event->type == VIRTIO_PERF_TYPE_VCPU &&
           event->config == VIRTIO_PERF_VCPU_CLOCK &&
           (host->guest_in_user_mode ||
            !(event->flags & VIRTIO_PERF_EVENT_SAMPLING));
}

/* EOPNOTSUPP has other causes, but only a mediated PMU spares host events. */
static bool opens_outside_guest(struct perf_event_attr attr, pid_t thread)
{
    attr.exclude_host = 0;
    attr.exclude_guest = 1;
    return vperf_can_open(&attr, thread, -1);
}

/* The guest reads these too, so they name nothing of the host. */
static const char *refusal_text(const VPerfHost *host, const VPerfEvent *event,
                                int cause)
{
    switch (cause) {
    case EACCES:
    case EPERM:
        return "the VMM has no privilege to open perf events; start "
               "virtio-perf-broker on the host, and let the VMM's user reach it";
    case EBUSY:
        return "a VM with KVM's mediated PMU runs on this host and keeps the "
               "counters from all other guests; stop or move that VM";
    case EMFILE:
    case ENFILE:
        return "the host is out of file descriptors; close some events, or "
               "raise the VMM's limit on open files";
    case ENOMEM:
        return "the host is out of memory; close some events";
    case ENOSYS:
        return "the host's kernel has no perf events; it needs "
               "CONFIG_PERF_EVENTS";
    case ESRCH:
        return "the vCPU's thread has gone; try again";
    }
    if (!vperf_event_needs_slot(event)) {
        return "the host's kernel refuses this event; it needs Linux 5.13 or "
               "later";
    }
    if (!host->slots) {
        return "the host has no PMU; use vcpu_clock, or a host with hardware "
               "counters";
    }
    if (cause == EOPNOTSUPP && (event->flags & VIRTIO_PERF_EVENT_SAMPLING)) {
        return "the host's PMU cannot sample this event; count it, or sample "
               "vcpu_clock";
    }
    return "the host's PMU does not have this event; choose another";
}

static int open_attr(const VPerfHost *host, const VPerfEvent *event,
                     struct perf_event_attr attr, pid_t thread, GError **error)
{
    int fd = vperf_perf_event_open(&attr, thread, -1, -1);
    bool exhausted;
    int cause;

    if (fd < 0 && errno == EACCES && may_exclude_kernel(host, event)) {
        attr.exclude_kernel = 1;
        fd = vperf_perf_event_open(&attr, thread, -1, -1);
    }
    if (fd >= 0) {
        return fd;
    }

    cause = errno;
    if (cause == EOPNOTSUPP && attr.exclude_host &&
        opens_outside_guest(attr, thread)) {
        cause = EBUSY;
    }
    exhausted = cause == EMFILE || cause == ENFILE || cause == ENOMEM;
    vperf_fail(error,
               exhausted ? VIRTIO_PERF_S_LIMIT : VIRTIO_PERF_S_CANNOT_COUNT,
               "%s", refusal_text(host, event, cause));
    return -1;
}

int vperf_host_open(const VPerfHost *host, const VPerfEvent *event,
                    unsigned part, pid_t thread, GError **error)
{
    struct perf_event_attr attr;

    g_assert(part < vperf_host_parts(host, event));
    return vperf_host_attr(host, event, host->pmu_types[part], &attr, error) ?
           open_attr(host, event, attr, thread, error) : -1;
}

int vperf_host_open_unfiltered(const VPerfHost *host, const VPerfEvent *event,
                               uint64_t tag, pid_t thread, GError **error)
{
    struct perf_event_attr attr;

    if (!vperf_host_attr(host, event, host->pmu_types[0], &attr, error)) {
        return -1;
    }
    attr.sample_type |= PERF_SAMPLE_IP;
    attr.sig_data = tag;
    return open_attr(host, event, attr, thread, error);
}
