/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which groups of events the double's PMU can run. */
#ifndef TESTS_HOST_PMU_GROUPS_H
#define TESTS_HOST_PMU_GROUPS_H

#include <linux/perf_event.h>
#include <stdint.h>

#define PMU_MAX_COUNTERS 32

typedef struct PmuModel {
    const char *name;   /* NULL for a PMU whose counters are all alike */
    unsigned slots;     /* of such a PMU */
    bool has_watchdog;
} PmuModel;

typedef struct PmuGroup {
    bool runs_at_once;
    unsigned size;
    /* For each member, a bitmap of the counters that it may use. */
    uint32_t counters[PMU_MAX_COUNTERS];
} PmuGroup;

/* False if the group could then not run. */
bool pmu_group_add(PmuGroup *group, const PmuModel *model,
                   const struct perf_event_attr *attr);

#endif
