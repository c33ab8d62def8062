/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The host's CPUs, and the types of core that they are. */
#include <errno.h>
#include <unistd.h>

#include "host.h"

static int compare_types(const void *a, const void *b)
{
    const VPerfCoreType *first = a, *second = b;

    return (int)first->pmu_type - (int)second->pmu_type;
}

/* A PMU with a "cpus" file serves one core type. */
GArray *vperf_core_types(void)
{
    g_autoptr(GDir) directory = g_dir_open(VPERF_PMU_DIRECTORY, 0, NULL);
    GArray *types = g_array_new(false, true, sizeof(VPerfCoreType));
    const char *name;

    while (directory && (name = g_dir_read_name(directory))) {
        uint64_t lowest_cpu, number;

        if (vperf_read_pmu_number(name, "cpus", &lowest_cpu) &&
            vperf_read_pmu_number(name, "type", &number)) {
            VPerfCoreType type = { number, lowest_cpu };

            g_array_append_val(types, type);
        }
    }
    if (types->len < 2) {
        g_array_set_size(types, 0);
        g_array_set_size(types, 1);
    }
    g_array_sort(types, compare_types);
    return types;
}

/* A hybrid CPU's PMUs say ENOENT for an offline CPU, so ask a software one. */
bool vperf_cpu_is_online(int cpu)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
    };

    return vperf_can_open(&attr, -1, cpu) || errno != ENODEV;
}
