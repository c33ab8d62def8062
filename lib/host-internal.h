/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the host*.c files share. */
#ifndef VPERF_HOST_INTERNAL_H
#define VPERF_HOST_INTERNAL_H

#include "host.h"
#include "perf-syscall.h"

typedef struct VPerfCoreType {
    uint32_t pmu_type;
    int first_cpu;
} VPerfCoreType;

/*
 * Every type of core, also beyond VPERF_MAX_CORE_TYPES. If all cores are alike,
 * there is one, whose pmu_type is 0.
 */
GArray *vperf_core_types(void);

/* The attributes that vperf_host_open() asks the kernel for. */
bool vperf_host_attr(const VPerfHost *host, const VPerfEvent *event,
                     uint32_t pmu_type, struct perf_event_attr *attr,
                     GError **error);

/* For trying an event out on the calling thread, with the least privilege. */
bool vperf_host_trial_attr(const VPerfHost *host, VPerfEvent event,
                           unsigned part, struct perf_event_attr *attr);

bool vperf_cpu_is_online(int cpu);

/* Reads a file of procfs or sysfs that holds one number. Sets errno. */
bool vperf_read_number(const char *path, uint64_t *number);

#define VPERF_PMU_DIRECTORY "/sys/bus/event_source/devices"

bool vperf_read_pmu_number(const char *pmu, const char *file, uint64_t *number);

#endif
