/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ring.h"

#include <glib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A page of header and one of data: each sample is taken as it comes. */
size_t vperf_ring_size(void)
{
    return 2 * (size_t)getpagesize();
}

VPerfRing *vperf_ring_map(int fd)
{
    void *ring = mmap(NULL, vperf_ring_size(), PROT_READ | PROT_WRITE,
                      MAP_SHARED, fd, 0);

    return ring == MAP_FAILED ? NULL : ring;
}

void vperf_ring_unmap(VPerfRing *ring)
{
    munmap(ring, vperf_ring_size());
}

bool vperf_ring_read(VPerfRing *ring, void *record, size_t size)
{
    const char *data = (const char *)ring + ring->data_offset;
    size_t offset = ring->data_tail & (ring->data_size - 1);
    /* Records are aligned, so a header never wraps. */
    const struct perf_event_header *header = (const void *)(data + offset);
    size_t length, before_wrap;

    if (vperf_ring_is_empty(ring)) {
        return false;
    }
    length = MIN(header->size, size);
    before_wrap = MIN(length, ring->data_size - offset);
    memcpy(record, data + offset, before_wrap);
    if (before_wrap < size) {
        memcpy((char *)record + before_wrap, data, length - before_wrap);
        memset((char *)record + length, 0, size - length);
    }
    __atomic_store_n(&ring->data_tail, ring->data_tail + header->size,
                     __ATOMIC_RELEASE);
    return true;
}

unsigned vperf_ring_count(const VPerfRing *ring, uint32_t type)
{
    uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
    const char *data = (const char *)ring + ring->data_offset;
    unsigned count = 0;

    for (uint64_t at = ring->data_tail; at != head;) {
        const struct perf_event_header *header =
            (const void *)(data + (at & (ring->data_size - 1)));

        count += header->type == type;
        at += header->size;
    }
    return count;
}
