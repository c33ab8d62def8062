// SPDX-License-Identifier: GPL-2.0-only
/* What the PMUs show under /sys/bus/event_source/devices. */
#include <linux/device.h>

#include "../trace/trace.h"
#include "internal.h"

PMU_FORMAT_ATTR(kind, "config2:0-1");
PMU_FORMAT_ATTR(hypervisor, "config2:2");

/*
 * Each vCPU event is also a format term, at bit 8 plus its number on the wire.
 *
 * If two PMUs listed an event, perf would open it in both. So only one lists the
 * vCPU events: "cpu" if that is ours. A term works in a PMU that does not list
 * the event, which keeps "virtio_perf/vcpu_clock/" valid in either case.
 */
PMU_FORMAT_ATTR(vcpu_clock, "config2:8");
PMU_FORMAT_ATTR(vcpu_switches, "config2:9");
PMU_FORMAT_ATTR(vcpu_migrations, "config2:10");
PMU_FORMAT_ATTR(vcpu_faults, "config2:11");
PMU_FORMAT_ATTR(vm_exits, "config2:12");

/* The fields of a raw event, as the native drivers name them. */
#ifdef CONFIG_X86
PMU_FORMAT_ATTR(event, "config:0-7,32-35");
PMU_FORMAT_ATTR(umask, "config:8-15");
PMU_FORMAT_ATTR(edge, "config:18");
PMU_FORMAT_ATTR(inv, "config:23");
PMU_FORMAT_ATTR(cmask, "config:24-31");
#else
PMU_FORMAT_ATTR(event, "config:0-15");
#endif

static struct attribute *format_attrs[] = {
	&format_attr_kind.attr,
	&format_attr_hypervisor.attr,
	&format_attr_vcpu_clock.attr,
	&format_attr_vcpu_switches.attr,
	&format_attr_vcpu_migrations.attr,
	&format_attr_vcpu_faults.attr,
	&format_attr_vm_exits.attr,
	&format_attr_event.attr,
#ifdef CONFIG_X86
	&format_attr_umask.attr,
	&format_attr_edge.attr,
	&format_attr_inv.attr,
	&format_attr_cmask.attr,
#endif
	NULL
};

const struct attribute_group vperf_format_group = {
	.name = "format",
	.attrs = format_attrs,
};

#define EVENT_ID(type, config)	((type) << 8 | (config))
#define EVENT_TYPE(id)		((id) >> 8)
#define EVENT_CONFIG(id)	((id) & 0xff)

static u64 event_id(struct attribute *attr)
{
	return container_of(attr, struct perf_pmu_events_attr, attr.attr)->id;
}

static ssize_t event_string_show(struct device *dev, struct device_attribute *attr, char *page)
{
	u64 id = event_id(&attr->attr);

	return sysfs_emit(page, "kind=%llu,event=%llu\n", EVENT_TYPE(id), EVENT_CONFIG(id));
}

#define EVENT(name, type, config) \
	PMU_EVENT_ATTR_ID(name, event_string_show, EVENT_ID(VIRTIO_PERF_TYPE_##type, config))

/* The first two have other names in "cpu". */
#define OWN_EVENTS 2

static struct attribute *event_attrs[] = {
	EVENT(vcpu_cycles, HARDWARE, VIRTIO_PERF_HW_CYCLES),
	EVENT(vcpu_instructions, HARDWARE, VIRTIO_PERF_HW_INSTRUCTIONS),
	EVENT(vcpu_clock, VCPU, VIRTIO_PERF_VCPU_CLOCK),
	EVENT(vcpu_switches, VCPU, VIRTIO_PERF_VCPU_SWITCHES),
	EVENT(vcpu_migrations, VCPU, VIRTIO_PERF_VCPU_MIGRATIONS),
	EVENT(vcpu_faults, VCPU, VIRTIO_PERF_VCPU_FAULTS),
	EVENT(vm_exits, VCPU, VIRTIO_PERF_VCPU_EXITS),
	NULL
};

static umode_t event_is_visible(struct kobject *kobj, struct attribute *attr, int index)
{
	u64 id = event_id(attr);
	u64 offered = EVENT_TYPE(id) == VIRTIO_PERF_TYPE_VCPU ?
		      vperf_offer.vcpu_events : vperf_offer.hardware_events;

	return offered & BIT_ULL(EVENT_CONFIG(id)) ? attr->mode : 0;
}

static umode_t own_event_is_visible(struct kobject *kobj, struct attribute *attr, int index)
{
	return index < OWN_EVENTS ? event_is_visible(kobj, attr, index) : 0;
}

static const struct attribute_group own_events_group = {
	.name = "events",
	.attrs = event_attrs,
	.is_visible = own_event_is_visible,
};

static const struct attribute_group all_events_group = {
	.name = "events",
	.attrs = event_attrs,
	.is_visible = event_is_visible,
};

static const struct attribute_group cpu_events_group = {
	.name = "events",
	.attrs = event_attrs + OWN_EVENTS,
	.is_visible = event_is_visible,
};

static ssize_t slots_show(struct device *dev, struct device_attribute *attr, char *page)
{
	return sysfs_emit(page, "%u\n", READ_ONCE(vperf_offer.slots));
}
static DEVICE_ATTR_RO(slots);

static ssize_t host_model_show(struct device *dev, struct device_attribute *attr, char *page)
{
	return sysfs_emit(page, "%s\n", vperf_offer.model);
}
static DEVICE_ATTR_RO(host_model);

static ssize_t native_pmu_requested_show(struct device *dev, struct device_attribute *attr,
					 char *page)
{
	return sysfs_emit(page, "%d\n", vperf_offer.native_pmu_is_requested);
}
static DEVICE_ATTR_RO(native_pmu_requested);

static ssize_t last_refusal_show(struct device *dev, struct device_attribute *attr, char *page)
{
	return vperf_show_last_refusal(page);
}
static DEVICE_ATTR_RO(last_refusal);

static ssize_t throttled_requests_show(struct device *dev, struct device_attribute *attr,
				       char *page)
{
	return sysfs_emit(page, "%u\n", vperf_transport_throttled_requests());
}
static DEVICE_ATTR_RO(throttled_requests);

static ssize_t throttled_samples_show(struct device *dev, struct device_attribute *attr,
				      char *page)
{
	unsigned long total = 0;
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		total += READ_ONCE(per_cpu(vperf_cpus, cpu).throttled_samples);
	return sysfs_emit(page, "%lu\n", total);
}
static DEVICE_ATTR_RO(throttled_samples);

static ssize_t lost_host_events_show(struct device *dev, struct device_attribute *attr,
				     char *page)
{
	return sysfs_emit(page, "%llu\n", vperf_sources_lost());
}
static DEVICE_ATTR_ADMIN_RO(lost_host_events);

static struct attribute *status_attrs[] = {
	&dev_attr_slots.attr,
	&dev_attr_host_model.attr,
	&dev_attr_native_pmu_requested.attr,
	&dev_attr_last_refusal.attr,
	&dev_attr_throttled_requests.attr,
	&dev_attr_throttled_samples.attr,
	&dev_attr_lost_host_events.attr,
	NULL
};

static const struct attribute_group status_group = {
	.attrs = status_attrs,
};

#ifdef CONFIG_ARM64
/*
 * The metrics of Neoverse and Ampere cores divide by this. A host that does not
 * know it lacks their events too, so then it only has to be above 0.
 */
static ssize_t width_show(struct device *dev, struct device_attribute *attr, char *page)
{
	return sysfs_emit(page, "0x%08x\n", vperf_offer.pipeline_width ?: 1);
}

static struct device_attribute width_attr = __ATTR(slots, 0444, width_show, NULL);

static struct attribute *caps_attrs[] = { &width_attr.attr, NULL };

static const struct attribute_group caps_group = {
	.name = "caps",
	.attrs = caps_attrs,
};
#endif

const struct attribute_group *vperf_cpu_groups[] = {
	&cpu_events_group,
	&vperf_format_group,
#ifdef CONFIG_ARM64
	&caps_group,
#endif
	NULL
};

const struct attribute_group *vperf_own_groups[] = {
	&own_events_group, &vperf_format_group, &status_group, NULL
};

/* For "virtio_perf" beside a native "cpu". */
const struct attribute_group *vperf_sole_groups[] = {
	&all_events_group, &vperf_format_group, &status_group, NULL
};

/* Lists the events of the present offer. */
void vperf_sysfs_update(struct pmu *pmu)
{
	if (pmu->dev && sysfs_update_group(&pmu->dev->kobj, pmu->attr_groups[0]))
		pr_warn("cannot update the events of \"%s\" in sysfs\n", pmu->name);
}
