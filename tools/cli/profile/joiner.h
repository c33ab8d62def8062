/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Holds the host's samples of one guest's vCPUs until its agent says where they
 * were. Each is written exactly once, with the guest's stack or without: a
 * guest can misname its own samples, but not add, drop or reweigh any.
 */
#ifndef VPERF_CLI_JOINER_H
#define VPERF_CLI_JOINER_H

#include "agent/agent.h"
#include "model.h"

#define HOST_MAX_DEPTH (PROFILE_MAX_DEPTH - VPERF_PROFILE_MAX_DEPTH)

typedef struct HostSample {
    uint64_t time;
    bool in_guest;          /* then the guest's stack replaces this one */
    uint32_t labels[LABEL_COUNT];
    unsigned depth;
    uint32_t stack[HOST_MAX_DEPTH];
} HostSample;

typedef struct Joiner Joiner;

/* The epoch is the host's time at 0 of the device's clock. */
Joiner *joiner_new(ProfileWriter *writer, uint64_t period, uint64_t epoch);

/* Writes what it still holds. Returns how many samples got no stack in all. */
uint64_t joiner_finish(Joiner *joiner);

/* A vCPU's samples come in the order of their times. */
void joiner_hold(Joiner *joiner, unsigned vcpu, const HostSample *sample);

/* An AgentFrameFunc. Stacks wait for joiner_join(). */
bool joiner_take_frame(void *opaque, const VPerfFrame *frame, GError **error);

/* Whether the agent has begun to send names or stacks. */
bool joiner_is_ready(const Joiner *joiner);

/* Call it with all samples held that are older than the frames. */
bool joiner_join(Joiner *joiner, uint64_t now, GError **error);

#endif
