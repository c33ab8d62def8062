/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What filler.c tells filler.bpf.c. */
#ifndef BROKER_FILLER_MAPS_H
#define BROKER_FILLER_MAPS_H

#include "page/page.h"

#define FILLER_MAX_VMS 1024

/* A vCPU thread's task storage. */
typedef struct FillerBinding {
    /* The thread may outlive its VM's place; then this no longer matches. */
    __u64 generation;
    __u32 vm;
    __u32 vcpu;
    __u32 batch;    /* the index of its page */
} FillerBinding;

/* A batching event's attr.sig_data is its counter, and perhaps this. */
#define FILLER_TAG_USER_ONLY (1 << 8)

/* An event's index in its VM's perf event array. */
static inline __u32 filler_event_index(__u32 vcpu, __u32 counter, __u32 part)
{
    return (vcpu * VIRTIO_PERF_MAX_COUNTERS + counter) * VPERF_MAX_CORE_TYPES +
           part;
}

#endif
