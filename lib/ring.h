/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The reading end of a perf event's ring buffer. */
#ifndef VPERF_RING_H
#define VPERF_RING_H

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct perf_event_mmap_page VPerfRing;

/* The memory that one ring locks. */
size_t vperf_ring_size(void);

/* NULL, with errno, on failure. */
VPerfRing *vperf_ring_map(int fd);
void vperf_ring_unmap(VPerfRing *ring);

static inline bool vperf_ring_is_empty(const VPerfRing *ring)
{
    return __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE) ==
           ring->data_tail;
}

/* Takes the next record, cut or padded with zeros to size. False if none. */
bool vperf_ring_read(VPerfRing *ring, void *record, size_t size);

/* How many records of a type are waiting. */
unsigned vperf_ring_count(const VPerfRing *ring, uint32_t type);

#endif
