/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What a host program and the guest's agent say to each other on a stream.
 *
 *   host: HELLO                                 STOP
 *   guest:      HELLO  ACCEPT  the service's frames...  END
 *
 * ERROR can take the place of any frame after the guest's HELLO, and is the
 * last. Numbers are little-endian, as is every machine that has the device.
 */
#ifndef VPERF_AGENT_H
#define VPERF_AGENT_H

#include <glib.h>
#include <stdint.h>
#include <sys/types.h>

#include "../base/base.h"

#define VPERF_AGENT_VERSION 1
#define VPERF_FRAME_MAX_SIZE (1024 * 1024)

enum {
    /*
     * The channel is the version. The host's payload is the service's name and
     * then any number of "key=value", each with a NUL after it.
     */
    VPERF_FRAME_HELLO = 1,
    VPERF_FRAME_ACCEPT,
    VPERF_FRAME_ERROR,          /* a text for people */
    VPERF_FRAME_STOP,
    VPERF_FRAME_END,
    VPERF_FRAME_CLOCK,          /* a VPerfClockFrame */
    VPERF_FRAME_SERVICE = 16,   /* from here on, each service has its own */
};

typedef struct VPerfFrameHeader {
    uint32_t size;              /* of the payload, which follows unaligned */
    uint16_t type;
    uint16_t channel;
} VPerfFrameHeader;

/* One moment on the CLOCK_MONOTONIC of guest and host. */
typedef struct VPerfClockFrame {
    uint64_t guest_ns;
    uint64_t host_ns;           /* on the wire, less the device's epoch */
    uint64_t error_ns;
} VPerfClockFrame;

typedef struct VPerfFrame {
    uint16_t type;
    uint16_t channel;
    uint32_t size;
    const uint8_t *data;
} VPerfFrame;

/* Copies out a payload that must have just that size. */
bool vperf_frame_get(const VPerfFrame *frame, void *payload, size_t size,
                     GError **error);

/* Starts zeroed, and never holds more than the largest frame. */
typedef struct VPerfFrameReader {
    uint8_t *buffer;
    size_t start;
    size_t end;
} VPerfFrameReader;

/* read(), or one like it. */
typedef ssize_t VPerfReadFunc(int fd, void *buffer, size_t size);

/* One read, and its result. Take every whole frame first. */
ssize_t vperf_frame_reader_fill(VPerfFrameReader *reader, int fd,
                                VPerfReadFunc *read_some);

/*
 * False if there is no whole frame, with an error if there never will be.
 * The frame's data lasts until the next fill.
 */
bool vperf_frame_reader_next(VPerfFrameReader *reader, VPerfFrame *frame,
                             GError **error);

void vperf_frame_reader_clear(VPerfFrameReader *reader);

/*
 * How "virtio-perf record" gets a guest's stacks. It signals a vCPU's thread at
 * each sample, the device interrupts the vCPU, and the agent's service sends
 * the stack there, as names. The request is "callers=1", or empty.
 */

#define VPERF_PROFILE_SERVICE "profile"
#define VPERF_PROFILE_MAX_DEPTH 256
/* Of all the NAMES frames of a session. */
#define VPERF_PROFILE_MAX_NAMES (128 * 1024)
#define VPERF_PROFILE_MAX_NAME_BYTES (8 * 1024 * 1024)
/* Of a name or an object, with its NUL. */
#define VPERF_PROFILE_MAX_TEXT 512

enum {
    /*
     * Names, which are numbered from 1 on. Each is a byte for its kind, then
     * the name and its object, with a NUL after each.
     */
    VPERF_FRAME_NAMES = VPERF_FRAME_SERVICE,
    /* Of VPerfStack. The first has none, and says that the agent is ready. */
    VPERF_FRAME_STACKS,
};

enum {
    VPERF_NAME_USER,
    VPERF_NAME_KERNEL,
    VPERF_NAME_PROGRAM,
};

/* What struct virtio_perf_profile said, and where the vCPU then was. */
typedef struct VPerfStack {
    uint64_t after;
    uint64_t until;
    uint32_t vcpu;
    uint32_t program;           /* a name, or 0 */
    uint64_t depth;             /* so many uint32_t follow, innermost first */
} VPerfStack;

/*
 * The agent's service "count", which splits a guest's events by its programs.
 *
 * The request has "period=MILLISECONDS", and for each event, in the order of
 * its index, "event=TYPE:FLAGS:CONFIG" as in a VPerfEvent, in decimal. The
 * agent sends an empty report once it counts, one in each period, and a last
 * one when it is stopped. Times are in nanoseconds.
 */

#define VPERF_COUNT_SERVICE "count"
#define VPERF_COUNT_MAX_EVENTS 16
#define VPERF_COUNT_MIN_PERIOD_MS 20
#define VPERF_COUNT_MAX_PERIOD_MS 1000
/* In one report; the last of so many is VPERF_COUNT_OTHERS. */
#define VPERF_COUNT_MAX_PROGRAMS 256

/* The names of what is no program. */
#define VPERF_COUNT_IDLE "(idle)"
#define VPERF_COUNT_OTHERS "(others)"
#define VPERF_COUNT_LOST "(lost)"

#define VPERF_FRAME_COUNT_REPORT VPERF_FRAME_SERVICE

/* What happened since the last one. Any number of programs follow it. */
typedef struct VPerfCountReport {
    uint64_t duration;
    uint64_t refused_events;    /* a bit for each that the guest cannot count */
} VPerfCountReport;

typedef struct VPerfCountProgram {
    char name[16];
    uint64_t time;              /* on any of the guest's CPUs */
    uint64_t counts[VPERF_COUNT_MAX_EVENTS];
    /* The part of that time in which the event had a counter. */
    uint64_t counted[VPERF_COUNT_MAX_EVENTS];
} VPerfCountProgram;

#endif
