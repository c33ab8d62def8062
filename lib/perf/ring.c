/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "perf.h"

#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

size_t vperf_ring_size(void)
{
    return 2 * (size_t)getpagesize();
}

VPerfRing *vperf_ring_map(int fd, size_t data_size)
{
    void *ring = mmap(NULL, getpagesize() + data_size, PROT_READ | PROT_WRITE,
                      MAP_SHARED, fd, 0);

    return ring == MAP_FAILED ? NULL : ring;
}

void vperf_ring_unmap(VPerfRing *ring)
{
    munmap(ring, ring->data_offset + ring->data_size);
}

static const char *data_of(const VPerfRing *ring)
{
    return (const char *)ring + ring->data_offset;
}

static size_t offset_of(const VPerfRing *ring, uint64_t position)
{
    return position & (ring->data_size - 1);
}

/* Records are aligned, so a header never wraps. */
static const struct perf_event_header *header_at(const VPerfRing *ring,
                                                 uint64_t position)
{
    return (const void *)(data_of(ring) + offset_of(ring, position));
}

static inline void copy_record(const VPerfRing *ring, uint64_t position,
                               char *record, size_t size)
{
    const char *data = data_of(ring);
    size_t offset = offset_of(ring, position);
    size_t length = MIN(header_at(ring, position)->size, size);
    size_t before_wrap = MIN(length, ring->data_size - offset);

    memcpy(record, data + offset, before_wrap);
    if (before_wrap < size) {
        memcpy(record + before_wrap, data, length - before_wrap);
        memset(record + length, 0, size - length);
    }
}

static __attribute__((noinline))
void *unwrap(const VPerfRing *ring, uint64_t position, void **copy)
{
    size_t size = header_at(ring, position)->size;

    *copy = g_malloc(size);
    copy_record(ring, position, *copy, size);
    return *copy;
}

const struct perf_event_header *vperf_ring_peek(const VPerfRing *ring,
                                                uint64_t position, void **copy)
{
    const struct perf_event_header *header = header_at(ring, position);

    return offset_of(ring, position) + header->size <= ring->data_size ?
           header : unwrap(ring, position, copy);
}

bool vperf_ring_read(VPerfRing *ring, void *record, size_t size)
{
    uint64_t tail = ring->data_tail;
    uint64_t next_tail;

    if (vperf_ring_head(ring) == tail) {
        return false;
    }
    next_tail = tail + header_at(ring, tail)->size;
    copy_record(ring, tail, record, size);
    vperf_ring_release(ring, next_tail);
    return true;
}

unsigned vperf_ring_count(const VPerfRing *ring, uint32_t type)
{
    uint64_t head = vperf_ring_head(ring);
    unsigned count = 0;

    for (uint64_t at = ring->data_tail; at != head;) {
        const struct perf_event_header *header = header_at(ring, at);

        count += header->type == type;
        at += header->size;
    }
    return count;
}

bool vperf_signal_overflows(int fd, pid_t thread, int signal)
{
    struct f_owner_ex owner = { .type = F_OWNER_TID, .pid = thread };

    return !fcntl(fd, F_SETOWN_EX, &owner) && !fcntl(fd, F_SETSIG, signal) &&
           !fcntl(fd, F_SETFL, O_ASYNC);
}
