/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The lists of events to ask vperf_host_fit() about, directly or by the broker.
 */
#include "host.h"

bool vperf_fit_add(VPerfFit *fit, VPerfEvent event, unsigned times)
{
    event.flags = VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL;
    for (; times && fit->count < VPERF_MAX_FIT; times--) {
        fit->events[fit->count++] = event;
    }
    return !times;
}

bool vperf_fit_add_general(VPerfFit *fit, const VPerfHost *host, unsigned times)
{
    /* A PMU without the first event is an emulated one. */
    static const unsigned candidates[] = {
        VIRTIO_PERF_HW_BRANCH_MISSES,
        VIRTIO_PERF_HW_INSTRUCTIONS,
    };
    VPerfEvent event = { VIRTIO_PERF_TYPE_HARDWARE, 0, VIRTIO_PERF_HW_CYCLES };

    for (unsigned i = G_N_ELEMENTS(candidates); i-- > 0;) {
        if (host->hardware_events & (1ULL << candidates[i])) {
            event.config = candidates[i];
        }
    }
    return vperf_fit_add(fit, event, times);
}
