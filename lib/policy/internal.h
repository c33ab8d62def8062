/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A policy's parts, for the files that make it and decide by it. */
#ifndef VPERF_POLICY_INTERNAL_H
#define VPERF_POLICY_INTERNAL_H

#include "policy.h"

typedef struct VPerfRawItem {
    uint64_t config;
    const char *item;
} VPerfRawItem;

/* The "allow" or the "deny" of [events]. */
typedef struct VPerfEventList {
    unsigned line;
    GStrv items;
    const char *item_for[VPERF_NAMED_EVENTS];   /* the first that matches */
    GArray *raw;            /* of VPerfRawItem; NULL in "allow" */
    bool has_star;          /* in "deny", that leaves nothing allowed */
} VPerfEventList;

typedef struct VPerfRawRule {
    char *name;
    unsigned line;
    GArray *models;         /* of VPerfModel; empty for any model */
    GStrv vendor_names;     /* NULL if the rule has a "config" */
    /* Of uint64_t: the "config", or the names' codes on the policy's host. */
    GArray *configs;
    uint64_t unmasked;      /* the bits of the code that may differ */
    uint64_t may_set;       /* the other bits that may */
} VPerfRawRule;

struct VPerfPolicy {
    char *path;
    char *host_model;       /* the one that libpfm speaks for */
    VPerfEventList allow;
    VPerfEventList deny;
    GPtrArray *raw_rules;
    GPtrArray *tracepoints;
    bool hypervisor;
    VPerfLimits limits;
};

extern const VPerfSectionKind vperf_raw_section;
void vperf_raw_rule_free(void *rule);

/* Whether some config of the rule matches, but for the bits to ignore. */
bool vperf_raw_rule_matches(const VPerfPolicy *policy, const VPerfRawRule *rule,
                            const VPerfModel *host, uint64_t config,
                            uint64_t ignore);

/* The words of "may-set" that cover these bits, as a list. */
char *vperf_raw_field_names(uint64_t bits);

extern const VPerfSectionKind vperf_tracepoint_section;
void vperf_tracepoint_free(void *tracepoint);

#endif
