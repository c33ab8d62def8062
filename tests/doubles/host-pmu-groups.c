/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The rules are those of arch/x86/events/intel/core.c in Linux 6.12. */
#include "host-pmu-groups.h"

#include <string.h>

#define FIXED(number) (1U << (16 + (number)))
#define FIRST_FOUR 0xfU
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* One code for each kind of generic event is enough to choose its counters. */
static unsigned intel_code(const struct perf_event_attr *attr)
{
    static const unsigned hardware[PERF_COUNT_HW_MAX] = {
        0x003c, 0x00c0, 0x4f2e, 0x412e, 0x00c4, 0x00c5, 0x013c,
        [PERF_COUNT_HW_REF_CPU_CYCLES] = 0x0300,
    };
    static const unsigned caches[PERF_COUNT_HW_CACHE_MAX] = {
        0x81d0, 0x0283, 0x01b7, 0x0e08, 0x0e85, 0x00c4, 0x01b7,
    };

    switch (attr->type) {
    case PERF_TYPE_HARDWARE:
        return hardware[attr->config % COUNT(hardware)];
    case PERF_TYPE_HW_CACHE:
        return caches[(attr->config & 0xff) % COUNT(caches)];
    default:
        return attr->config & 0xffff;
    }
}

static bool icelake_needs_first_four(unsigned event)
{
    static const uint8_t ranges[][2] = {
        { 0x03, 0x0a }, { 0x1f, 0x28 }, { 0x32, 0x32 }, { 0x48, 0x56 },
        { 0x60, 0x8b }, { 0xa8, 0xb0 }, { 0xb7, 0xbd }, { 0xd0, 0xe6 },
        { 0xef, 0xf4 },
    };

    for (unsigned i = 0; i < COUNT(ranges); i++) {
        if (event >= ranges[i][0] && event <= ranges[i][1]) {
            return true;
        }
    }
    return false;
}

/* Skylake has four general counters with SMT on, and Ice Lake eight. */
static uint32_t intel_counters(const char *model, unsigned code)
{
    bool is_icelake = !strcmp(model, "icelake");
    uint32_t general = is_icelake ? 0xff : FIRST_FOUR;

    switch (code) {
    case 0x00c0:
        return general | FIXED(0);
    case 0x003c:
        return general | FIXED(1);
    case 0x0300:
        return FIXED(2);
    case 0x01c0:
        return is_icelake ? general | FIXED(0) : 0x2;
    default:
        return icelake_needs_first_four(code & 0xff) ? FIRST_FOUR : general;
    }
}

/* Gives the member a counter, and moves those that have one if need be. */
static bool place(const PmuGroup *group, int member, int *owners,
                  uint32_t *tried)
{
    for (unsigned i = 0; i < PMU_MAX_COUNTERS; i++) {
        if (group->counters[member] & ~*tried & (1U << i)) {
            *tried |= 1U << i;
            if (owners[i] < 0 || place(group, owners[i], owners, tried)) {
                owners[i] = member;
                return true;
            }
        }
    }
    return false;
}

static bool can_run(const PmuGroup *group)
{
    int owners[PMU_MAX_COUNTERS];

    memset(owners, -1, sizeof(owners));
    for (unsigned member = 0; member < group->size; member++) {
        if (!place(group, member, owners, &(uint32_t) { 0 })) {
            return false;
        }
    }
    return true;
}

bool pmu_group_add(PmuGroup *group, const PmuModel *model,
                   const struct perf_event_attr *attr)
{
    if (!group->size && group->runs_at_once && model->has_watchdog) {
        group->counters[group->size++] = intel_counters(model->name, 0x003c);
    }
    group->counters[group->size++] =
        model->name ? intel_counters(model->name, intel_code(attr))
                    : (1U << model->slots) - 1;
    return can_run(group);
}
