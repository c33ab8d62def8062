/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A vCPU's counter page and batch, as QEMU and the broker's BPF share them. */
#ifndef VPERF_PAGE_H
#define VPERF_PAGE_H

#include "standard-headers/linux/virtio_perf.h"

/* An event counts on one core type only, so a counter sums one for each. */
#define VPERF_MAX_CORE_TYPES 2

typedef struct VPerfCount {
    __u64 value;
    __u64 time_enabled;
    __u64 time_running;
} VPerfCount;

/* The guest can read all of this, so it holds nothing of the host. */
typedef union VPerfPage {
    struct {
        struct virtio_perf_page guest;
        /* QEMU's orders to the BPF program: */
        __u64 doorbell;     /* the guest physical address to answer, or 0 */
        __u64 two_parts;    /* bitmap of counters with two host events */
        __u64 quiet;        /* bitmap of counters to batch */
        __u32 batch_limit;  /* batch_head may not pass this */
        __u32 is_sampling;  /* snapshots must set batch_time */
        __u32 armed_count;
        __u8 armed[VIRTIO_PERF_MAX_COUNTERS];   /* the counters to read */
        /* What earlier host events counted, to add to the present ones. */
        VPerfCount bases[VIRTIO_PERF_MAX_COUNTERS];
        /*
         * For a sample that it does not batch, the program sets the counter's
         * bit here and sends the thread this signal. If that is 0, the sample
         * goes to the event's ring.
         */
        __u64 overflowed;
        __u32 sample_signal;
    };
    struct virtio_perf_batch batch;
    __u8 bytes[VIRTIO_PERF_PAGE_SIZE];
} VPerfPage;

_Static_assert(sizeof(VPerfPage) == VIRTIO_PERF_PAGE_SIZE, "a page overflows");

#define VPERF_BATCH_INDEX(vcpus, vcpu) ((vcpus) + (vcpu))

/* All pages of a VM, rounded up to the largest page size of any host. */
#define VPERF_PAGES_ALIGN 65536
#define VPERF_PAGES_SIZE(vcpus) \
    ((2 * sizeof(VPerfPage) * (vcpus) + VPERF_PAGES_ALIGN - 1) / \
     VPERF_PAGES_ALIGN * VPERF_PAGES_ALIGN)

#endif
