// SPDX-License-Identifier: GPL-2.0-only
/*
 * What stock perf takes for granted in sysfs.
 *
 * Plain "perf stat" adds default metrics for the CPU's model. If they name
 * something that sysfs lacks, perf drops its other events or does not start. So
 * those names exist here, and their events fail to open as any unsupported one.
 */
#include <linux/device.h>
#include <linux/module.h>

#include "internal.h"

#ifdef CONFIG_X86

static int refuse_event(struct perf_event *event)
{
	return -ENOENT;
}

/* An event of "cpu". For a core type's PMU it is a term, which stays out of "perf list". */
static ssize_t topdown_show(struct device *dev, struct device_attribute *attr, char *page)
{
	const struct pmu *pmu = dev_get_drvdata(dev);

	if (pmu->event_init == refuse_event)
		return sysfs_emit(page, "config1:0\n");
	return sysfs_emit(page, "kind=%d,event=0xff\n", VIRTIO_PERF_TYPE_HARDWARE);
}

#define TOPDOWN_ATTR(suffix) \
	(&((struct device_attribute){ \
		.attr = { .name = "topdown-" suffix, .mode = 0444 }, \
		.show = topdown_show, \
	}).attr)

/* Intel's metrics use these from Ice Lake on. */
static struct attribute *topdown_attrs[] = {
	TOPDOWN_ATTR("bad-spec"),
	TOPDOWN_ATTR("be-bound"),
	TOPDOWN_ATTR("br-mispredict"),
	TOPDOWN_ATTR("fe-bound"),
	TOPDOWN_ATTR("fetch-lat"),
	TOPDOWN_ATTR("heavy-ops"),
	TOPDOWN_ATTR("mem-bound"),
	TOPDOWN_ATTR("retiring"),
	NULL
};

static const struct attribute_group topdown_group = {
	.name = "events",
	.attrs = topdown_attrs,
};

/* For attr_update, by which they join the other events of "cpu". */
const struct attribute_group *vperf_assumed_events[] = { &topdown_group, NULL };

/*
 * The metrics of Intel's hybrid CPUs name the PMUs "cpu_core" and "cpu_atom".
 * perf takes a numbered PMU with a "cpumask" for the one without the number, and
 * other programs do not, so they are not misled into seeing two core types.
 */
static const char *const core_type_names[] = { "cpu_core_0", "cpu_atom_0" };
static struct pmu core_type_pmus[ARRAY_SIZE(core_type_names)];
static unsigned int core_types;

static const struct attribute_group term_group = {
	.name = "format",
	.attrs = topdown_attrs,
};

static ssize_t cpumask_show(struct device *dev, struct device_attribute *attr, char *page)
{
	return sysfs_emit(page, "0\n");
}
static DEVICE_ATTR_RO(cpumask);

static struct attribute *cpumask_attrs[] = { &dev_attr_cpumask.attr, NULL };

static const struct attribute_group cpumask_group = {
	.attrs = cpumask_attrs,
};

static const struct attribute_group *core_type_groups[] = {
	&vperf_format_group, &cpumask_group, NULL
};

static const struct attribute_group *core_type_terms[] = { &term_group, NULL };

/* The device's own PMUs work without these, so a failure is no reason to stop. */
void vperf_assumed_pmus_register(void)
{
	for (; core_types < ARRAY_SIZE(core_type_pmus); core_types++) {
		core_type_pmus[core_types] = (struct pmu) {
			.module = THIS_MODULE,
			.task_ctx_nr = perf_invalid_context,
			.event_init = refuse_event,
			.attr_groups = core_type_groups,
			.attr_update = core_type_terms,
		};
		if (perf_pmu_register(&core_type_pmus[core_types], core_type_names[core_types], -1))
			return;
	}
}

void vperf_assumed_pmus_unregister(void)
{
	while (core_types)
		perf_pmu_unregister(&core_type_pmus[--core_types]);
}

#else

const struct attribute_group *vperf_assumed_events[] = { NULL };

void vperf_assumed_pmus_register(void)
{
}

void vperf_assumed_pmus_unregister(void)
{
}

#endif
