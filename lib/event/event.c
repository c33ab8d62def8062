/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events as a guest asks for them, and their names. */
#include <inttypes.h>
#include <string.h>

#include "event.h"

#define FIRST_VCPU_INDEX VIRTIO_PERF_HW_COUNT
#define FIRST_CACHE_INDEX (FIRST_VCPU_INDEX + VIRTIO_PERF_VCPU_COUNT)

G_STATIC_ASSERT(VPERF_NAMED_EVENTS <= 64);

/* The usual name comes first, and NULL last. */
typedef const char *const Spellings[5];

static Spellings hardware_names[VIRTIO_PERF_HW_COUNT] = {
    [VIRTIO_PERF_HW_CYCLES] = { "cycles", "cpu-cycles" },
    [VIRTIO_PERF_HW_INSTRUCTIONS] = { "instructions" },
    [VIRTIO_PERF_HW_CACHE_REFERENCES] = { "cache-references" },
    [VIRTIO_PERF_HW_CACHE_MISSES] = { "cache-misses" },
    [VIRTIO_PERF_HW_BRANCHES] = { "branches", "branch-instructions" },
    [VIRTIO_PERF_HW_BRANCH_MISSES] = { "branch-misses" },
    [VIRTIO_PERF_HW_BUS_CYCLES] = { "bus-cycles" },
    [VIRTIO_PERF_HW_STALLED_FRONTEND] = { "stalled-cycles-frontend",
                                          "idle-cycles-frontend" },
    [VIRTIO_PERF_HW_STALLED_BACKEND] = { "stalled-cycles-backend",
                                         "idle-cycles-backend" },
    [VIRTIO_PERF_HW_REF_CYCLES] = { "ref-cycles" },
};

static const char *const vcpu_names[VIRTIO_PERF_VCPU_COUNT] = {
    [VIRTIO_PERF_VCPU_CLOCK] = "vcpu_clock",
    [VIRTIO_PERF_VCPU_SWITCHES] = "vcpu_switches",
    [VIRTIO_PERF_VCPU_MIGRATIONS] = "vcpu_migrations",
    [VIRTIO_PERF_VCPU_FAULTS] = "vcpu_faults",
    [VIRTIO_PERF_VCPU_EXITS] = "vm_exits",
};

/*
 * perf also takes "L2" for the last level. Here that would grant a shared
 * cache to an operator who meant a private one.
 */
static Spellings cache_names[VIRTIO_PERF_CACHE_COUNT] = {
    [VIRTIO_PERF_CACHE_L1D] = { "L1-dcache", "l1-d", "l1d", "L1-data" },
    [VIRTIO_PERF_CACHE_L1I] = { "L1-icache", "l1-i", "l1i", "L1-instruction" },
    [VIRTIO_PERF_CACHE_LAST_LEVEL] = { "LLC" },
    [VIRTIO_PERF_CACHE_DTLB] = { "dTLB", "d-tlb", "Data-TLB" },
    [VIRTIO_PERF_CACHE_ITLB] = { "iTLB", "i-tlb", "Instruction-TLB" },
    [VIRTIO_PERF_CACHE_BRANCH] = { "branch", "bpu", "btb", "bpc" },
    [VIRTIO_PERF_CACHE_NODE] = { "node" },
};

/* The singular, then the plural. */
static Spellings operation_names[VIRTIO_PERF_CACHE_OP_COUNT] = {
    [VIRTIO_PERF_CACHE_OP_READ] = { "load", "loads", "read" },
    [VIRTIO_PERF_CACHE_OP_WRITE] = { "store", "stores", "write" },
    [VIRTIO_PERF_CACHE_OP_PREFETCH] = { "prefetch", "prefetches",
                                        "speculative-read", "speculative-load" },
};

static Spellings result_names[VIRTIO_PERF_CACHE_RESULT_COUNT] = {
    [VIRTIO_PERF_CACHE_RESULT_ACCESS] = { "refs", "Reference", "ops", "access" },
    [VIRTIO_PERF_CACHE_RESULT_MISS] = { "misses", "miss" },
};

typedef struct CacheEvent {
    uint64_t cache;
    uint64_t operation;
    uint64_t result;
} CacheEvent;

static CacheEvent cache_unpack(uint64_t config)
{
    return (CacheEvent) { config & 0xff, (config >> 8) & 0xff, config >> 16 };
}

static VPerfEvent cache_pack(uint64_t cache, uint64_t operation,
                             uint64_t result)
{
    return (VPerfEvent) {
        .type = VIRTIO_PERF_TYPE_CACHE,
        .config = cache | operation << 8 | result << 16,
    };
}

static bool config_is_valid(const VPerfEvent *event)
{
    CacheEvent parts = cache_unpack(event->config);

    switch (event->type) {
    case VIRTIO_PERF_TYPE_RAW:
        return true;
    case VIRTIO_PERF_TYPE_HARDWARE:
        return event->config < VIRTIO_PERF_HW_COUNT;
    case VIRTIO_PERF_TYPE_CACHE:
        return parts.cache < VIRTIO_PERF_CACHE_COUNT &&
               parts.operation < VIRTIO_PERF_CACHE_OP_COUNT &&
               parts.result < VIRTIO_PERF_CACHE_RESULT_COUNT;
    case VIRTIO_PERF_TYPE_VCPU:
        return event->config < VIRTIO_PERF_VCPU_COUNT;
    default:
        return false;
    }
}

bool vperf_event_is_valid(const VPerfEvent *event)
{
    uint32_t guest = VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL;
    uint32_t batch = VIRTIO_PERF_EVENT_SAMPLING | VIRTIO_PERF_EVENT_BATCH;
    uint32_t modes = event->flags & ~batch;

    if (!config_is_valid(event)) {
        return false;
    }
    if (event->flags & VIRTIO_PERF_EVENT_BATCH &&
        !(event->flags & VIRTIO_PERF_EVENT_SAMPLING && modes & guest)) {
        return false;
    }
    if (event->type == VIRTIO_PERF_TYPE_VCPU) {
        return !modes ||
               (vperf_event_is_vm_exits(event) &&
                !(event->flags & VIRTIO_PERF_EVENT_BATCH) &&
                (modes == VIRTIO_PERF_EVENT_USER ||
                 modes == VIRTIO_PERF_EVENT_KERNEL));
    }
    return modes == VIRTIO_PERF_EVENT_HOST || (modes && !(modes & ~guest));
}

char *vperf_event_name(const VPerfEvent *event)
{
    CacheEvent parts = cache_unpack(event->config);

    if (!config_is_valid(event)) {
        return g_strdup_printf("type %u, config 0x%" PRIx64, event->type,
                               (uint64_t)event->config);
    }
    switch (event->type) {
    case VIRTIO_PERF_TYPE_HARDWARE:
        return g_strdup(hardware_names[event->config][0]);
    case VIRTIO_PERF_TYPE_VCPU:
        return g_strdup(vcpu_names[event->config]);
    case VIRTIO_PERF_TYPE_CACHE:
        return g_strjoin("-", cache_names[parts.cache][0],
                         operation_names[parts.operation][!parts.result],
                         parts.result ? result_names[1][0] : NULL, NULL);
    default:
        return g_strdup_printf("r%" PRIx64, (uint64_t)event->config);
    }
}

unsigned vperf_event_index(const VPerfEvent *event)
{
    CacheEvent parts = cache_unpack(event->config);

    switch (event->type) {
    case VIRTIO_PERF_TYPE_HARDWARE:
        return event->config;
    case VIRTIO_PERF_TYPE_VCPU:
        return FIRST_VCPU_INDEX + event->config;
    case VIRTIO_PERF_TYPE_CACHE:
        return FIRST_CACHE_INDEX + parts.result +
               VIRTIO_PERF_CACHE_RESULT_COUNT *
               (parts.operation + VIRTIO_PERF_CACHE_OP_COUNT * parts.cache);
    default:
        g_assert_not_reached();
    }
}

VPerfEvent vperf_event_at(unsigned index)
{
    unsigned result;

    if (index < FIRST_VCPU_INDEX) {
        return (VPerfEvent) { VIRTIO_PERF_TYPE_HARDWARE, 0, index };
    }
    if (index < FIRST_CACHE_INDEX) {
        return (VPerfEvent) {
            VIRTIO_PERF_TYPE_VCPU, 0, index - FIRST_VCPU_INDEX
        };
    }
    index -= FIRST_CACHE_INDEX;
    result = index % VIRTIO_PERF_CACHE_RESULT_COUNT;
    index /= VIRTIO_PERF_CACHE_RESULT_COUNT;
    return cache_pack(index / VIRTIO_PERF_CACHE_OP_COUNT,
                      index % VIRTIO_PERF_CACHE_OP_COUNT, result);
}

/* Returns the row whose spelling starts *text, and steps over it; or -1. */
static int take_word(const char **text, Spellings *table, unsigned rows)
{
    for (unsigned row = 0; row < rows; row++) {
        for (const char *const *word = table[row]; *word; word++) {
            size_t length = strlen(*word);
            const char *end;

            if (g_ascii_strncasecmp(*text, *word, length)) {
                continue;
            }
            end = *text + length;
            if (!end[0] || (end[0] == '-' && end[1])) {
                *text = end[0] ? end + 1 : end;
                return row;
            }
        }
    }
    return -1;
}

static bool hardware_from_name(const char *name, VPerfEvent *event)
{
    int config = take_word(&name, hardware_names, VIRTIO_PERF_HW_COUNT);

    *event = (VPerfEvent) { VIRTIO_PERF_TYPE_HARDWARE, 0, config };
    return config >= 0 && !*name;
}

static bool vcpu_from_name(const char *name, VPerfEvent *event)
{
    for (unsigned config = 0; config < VIRTIO_PERF_VCPU_COUNT; config++) {
        if (!g_ascii_strcasecmp(name, vcpu_names[config])) {
            *event = (VPerfEvent) { VIRTIO_PERF_TYPE_VCPU, 0, config };
            return true;
        }
    }
    return false;
}

/* A cache alone is no event: "deny = LLC" would deny only its loads. */
static bool cache_from_name(const char *name, VPerfEvent *event)
{
    int cache = take_word(&name, cache_names, VIRTIO_PERF_CACHE_COUNT);
    int operation = take_word(&name, operation_names,
                              VIRTIO_PERF_CACHE_OP_COUNT);
    int result = take_word(&name, result_names, VIRTIO_PERF_CACHE_RESULT_COUNT);

    if (cache < 0 || operation < 0 || *name) {
        return false;
    }
    *event = cache_pack(cache, operation, MAX(result, 0));
    return true;
}

static bool raw_from_name(const char *name, VPerfEvent *event)
{
    guint64 config;

    if (g_ascii_tolower(*name++) != 'r') {
        return false;
    }
    if (!g_ascii_strncasecmp(name, "0x", 2)) {
        name += 2;
    }
    if (!g_ascii_string_to_unsigned(name, 16, 0, G_MAXUINT64, &config, NULL)) {
        return false;
    }
    *event = (VPerfEvent) { VIRTIO_PERF_TYPE_RAW, 0, config };
    return true;
}

bool vperf_event_from_name(const char *name, VPerfEvent *event)
{
    return hardware_from_name(name, event) || vcpu_from_name(name, event) ||
           cache_from_name(name, event) || raw_from_name(name, event);
}

static bool name_matches(const char *lower_glob, const char *name)
{
    g_autofree char *lower_name = g_ascii_strdown(name, -1);

    return g_pattern_match_simple(lower_glob, lower_name);
}

uint64_t vperf_events_matching(const char *glob)
{
    g_autofree char *lower_glob = g_ascii_strdown(glob, -1);
    uint64_t matches = 0;

    for (unsigned index = 0; index < VPERF_NAMED_EVENTS; index++) {
        VPerfEvent event = vperf_event_at(index);
        g_autofree char *name = vperf_event_name(&event);
        const char *alias = event.type == VIRTIO_PERF_TYPE_HARDWARE ?
                            hardware_names[event.config][1] : NULL;

        if (name_matches(lower_glob, name) ||
            (alias && name_matches(lower_glob, alias))) {
            matches |= 1ULL << index;
        }
    }
    return matches;
}
