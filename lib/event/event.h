/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events as a guest asks for them, and their names. */
#ifndef VPERF_EVENT_H
#define VPERF_EVENT_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "../base/base.h"
#include "standard-headers/linux/virtio_perf.h"

/* Wire structures are used as they are, in C and in BPF. */
G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

typedef struct virtio_perf_event VPerfEvent;

/* Whether type, flags and config are a combination that the spec defines. */
bool vperf_event_is_valid(const VPerfEvent *event);

/* The name that perf and policy files use: "cycles", "LLC-loads", "r1a3". */
char *vperf_event_name(const VPerfEvent *event);

/* The reverse, in any case and with perf's aliases. Leaves flags 0. */
bool vperf_event_from_name(const char *name, VPerfEvent *event);

/* Every event but a raw one has a name of its own, and an index below this. */
#define VPERF_NAMED_EVENTS \
    (VIRTIO_PERF_HW_COUNT + VIRTIO_PERF_VCPU_COUNT + VIRTIO_PERF_CACHE_COUNT * \
     VIRTIO_PERF_CACHE_OP_COUNT * VIRTIO_PERF_CACHE_RESULT_COUNT)

unsigned vperf_event_index(const VPerfEvent *event);
VPerfEvent vperf_event_at(unsigned index);

/* A bitmap, by index, of the events that perf lists under a matching name. */
uint64_t vperf_events_matching(const char *glob);

static inline bool vperf_event_needs_slot(const VPerfEvent *event)
{
    return event->type != VIRTIO_PERF_TYPE_VCPU;
}

static inline bool vperf_event_is_vm_exits(const VPerfEvent *event)
{
    return event->type == VIRTIO_PERF_TYPE_VCPU &&
           event->config == VIRTIO_PERF_VCPU_EXITS;
}

/* CPU models, and what the bits of a raw event mean on each. */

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

/* What a guest can get of the host's tracepoints, whatever its policy says. */

#define VPERF_TRACEFS "/sys/kernel/tracing"

/* A source below VIRTIO_PERF_TRACE_OTHER. */
typedef struct VPerfNamedSource {
    const char *tracepoint;
    const char *needed_field;       /* or NULL */
    const char *optional_field;     /* or NULL */
} VPerfNamedSource;

extern const VPerfNamedSource vperf_named_sources[VIRTIO_PERF_TRACE_OTHER];

/* The named source that uses a tracepoint, or VIRTIO_PERF_TRACE_OTHER. */
unsigned vperf_tracepoint_source(const char *tracepoint);

/*
 * x86 and arm64 name some tracepoints and fields differently, and a policy may
 * use either name on both. Returns the other one, or the same.
 */
const char *vperf_trace_synonym(const char *name);
bool vperf_trace_names_match(const char *one, const char *other);

/* The text of a tracepoint's format file, under either name; or NULL. */
char *vperf_tracepoint_format(const char *tracefs, const char *tracepoint,
                              GError **error);

/* These say why no guest gets something, as in "is a pid"; or return NULL. */
const char *vperf_tracepoint_hazard(const char *tracepoint);
const char *vperf_field_hazard(const char *tracepoint, const char *field,
                               const char *type, unsigned size);

/* Addresses in the guest, from start to just before end. */
typedef struct VPerfCodeRange {
    uint64_t start;
    uint64_t end;
} VPerfCodeRange;

/*
 * Makes a tracepoint's perf event skip what happens in some code of the guest,
 * and keep to one mode if the flags have VIRTIO_PERF_EVENT_USER or _KERNEL.
 * Fails if the tracepoint does not say where the guest was. An empty range
 * skips nothing, but still takes the place of the event's only filter.
 */
bool vperf_tracepoint_filter(int fd, VPerfCodeRange skipped, uint32_t flags);

#endif
