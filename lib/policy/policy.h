/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the operator lets a guest measure. A policy never changes once made. */
#ifndef VPERF_POLICY_H
#define VPERF_POLICY_H

#include "../config/config.h"
#include "../event/event.h"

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

typedef struct VPerfTracepoint {
    char *name;             /* "kvm:kvm_exit"; like the fields, in lower case */
    GStrv fields;
    unsigned line;
    unsigned fields_line;
} VPerfTracepoint;

/* No for_guest is larger, with its NUL. */
#define VPERF_DENIAL_GUEST_SIZE 200

/* A NULL path gives the built-in policy. Errors read "FILE:LINE: cause". */
VPerfPolicy *vperf_policy_load(const char *path, GError **error);
/* The same for a file's content. libpfm is taken to speak for host_model. */
VPerfPolicy *vperf_policy_parse(const char *path, const char *text, size_t size,
                                const char *host_model, GError **error);
void vperf_policy_free(VPerfPolicy *policy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VPerfPolicy, vperf_policy_free)

/* NULL for the built-in policy. */
const char *vperf_policy_path(const VPerfPolicy *policy);
const VPerfLimits *vperf_policy_limits(const VPerfPolicy *policy);

/* The event must be valid. On false, fills denial unless it is NULL. */
bool vperf_policy_allows(const VPerfPolicy *policy, const VPerfEvent *event,
                         const VPerfModels *models, VPerfDenial *denial);

/* One line for the operator on why the event is allowed, or is not. */
char *vperf_policy_explain(const VPerfPolicy *policy, const VPerfEvent *event,
                           const VPerfModels *models);

/* All that the policy allows, with globs expanded, on several lines. */
char *vperf_policy_describe(const VPerfPolicy *policy);

/* The allowed tracepoints, from index 0; NULL after the last. */
const VPerfTracepoint *vperf_policy_tracepoint(const VPerfPolicy *policy,
                                               unsigned index);

/* By either of its names; NULL if it is not allowed. */
const VPerfTracepoint *vperf_policy_find_tracepoint(const VPerfPolicy *policy,
                                                    const char *name);

/* A selection is a tracepoint's name, followed by some of its fields. */
bool vperf_policy_allows_selection(const VPerfPolicy *policy, char **selection,
                                   VPerfDenial *denial);

/* The number of sources of host events: the named ones, and the other rules. */
unsigned vperf_policy_sources(const VPerfPolicy *policy);

/* What a source gives under this policy; or NULL, and then fills any denial. */
GStrv vperf_policy_select(const VPerfPolicy *policy, unsigned source,
                          VPerfDenial *denial);

void vperf_denial_clear(VPerfDenial *denial);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VPerfDenial, vperf_denial_clear)

#endif
