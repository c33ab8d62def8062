/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The raw codes that Linux's PMU drivers give to the generic events. A code
 * that is missing here is merely not taken for its generic event.
 */
#include "event.h"

enum {
    INTEL = 1 << 0,
    HASWELL = 1 << 1,           /* and Broadwell */
    SKYLAKE = 1 << 2,
    ICE_LAKE = 1 << 3,
    SAPPHIRE_RAPIDS = 1 << 4,   /* to Granite Rapids */
    AMD = 1 << 5,               /* and Hygon */
    ZEN_1 = 1 << 6,
    ZEN_2 = 1 << 7,             /* and 3 */
    ZEN_4 = 1 << 8,             /* and later */
    ARM64 = 1 << 9,

    LAKES = SKYLAKE | ICE_LAKE,
    BIG_INTEL = HASWELL | LAKES | SAPPHIRE_RAPIDS,
    ZEN = ZEN_1 | ZEN_2 | ZEN_4,
};

static const struct {
    unsigned cpus;
    uint64_t code;
    const char *name;
} generic_codes[] = {
    { INTEL, 0x003c, "cycles" },
    { INTEL, 0x00c0, "instructions" },
    { INTEL, 0x4f2e, "cache-references" },
    { INTEL, 0x412e, "cache-misses" },
    { INTEL, 0x00c4, "branches" },
    { INTEL, 0x00c5, "branch-misses" },
    { INTEL, 0x013c, "bus-cycles" },
    { INTEL, 0x0300, "ref-cycles" },
    { BIG_INTEL, 0x81d0, "L1-dcache-loads" },
    { BIG_INTEL, 0x81d0, "dTLB-loads" },
    { BIG_INTEL, 0x82d0, "L1-dcache-stores" },
    { BIG_INTEL, 0x82d0, "dTLB-stores" },
    { HASWELL | LAKES, 0x0151, "L1-dcache-load-misses" },
    { HASWELL | LAKES, 0x00c4, "branch-loads" },
    { HASWELL | LAKES, 0x00c5, "branch-load-misses" },
    { HASWELL, 0x0280, "L1-icache-load-misses" },
    { HASWELL, 0x0108, "dTLB-load-misses" },
    { HASWELL, 0x0149, "dTLB-store-misses" },
    { HASWELL, 0x6085, "iTLB-loads" },
    { HASWELL, 0x0185, "iTLB-load-misses" },
    { LAKES, 0x0283, "L1-icache-load-misses" },
    { LAKES, 0x0e08, "dTLB-load-misses" },
    { LAKES, 0x0e49, "dTLB-store-misses" },
    { SKYLAKE, 0x2085, "iTLB-loads" },
    { LAKES, 0x0e85, "iTLB-load-misses" },
    { SAPPHIRE_RAPIDS, 0xe124, "L1-dcache-load-misses" },
    { SAPPHIRE_RAPIDS, 0xe424, "L1-icache-load-misses" },
    { SAPPHIRE_RAPIDS, 0x0e12, "dTLB-load-misses" },
    { SAPPHIRE_RAPIDS, 0x0e13, "dTLB-store-misses" },
    { SAPPHIRE_RAPIDS, 0x0e11, "iTLB-load-misses" },
    { SAPPHIRE_RAPIDS, 0x04c4, "branch-loads" },
    { SAPPHIRE_RAPIDS, 0x04c5, "branch-load-misses" },

    { AMD, 0x0076, "cycles" },
    { AMD, 0x00c0, "instructions" },
    { AMD, 0x00c2, "branches" },
    { AMD, 0x00c2, "branch-loads" },
    { AMD, 0x00c3, "branch-misses" },
    { AMD, 0x00c3, "branch-load-misses" },
    { ZEN, 0xff60, "cache-references" },
    { ZEN, 0x0964, "cache-misses" },
    { ZEN_1, 0x0287, "stalled-cycles-frontend" },
    { ZEN_1, 0x0187, "stalled-cycles-backend" },
    { ZEN_2 | ZEN_4, 0x00a9, "stalled-cycles-frontend" },
    { ZEN_4, 0x100000120, "ref-cycles" },
    { ZEN, 0x0040, "L1-dcache-loads" },
    { ZEN, 0xc860, "L1-dcache-load-misses" },
    { ZEN, 0xff5a, "L1-dcache-prefetches" },
    { ZEN, 0x0080, "L1-icache-loads" },
    { ZEN, 0x0081, "L1-icache-load-misses" },
    { ZEN, 0xff45, "dTLB-loads" },
    { ZEN, 0xf045, "dTLB-load-misses" },
    { ZEN, 0x0084, "iTLB-loads" },
    { ZEN, 0xff85, "iTLB-load-misses" },

    { ARM64, 0x11, "cycles" },
    { ARM64, 0x08, "instructions" },
    { ARM64, 0x04, "cache-references" },
    { ARM64, 0x04, "L1-dcache-loads" },
    { ARM64, 0x03, "cache-misses" },
    { ARM64, 0x03, "L1-dcache-load-misses" },
    { ARM64, 0x21, "branches" },
    { ARM64, 0x10, "branch-misses" },
    { ARM64, 0x10, "branch-load-misses" },
    { ARM64, 0x12, "branch-loads" },
    { ARM64, 0x1d, "bus-cycles" },
    { ARM64, 0x23, "stalled-cycles-frontend" },
    { ARM64, 0x24, "stalled-cycles-backend" },
    { ARM64, 0x14, "L1-icache-loads" },
    { ARM64, 0x01, "L1-icache-load-misses" },
    { ARM64, 0x25, "dTLB-loads" },
    { ARM64, 0x05, "dTLB-load-misses" },
    { ARM64, 0x26, "iTLB-loads" },
    { ARM64, 0x02, "iTLB-load-misses" },
    { ARM64, 0x36, "LLC-loads" },
    { ARM64, 0x37, "LLC-load-misses" },
};

static unsigned intel_kinds(const VPerfModel *model)
{
    /* Models of family 6. Each list ends with 0. */
    static const struct {
        unsigned kind;
        uint8_t numbers[9];
    } generations[] = {
        { HASWELL, { 0x3c, 0x3f, 0x45, 0x46, 0x3d, 0x47, 0x4f, 0x56 } },
        { SKYLAKE, { 0x4e, 0x55, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6 } },
        { ICE_LAKE, { 0x6a, 0x6c, 0x7d, 0x7e, 0x8c, 0x8d, 0xa7 } },
        { SAPPHIRE_RAPIDS, { 0x8f, 0xcf, 0xad, 0xae } },
    };

    for (unsigned i = 0; model->family == 6 && i < G_N_ELEMENTS(generations);
         i++) {
        for (const uint8_t *it = generations[i].numbers; *it; it++) {
            if (*it == model->number) {
                return INTEL | generations[i].kind;
            }
        }
    }
    return INTEL;
}

static unsigned amd_kinds(const VPerfModel *model)
{
    bool is_later_of_family = vperf_first_with_same_table(model);

    if (model->family == 23) {
        return AMD | (is_later_of_family ? ZEN_2 : ZEN_1);
    }
    if (model->family == 25) {
        return AMD | (is_later_of_family ? ZEN_4 : ZEN_2);
    }
    return AMD | (model->family > 25 ? ZEN_4 : 0);
}

static unsigned kinds(const VPerfModel *model)
{
    switch (model->vendor) {
    case VPERF_VENDOR_INTEL:
        return intel_kinds(model);
    case VPERF_VENDOR_ARM64:
        return ARM64;
    default:
        return amd_kinds(model);
    }
}

uint64_t vperf_raw_generic_events(const char *model_name, uint64_t config)
{
    uint64_t found = 0;
    VPerfModel model;
    VPerfEvent event;

    if (!vperf_model_from_name(model_name, &model)) {
        return 0;
    }
    for (unsigned i = 0; i < G_N_ELEMENTS(generic_codes); i++) {
        if (generic_codes[i].code == config &&
            generic_codes[i].cpus & kinds(&model) &&
            vperf_event_from_name(generic_codes[i].name, &event)) {
            found |= 1ULL << vperf_event_index(&event);
        }
    }
    return found;
}

VPerfEvent vperf_event_as_generic(const char *model, VPerfEvent event)
{
    uint64_t names = event.type == VIRTIO_PERF_TYPE_RAW ?
                     vperf_raw_generic_events(model, event.config) : 0;
    VPerfEvent generic = names ? vperf_event_at(__builtin_ctzll(names)) : event;

    generic.flags = event.flags;
    return generic;
}
