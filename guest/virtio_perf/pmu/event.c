// SPDX-License-Identifier: GPL-2.0-only
/* The PMUs, and what perf_event_open() may ask of them. */
#include <linux/bitfield.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/slab.h>

#include "internal.h"

/*
 * "virtio_perf" always exists. Without a native PMU, "cpu" does too and runs
 * all events, so that those of both names can share a group.
 */
static struct pmu own_pmu, cpu_pmu;
static bool has_own_pmu, has_cpu_pmu;

#ifdef CONFIG_X86
/* Programs such as rr give a whole register. The native drivers ignore these too. */
#define IGNORED_RAW_BITS \
	(ARCH_PERFMON_EVENTSEL_USR | ARCH_PERFMON_EVENTSEL_OS | ARCH_PERFMON_EVENTSEL_INT | \
	 ARCH_PERFMON_EVENTSEL_PIN_CONTROL | ARCH_PERFMON_EVENTSEL_ENABLE)
#else
#define IGNORED_RAW_BITS 0ULL
#endif

static int describe(const struct perf_event_attr *attr, struct virtio_perf_event *spec)
{
	u32 type = attr->config2 & VPERF_KIND_MASK;
	u32 flags = attr->sample_period ? VIRTIO_PERF_EVENT_SAMPLING : 0;
	u64 vcpu_event = FIELD_GET(VPERF_VCPU_EVENT_MASK, attr->config2);
	u64 config = attr->config;

	if (vcpu_event) {
		if (type || config || hweight64(vcpu_event) > 1)
			return -EINVAL;
		type = VIRTIO_PERF_TYPE_VCPU;
		config = __ffs64(vcpu_event);
	}
	/* The device's codes for these are Linux's. */
	if (attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE) {
		type = attr->type == PERF_TYPE_HARDWARE ? VIRTIO_PERF_TYPE_HARDWARE :
							  VIRTIO_PERF_TYPE_CACHE;
		config &= PERF_HW_EVENT_MASK;
	}
	if (type == VIRTIO_PERF_TYPE_HARDWARE && config >= VIRTIO_PERF_HW_COUNT)
		return -ENOENT;
	if (type == VIRTIO_PERF_TYPE_RAW)
		config &= ~IGNORED_RAW_BITS;
	if (type != VIRTIO_PERF_TYPE_VCPU) {
		flags |= attr->exclude_user ? 0 : VIRTIO_PERF_EVENT_USER;
		flags |= attr->exclude_kernel ? 0 : VIRTIO_PERF_EVENT_KERNEL;
		if (!(attr->config2 & VPERF_HYPERVISOR) && vperf_attr_can_batch(attr) &&
		    vperf_transport_has_feature(VIRTIO_PERF_F_BATCH))
			flags |= VIRTIO_PERF_EVENT_BATCH;
	} else if (attr->config2 & VPERF_HYPERVISOR) {
		return -EINVAL;
	} else if (config == VIRTIO_PERF_VCPU_EXITS &&
		   (attr->exclude_user || attr->exclude_kernel)) {
		if (!vperf_transport_has_feature(VIRTIO_PERF_F_EXIT_MODES))
			return -EOPNOTSUPP;
		flags |= attr->exclude_user ? VIRTIO_PERF_EVENT_KERNEL : VIRTIO_PERF_EVENT_USER;
	}
	spec->type = cpu_to_le32(type);
	spec->flags = cpu_to_le32(flags);
	spec->config = cpu_to_le64(config);
	return 0;
}

static int check_attr(struct perf_event *event)
{
	const struct perf_event_attr *attr = &event->attr;

	/* Ignoring any of these would count something else than was asked for. */
	if (attr->config1 ||
	    attr->config2 & ~(VPERF_KIND_MASK | VPERF_HYPERVISOR | VPERF_VCPU_EVENT_MASK))
		return -EINVAL;
	if (attr->precise_ip || has_branch_stack(event) || attr->exclude_idle ||
	    attr->exclude_host || (attr->exclude_user && attr->exclude_kernel))
		return -EOPNOTSUPP;
	/* The host's work takes the privilege of the kernel's, and shows as such. */
	if (attr->config2 & VPERF_HYPERVISOR && attr->exclude_kernel)
		return -EOPNOTSUPP;
	if (is_sampling_event(event) && !vperf_transport_can_sample())
		return -EOPNOTSUPP;
	return 0;
}

static int add_use(struct vperf_event *ve, const struct virtio_perf_event *spec)
{
	struct vperf_counter *counter = vperf_counter_get(spec);

	/* To the device an unknown code is invalid; to perf, not supported. */
	if (IS_ERR(counter))
		return PTR_ERR(counter) == -EINVAL ? -ENOENT : PTR_ERR(counter);

	ve->uses_end++->counter = counter;
	return 0;
}

static u64 slots_of(struct vperf_event *ve)
{
	u64 counters = 0;

	for_each_use(use, ve)
		counters |= use->counter->needs_slot ? use->counter->bit : 0;
	return counters;
}

static bool join_group(struct perf_event *member, struct vperf_event *ve, u64 *slots)
{
	if (member->pmu != ve->event->pmu)
		return is_software_event(member);

	*slots |= slots_of(member->pmu_private);
	ve->times_leader = false;
	return true;
}

static int check_group(struct vperf_event *ve)
{
	struct perf_event *sibling, *leader = ve->event->group_leader;
	u64 slots = slots_of(ve);

	if (leader != ve->event) {
		ve->times_leader = leader->attr.read_format & PERF_FORMAT_GROUP;
		if (!join_group(leader, ve, &slots))
			return -EINVAL;
		for_each_sibling_event(sibling, leader) {
			if (!join_group(sibling, ve, &slots))
				return -EINVAL;
		}
	}
	/* The host had a counter for it, so it has more than it last said. */
	if (slots && !READ_ONCE(vperf_offer.slots))
		vperf_pmus_update();
	ve->group_counters = slots;
	return vperf_group_fits(slots) ? 0 : -EINVAL;
}

/* A clock's rate is known, so it needs no search for a period. */
static void fix_clock_period(struct perf_event *event, const struct virtio_perf_event *spec)
{
	if (!event->attr.freq || le32_to_cpu(spec->type) != VIRTIO_PERF_TYPE_VCPU ||
	    le64_to_cpu(spec->config) != VIRTIO_PERF_VCPU_CLOCK)
		return;

	event->attr.sample_period = div64_u64(NSEC_PER_SEC, event->attr.sample_freq) ?: 1;
	event->attr.freq = 0;
	event->hw.sample_period = event->attr.sample_period;
}

static int open_uses(struct vperf_event *ve)
{
	struct perf_event *event = ve->event;
	struct virtio_perf_event spec;
	int err;

	err = check_attr(event) ?: describe(&event->attr, &spec) ?: add_use(ve, &spec);
	if (!err && event->attr.config2 & VPERF_HYPERVISOR) {
		spec.flags &= cpu_to_le32(VIRTIO_PERF_EVENT_SAMPLING);
		spec.flags |= cpu_to_le32(VIRTIO_PERF_EVENT_HOST);
		err = add_use(ve, &spec);
	}
	if (err)
		return err;

	fix_clock_period(event, &spec);
	return check_group(ve);
}

/* A fork never waits for the host, and never fails for its sake. */
static void inherit_uses(struct vperf_event *ve, struct vperf_event *parent)
{
	ve->times_leader = parent->times_leader;
	ve->group_counters = parent->group_counters;
	for_each_use(use, parent) {
		refcount_inc(&use->counter->users);
		ve->uses_end++->counter = use->counter;
	}
}

static void free_event(struct vperf_event *ve)
{
	for_each_use(use, ve)
		vperf_counter_put(use->counter);
	kfree(ve);
}

static void vperf_event_destroy(struct perf_event *event)
{
	free_event(event->pmu_private);
	if (event->attach_state & PERF_ATTACH_TASK)
		vperf_linger();
}

/*
 * Plain "perf stat" adds groups of the vendor's events, for its default metrics.
 * Up to 6.12 at least, it gives up if the leader of such a group fails with ENXIO
 * or ENOENT, and goes on after EOPNOTSUPP. Later versions go on in any case, and
 * leave exclude_guest clear; EOPNOTSUPP would make them rename the event.
 */
static int errno_for_perf(const struct perf_event *event, int err)
{
	const struct perf_event_attr *attr = &event->attr;
	bool leads_metric = event->group_leader == event && attr->type == PERF_TYPE_RAW &&
			    attr->read_format & PERF_FORMAT_GROUP && attr->exclude_guest;

	return leads_metric && (err == -ENXIO || err == -ENOENT) ? -EOPNOTSUPP : err;
}

static bool is_for(const struct pmu *pmu, u32 type)
{
	return type == pmu->type ||
	       (pmu == &cpu_pmu && (type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE));
}

static int vperf_event_init(struct perf_event *event)
{
	unsigned int uses = event->attr.config2 & VPERF_HYPERVISOR ? 2 : 1;
	struct vperf_event *ve;
	int err = 0;

	if (!is_for(event->pmu, event->attr.type))
		return -ENOENT;
	if (event->pmu == &own_pmu && has_cpu_pmu) {
		/* The core tries again with the new type. */
		event->attr.type = PERF_TYPE_RAW;
		return -ENOENT;
	}

	ve = kzalloc(struct_size(ve, uses, uses), GFP_KERNEL);
	if (!ve)
		return -ENOMEM;
	ve->event = event;
	ve->uses_end = ve->uses;
	INIT_LIST_HEAD(&ve->node);

	if (event->parent)
		inherit_uses(ve, event->parent->pmu_private);
	else
		err = open_uses(ve);
	if (err) {
		free_event(ve);
		return errno_for_perf(event, err);
	}
	event->pmu_private = ve;
	event->destroy = vperf_event_destroy;
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	return 0;
}

static const struct pmu pmu_template = {
	.module		= THIS_MODULE,
	.task_ctx_nr	= perf_hw_context,
	.capabilities	= VPERF_PMU_CAP_OWN_CONTEXT,
	.event_init	= vperf_event_init,
	.pmu_disable	= vperf_pmu_disable,
	.pmu_enable	= vperf_pmu_enable,
	.add		= vperf_add,
	.del		= vperf_del,
	.start		= vperf_start,
	.stop		= vperf_stop,
	.read		= vperf_read,
	.start_txn	= vperf_start_txn,
	.commit_txn	= vperf_commit_txn,
	.cancel_txn	= vperf_cancel_txn,
};

static bool has_native_pmu(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_CPU_CYCLES,
		.size = sizeof(attr),
		.disabled = true,
	};
	struct perf_event *event;

	event = perf_event_create_kernel_counter(&attr, -1, current, NULL, NULL);
	if (IS_ERR(event))
		return PTR_ERR(event) != -ENOENT;

	perf_event_release_kernel(event);
	return true;
}

int vperf_pmus_register(void)
{
	int err;

	if (has_own_pmu)
		return 0;

	if (!has_cpu_pmu && !has_native_pmu()) {
		cpu_pmu = pmu_template;
		cpu_pmu.attr_groups = vperf_cpu_groups;
		cpu_pmu.attr_update = vperf_assumed_events;
		err = perf_pmu_register(&cpu_pmu, "cpu", PERF_TYPE_RAW);
		if (err)
			return err;
		has_cpu_pmu = true;
		vperf_assumed_pmus_register();
	}
	own_pmu = pmu_template;
	own_pmu.attr_groups = has_cpu_pmu ? vperf_own_groups : vperf_sole_groups;
	err = perf_pmu_register(&own_pmu, KBUILD_MODNAME, -1);
	has_own_pmu = !err;
	return err;
}

void vperf_pmus_unregister(void)
{
	vperf_linger_exit();
	if (has_own_pmu)
		perf_pmu_unregister(&own_pmu);
	if (has_cpu_pmu)
		perf_pmu_unregister(&cpu_pmu);
	vperf_assumed_pmus_unregister();
}

int vperf_pmus_update(void)
{
	static DEFINE_MUTEX(update_lock);
	int err;

	mutex_lock(&update_lock);
	err = vperf_offer_update();
	if (has_own_pmu)
		vperf_sysfs_update(&own_pmu);
	if (has_cpu_pmu)
		vperf_sysfs_update(&cpu_pmu);
	mutex_unlock(&update_lock);
	return err;
}
