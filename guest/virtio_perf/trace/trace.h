/* SPDX-License-Identifier: GPL-2.0-only */
/* What the host does to a vCPU, as trace events of the guest. */
#ifndef VPERF_TRACE_H
#define VPERF_TRACE_H

#include "../offer/offer.h"

/* These may sleep. */

int vperf_sources_init(void);
/* Starts what the enabled events need and the device is not running. */
void vperf_sources_recheck(void);
u64 vperf_sources_lost(void);
void vperf_sources_exit(void);

/* These run on the CPU of the eventq that has the record, with interrupts off. */

/* Emits the records of one buffer, and returns whether the device has more. */
bool vperf_host_trace(struct vperf_link *link, const void *buffer, size_t length);
/* @regs is NULL outside the eventq's interrupt. */
void vperf_profile_sampled(const struct virtio_perf_profile *record, struct pt_regs *regs);

#endif
