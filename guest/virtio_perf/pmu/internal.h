/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef VPERF_PMU_INTERNAL_H
#define VPERF_PMU_INTERNAL_H

#include "../cpu/cpu.h"
#include "pmu.h"

/* attr.config2, in both PMUs */
#define VPERF_KIND_MASK		GENMASK_ULL(1, 0)
#define VPERF_HYPERVISOR	BIT_ULL(2)
/* One bit for each vCPU event, in place of a kind and a config. */
#define VPERF_VCPU_EVENT_MASK	GENMASK_ULL(8 + VIRTIO_PERF_VCPU_COUNT - 1, 8)

/* counter.c; these may sleep. */
struct vperf_counter *vperf_counter_get(const struct virtio_perf_event *spec);
void vperf_counter_put(struct vperf_counter *counter);

/* linger.c; these may sleep. */
void vperf_linger(void);
void vperf_linger_exit(void);

/* sysfs.c */
extern const struct attribute_group vperf_format_group;
extern const struct attribute_group *vperf_cpu_groups[];
extern const struct attribute_group *vperf_own_groups[];
extern const struct attribute_group *vperf_sole_groups[];
void vperf_sysfs_update(struct pmu *pmu);

/* assumed.c; the functions may sleep. */
extern const struct attribute_group *vperf_assumed_events[];
void vperf_assumed_pmus_register(void);
void vperf_assumed_pmus_unregister(void);

#endif
