/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * How "virtio-perf record" gets a guest's stacks. It signals a vCPU's thread at
 * each sample, the device interrupts the vCPU, and the agent's service sends
 * the stack there, as names. The request is "callers=1", or empty.
 */
#ifndef VPERF_AGENT_PROFILE_H
#define VPERF_AGENT_PROFILE_H

#include <signal.h>

#include "agent-stream.h"

/* QEMU has no use for it, and any other process ignores it. */
#define VPERF_PROFILE_SIGNAL SIGURG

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

#endif
