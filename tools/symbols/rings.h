/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sampling events on each CPU, whose rings are read as one, in time order. */
#ifndef VPERF_RINGS_H
#define VPERF_RINGS_H

#include <glib.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

/* How each sample starts. The time is CLOCK_MONOTONIC's. */
typedef struct RingSample {
    struct perf_event_header header;
    uint64_t ip;
    uint32_t pid;
    uint32_t tid;
    uint64_t time;
    uint64_t rest[];
} RingSample;

typedef struct RingLost {
    struct perf_event_header header;
    uint64_t id;
    uint64_t count;
} RingLost;

typedef struct Rings Rings;

Rings *rings_new(void);
void rings_free(Rings *rings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rings, rings_free)

/* Opening fails with ENODEV on those that are offline. */
int rings_possible_cpus(void);

/*
 * Opens an event for all tasks on a CPU, with a ring whose size is a power of
 * two. Of sample_type, attr gives only what follows RingSample's fields.
 * Returns a descriptor that the Rings own, or -1 with errno.
 */
int rings_open(Rings *rings, struct perf_event_attr attr, int cpu, int group_fd,
               size_t size, unsigned tag);

/* An ioctl() on each event. False, with errno, if any fails. */
bool rings_control(Rings *rings, unsigned long request, int argument);

/* Becomes readable when a ring is half full. */
int rings_fd(const Rings *rings);

typedef void RingsCallback(void *opaque, const struct perf_event_header *record,
                           int cpu, unsigned tag);

/* Hands over every record from before the call. */
void rings_drain(Rings *rings, RingsCallback *callback, void *opaque);

#endif
