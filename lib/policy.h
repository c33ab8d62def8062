/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the operator lets a guest measure. A policy never changes once made. */
#ifndef VPERF_POLICY_H
#define VPERF_POLICY_H

#include "event.h"

typedef struct VPerfPolicy VPerfPolicy;

typedef struct VPerfLimits {
    uint32_t counters;                  /* open at once */
    uint32_t host_reserve;              /* slots kept for the operator */
    uint32_t descriptors;
    uint32_t locked_memory_kib;
    uint32_t requests_per_second;
    uint32_t samples_per_vcpu_second;
} VPerfLimits;

/* CPU models by the names of perf's event tables: "GenuineIntel-6-8F". */
typedef struct VPerfModels {
    const char *host;
    const char *guest;
} VPerfModels;

typedef struct VPerfDenial {
    char *for_operator;     /* names the event, the file and the rule */
    char *for_guest;        /* the line to ask for; names nothing of the host */
} VPerfDenial;

#define VPERF_POLICY_MAX_SIZE (1024 * 1024)

/* A NULL path gives the built-in policy. Errors read "FILE:LINE: cause". */
VPerfPolicy *vperf_policy_load(const char *path, GError **error);
void vperf_policy_free(VPerfPolicy *policy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VPerfPolicy, vperf_policy_free)

/* NULL for the built-in policy. */
const char *vperf_policy_path(const VPerfPolicy *policy);
const VPerfLimits *vperf_policy_limits(const VPerfPolicy *policy);

/* The event must be valid. On false, fills denial unless it is NULL. */
bool vperf_policy_allows(const VPerfPolicy *policy, const VPerfEvent *event,
                         const VPerfModels *models, VPerfDenial *denial);

void vperf_denial_clear(VPerfDenial *denial);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VPerfDenial, vperf_denial_clear)

#endif
