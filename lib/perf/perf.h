/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Linux's interfaces for perf events: the system call, sysfs and the rings. */
#ifndef VPERF_PERF_H
#define VPERF_PERF_H

#include <glib.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "../base/base.h"

/* As perf_event_open(2), and always close-on-exec. */
int vperf_perf_event_open(const struct perf_event_attr *attr, pid_t thread,
                          int cpu, int group_fd);

/* Whether the kernel accepts an event. If not, errno says why. */
static inline bool vperf_can_open(const struct perf_event_attr *attr,
                                  pid_t thread, int cpu)
{
    int fd = vperf_perf_event_open(attr, thread, cpu, -1);

    return fd >= 0 && !close(fd);
}

/* Has each overflow of an event send the signal to a thread. Sets errno. */
bool vperf_signal_overflows(int fd, pid_t thread, int signal);

#define VPERF_PMU_DIRECTORY "/sys/bus/event_source/devices"

/* Each reads a file of procfs or sysfs that holds one number, or sets errno. */
bool vperf_read_number(const char *path, uint64_t *number);
bool vperf_read_pmu_number(const char *pmu, const char *file, uint64_t *number);

/* The reading end of a perf event's ring buffer. */

typedef struct perf_event_mmap_page VPerfRing;

/* The memory that the smallest ring locks: a page of header and one of data. */
size_t vperf_ring_size(void);

/* The size is a power of two, and a page at least. A failure sets errno. */
VPerfRing *vperf_ring_map(int fd, size_t data_size);
void vperf_ring_unmap(VPerfRing *ring);

/* Records lie at the positions from ring->data_tail up to this one. */
static inline uint64_t vperf_ring_head(const VPerfRing *ring)
{
    return __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
}

static inline bool vperf_ring_is_empty(const VPerfRing *ring)
{
    return vperf_ring_head(ring) == ring->data_tail;
}

/* Lets the kernel write over all that precedes a position. */
static inline void vperf_ring_release(VPerfRing *ring, uint64_t position)
{
    __atomic_store_n(&ring->data_tail, position, __ATOMIC_RELEASE);
}

/*
 * The record at a position, left where it is. One that wraps, as at most one
 * before the head does, is copied to *copy, which the caller frees.
 */
const struct perf_event_header *vperf_ring_peek(const VPerfRing *ring,
                                                uint64_t position, void **copy);

/* Takes the next record, cut or padded with zeros to size. False if none. */
bool vperf_ring_read(VPerfRing *ring, void *record, size_t size);

/* How many records of a type are waiting. */
unsigned vperf_ring_count(const VPerfRing *ring, uint32_t type);

/*
 * When the host took a thread off its CPU, and when it put it back.
 *
 * The kernel's switch records hold a time and nothing of the other task. They
 * overwrite each other, so a thread that only sleeps needs nobody to read them.
 */

typedef struct VPerfSwitchLog {
    VPerfRing *ring;    /* NULL while closed */
    uint64_t seen;      /* the ring's head at the last reading */
} VPerfSwitchLog;

typedef struct VPerfPreemption {
    uint64_t start;     /* on CLOCK_MONOTONIC */
    uint64_t length;
} VPerfPreemption;

#define VPERF_MAX_PREEMPTIONS 128

/* The event to open on the thread. */
struct perf_event_attr vperf_switch_log_attr(void);

/* The log keeps the event alive, so fd can be closed. Sets errno. */
bool vperf_switch_log_open(VPerfSwitchLog *log, int fd);
void vperf_switch_log_close(VPerfSwitchLog *log);

/*
 * Only on the thread itself. Gives the preemptions since the last call, the
 * latest first, and returns their number. Sets *overrun if some are gone.
 */
unsigned vperf_switch_log_read(VPerfSwitchLog *log,
                               VPerfPreemption found[VPERF_MAX_PREEMPTIONS],
                               bool *overrun);

#endif
