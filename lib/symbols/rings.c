/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "symbols.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "../base/base.h"
#include "../perf/perf.h"

typedef struct Ring {
    int fd;
    pid_t tid;
    bool is_closed;
    bool is_timed;
    unsigned tag;
    VPerfRing *page;
    uint64_t next_tail;
    void *unwrapped;        /* the one record that may straddle the end */
} Ring;

typedef struct Entry {
    uint64_t time;
    const struct perf_event_header *record;
    const Ring *ring;
} Entry;

struct Rings {
    GPtrArray *rings;
    GArray *entries;
    int epoll;
};

static void ring_free(void *opaque)
{
    Ring *ring = opaque;

    vperf_ring_unmap(ring->page);
    close(ring->fd);
    g_free(ring);
}

Rings *rings_new(void)
{
    Rings *rings = g_new0(Rings, 1);

    rings->rings = g_ptr_array_new_with_free_func(ring_free);
    rings->entries = g_array_new(false, false, sizeof(Entry));
    rings->epoll = epoll_create1(EPOLL_CLOEXEC);
    return rings;
}

void rings_free(Rings *rings)
{
    g_ptr_array_unref(rings->rings);
    close(rings->epoll);
    g_array_unref(rings->entries);
    g_free(rings);
}

int rings_possible_cpus(void)
{
    return sysconf(_SC_NPROCESSORS_CONF);
}

int rings_open(Rings *rings, struct perf_event_attr attr, RingPlace place,
               int group_fd, size_t size, unsigned tag)
{
    struct epoll_event watch = { .events = EPOLLIN | EPOLLET };
    Ring ring = {
        .tid = place.tid,
        .is_timed = attr.sample_type & PERF_SAMPLE_TIME,
        .tag = tag,
    };
    Ring *kept;

    attr.size = sizeof(attr);
    attr.sample_id_all = 1;
    attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC;
    attr.watermark = 1;
    attr.wakeup_watermark = size / 2;
    ring.fd = vperf_perf_event_open(&attr, place.tid, place.cpu, group_fd);
    if (ring.fd < 0) {
        return -1;
    }
    ring.page = vperf_ring_map(ring.fd, size);
    if (!ring.page) {
        close(ring.fd);
        errno = ENOMEM;
        return -1;
    }
    kept = g_new(Ring, 1);
    *kept = ring;
    g_ptr_array_add(rings->rings, kept);
    /* One that signals would wake us at each sample. */
    if (place.tid < 0) {
        epoll_ctl(rings->epoll, EPOLL_CTL_ADD, ring.fd, &watch);
    }
    return ring.fd;
}

void rings_close_thread(Rings *rings, pid_t tid)
{
    for (unsigned i = 0; i < rings->rings->len; i++) {
        Ring *ring = rings->rings->pdata[i];

        if (ring->tid == tid) {
            ioctl(ring->fd, PERF_EVENT_IOC_DISABLE, 0);
            ring->is_closed = true;
        }
    }
}

void rings_control(Rings *rings, unsigned long request)
{
    for (unsigned i = 0; i < rings->rings->len; i++) {
        const Ring *ring = rings->rings->pdata[i];

        if (!ring->is_closed) {
            ioctl(ring->fd, request, 0);
        }
    }
}

int rings_fd(const Rings *rings)
{
    return rings->epoll;
}

static const struct perf_event_header *next_record(Ring *ring)
{
    return vperf_ring_peek(ring->page, ring->next_tail, &ring->unwrapped);
}

/* Any other record ends with its time and its CPU. */
static uint64_t time_of(const struct perf_event_header *record)
{
    return record->type == PERF_RECORD_SAMPLE ?
           ((const RingSample *)record)->time :
           ((const uint64_t *)record)[record->size / sizeof(uint64_t) - 2];
}

/* A later record may need one that its CPU wrote after we had looked there. */
static void collect(Ring *ring, uint64_t until, GArray *entries)
{
    uint64_t head = vperf_ring_head(ring->page);

    while (ring->next_tail != head) {
        Entry entry = { .record = next_record(ring), .ring = ring };

        entry.time = time_of(entry.record);
        if (entry.time > until) {
            break;
        }
        g_array_append_val(entries, entry);
        ring->next_tail += entry.record->size;
    }
}

static void hand_over(Ring *ring, RingsCallback *callback, void *opaque)
{
    uint64_t head = vperf_ring_head(ring->page);

    while (ring->next_tail != head && !ring->is_closed) {
        const struct perf_event_header *record = next_record(ring);

        ring->next_tail += record->size;
        callback(opaque, record, ring->tag);
    }
}

static int compare_entries(const void *a, const void *b)
{
    const Entry *first = a, *second = b;

    return (first->time > second->time) - (first->time < second->time);
}

void rings_drain(Rings *rings, RingsCallback *callback, void *opaque)
{
    uint64_t now = vperf_monotonic_time();
    struct epoll_event wakeup;

    while (epoll_wait(rings->epoll, &wakeup, 1, 0) > 0) {
        /* All of them are read anyway. */
    }
    for (unsigned i = 0; i < rings->rings->len; i++) {
        Ring *ring = rings->rings->pdata[i];

        if (ring->is_timed) {
            collect(ring, now, rings->entries);
        }
    }
    g_array_sort(rings->entries, compare_entries);
    for (unsigned i = 0; i < rings->entries->len; i++) {
        const Entry *entry = &g_array_index(rings->entries, Entry, i);

        if (!entry->ring->is_closed) {
            callback(opaque, entry->record, entry->ring->tag);
        }
    }
    g_array_set_size(rings->entries, 0);
    for (unsigned i = rings->rings->len; i--;) {
        Ring *ring = rings->rings->pdata[i];

        if (!ring->is_timed) {
            hand_over(ring, callback, opaque);
        }
        g_clear_pointer(&ring->unwrapped, g_free);
        vperf_ring_release(ring->page, ring->next_tail);
        if (ring->is_closed) {
            g_ptr_array_remove_index(rings->rings, i);
        }
    }
}
