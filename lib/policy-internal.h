/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A policy's parts, for the files that make it and decide by it. */
#ifndef VPERF_POLICY_INTERNAL_H
#define VPERF_POLICY_INTERNAL_H

#include "policy-file.h"

/* The "allow" or the "deny" of [events]. */
typedef struct VPerfEventList {
    unsigned line;
    GStrv items;
    const char *item_for[VPERF_NAMED_EVENTS];   /* the first that matches */
} VPerfEventList;

struct VPerfPolicy {
    char *path;
    VPerfEventList allow;
    VPerfEventList deny;
    bool hypervisor;
    VPerfLimits limits;
};

#endif
