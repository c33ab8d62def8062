/* SPDX-License-Identifier: GPL-2.0-or-later */
/* CPU models, and what the bits of a raw event mean on each. */
#ifndef VPERF_RAW_EVENT_H
#define VPERF_RAW_EVENT_H

#include "event.h"

/* The event and unit mask on x86; the event on arm64. */
#define VPERF_RAW_CODE UINT64_C(0xffff)
/* The rest are x86's. */
#define VPERF_RAW_EDGE (UINT64_C(1) << 18)
#define VPERF_RAW_INV (UINT64_C(1) << 23)
#define VPERF_RAW_CMASK (UINT64_C(0xff) << 24)
#define VPERF_RAW_AMD_EVENT_HIGH (UINT64_C(0xf) << 32)
#define VPERF_RAW_INTEL_UMASK2 (UINT64_C(0xff) << 40)
#define VPERF_RAW_EXTENDED (VPERF_RAW_AMD_EVENT_HIGH | VPERF_RAW_INTEL_UMASK2)

typedef enum VPerfVendor {
    VPERF_VENDOR_INTEL,
    VPERF_VENDOR_AMD,
    VPERF_VENDOR_HYGON,
    VPERF_VENDOR_ARM64,
} VPerfVendor;

typedef struct VPerfModel {
    VPerfVendor vendor;
    uint32_t family;    /* 0 on arm64 */
    uint32_t number;    /* the MIDR on arm64 */
} VPerfModel;

/* False for NULL, and for a vendor whose raw bits we do not know. */
bool vperf_model_from_name(const char *name, VPerfModel *model);
char *vperf_model_name(const VPerfModel *model);
bool vperf_model_equal(const VPerfModel *a, const VPerfModel *b);

/* The lowest model number of the family for which perf has the same table. */
uint32_t vperf_first_with_same_table(const VPerfModel *model);

/* Whether perf turns each event name into the same code on both. */
bool vperf_models_share_codes(const VPerfModel *a, const VPerfModel *b);

/* Why no guest may have this raw event, to follow "it"; NULL if one may. */
const char *vperf_raw_hazard(const VPerfModel *model, uint64_t config);

/* A bitmap, by index, of the generic events that are exactly this code. */
uint64_t vperf_raw_generic_events(const char *model, uint64_t config);

/* The first of those in place of a raw event that has one; else the event. */
VPerfEvent vperf_event_as_generic(const char *model, VPerfEvent event);

/*
 * The raw event that a vendor's name stands for on this machine's CPU. The
 * first call sets libpfm up. Any thread may call.
 */
bool vperf_raw_from_vendor_name(const char *name, uint64_t *config,
                                GError **error);

/* Loads libpfm now, for a caller that is about to lose the right to. */
bool vperf_raw_load_names(GError **error);

#endif
