// SPDX-License-Identifier: GPL-2.0-only
/* Virtio performance monitoring driver: the life of the module and its device. */
#include <linux/cpuhotplug.h>
#include <linux/module.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ring.h>
#include <linux/workqueue.h>

#include "agent/agent.h"
#include "cpu/cpu.h"
#include "pmu/pmu.h"
#include "trace/trace.h"

static struct virtio_device *bound_device;
static bool device_seen;
static int hotplug_state;	/* 0 while the device is stopped */

static void follow_host(struct work_struct *work)
{
	vperf_counters_recheck();
	vperf_sources_recheck();
	vperf_pmus_update();
}

static DECLARE_WORK(config_work, follow_host);

static void vperf_config_changed(struct virtio_device *vdev)
{
	schedule_work(&config_work);
}

static void set_link(const struct vperf_link *link)
{
	local_irq_disable();
	vperf_cpu_set_link(link);
	local_irq_enable();
}

/* A CPU without counters is no reason to keep it offline. */
static int vperf_cpu_online(unsigned int cpu)
{
	struct vperf_link link = {};
	int err = vperf_link_attach(&link);

	if (err)
		pr_warn("CPU %u cannot count: %pe\n", cpu, ERR_PTR(err));
	set_link(&link);
	return 0;
}

static int vperf_cpu_offline(unsigned int cpu)
{
	set_link(&(struct vperf_link){});
	return 0;
}

static void stop_transport(struct virtio_device *vdev)
{
	vperf_transport_stop(vdev);
	vperf_agent_stop();
	vperf_transport_free(vdev);
	cancel_work_sync(&config_work);
	vperf_sources_recheck();
	vperf_pmus_update();
}

static int vperf_start_device(struct virtio_device *vdev)
{
	int err = vperf_transport_start(vdev, vperf_eventq_interrupt, vperf_agent_interrupt);

	if (err)
		return err;

	err = vperf_pmus_update() ?:
	      cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "perf/virtio:online",
				vperf_cpu_online, vperf_cpu_offline);
	if (err < 0) {
		stop_transport(vdev);
		return err;
	}
	hotplug_state = err;
	vperf_counters_start();
	vperf_sources_recheck();

	/* Counting needs no agent, so it goes on if this fails. */
	err = vperf_agent_start(vdev);
	if (err)
		dev_warn(&vdev->dev, "no device for the agent: %pe\n", ERR_PTR(err));
	return 0;
}

static int vperf_stop_device(struct virtio_device *vdev)
{
	/* The device stays bound if it fails to resume. */
	if (!hotplug_state) {
		virtio_reset_device(vdev);
		return 0;
	}

	vperf_counters_stop();
	cpuhp_remove_state(hotplug_state);
	hotplug_state = 0;
	stop_transport(vdev);
	return 0;
}

static int vperf_validate(struct virtio_device *vdev)
{
	WRITE_ONCE(device_seen, true);
	/* An indirect table would be allocated and mapped for each request. */
	__virtio_clear_bit(vdev, VIRTIO_RING_F_INDIRECT_DESC);
	/* A cpuq is a split ring that uses the same two descriptors each time. */
	__virtio_clear_bit(vdev, VIRTIO_F_RING_PACKED);
	__virtio_clear_bit(vdev, VIRTIO_F_IN_ORDER);
	/* Every notification is wanted, so suppressing them is wasted work. */
	__virtio_clear_bit(vdev, VIRTIO_RING_F_EVENT_IDX);
	/* A notification must not depend on a ring, as an NMI can send one. */
	__virtio_clear_bit(vdev, VIRTIO_F_NOTIFICATION_DATA);
	if (!__virtio_test_bit(vdev, VIRTIO_PERF_F_CLOCK))
		__virtio_clear_bit(vdev, VIRTIO_PERF_F_TRACE);
	return virtio_has_feature(vdev, VIRTIO_F_VERSION_1) ? 0 : -ENODEV;
}

static int vperf_probe(struct virtio_device *vdev)
{
	int err;

	if (cmpxchg(&bound_device, NULL, vdev))
		return dev_err_probe(&vdev->dev, -EBUSY, "only one device can be used\n");

	err = vperf_start_device(vdev);
	if (!err) {
		err = vperf_pmus_register();
		if (err)
			vperf_stop_device(vdev);
	}
	if (err) {
		WRITE_ONCE(bound_device, NULL);
		return err;
	}
	dev_info(&vdev->dev, "%u hardware counters\n", vperf_offer.slots);
	return 0;
}

static void vperf_remove(struct virtio_device *vdev)
{
	vperf_stop_device(vdev);
	WRITE_ONCE(bound_device, NULL);
}

static const struct virtio_device_id id_table[] = {
	{ VIRTIO_ID_PERF, VIRTIO_DEV_ANY_ID },
	{}
};
MODULE_DEVICE_TABLE(virtio, id_table);

static const unsigned int features[] = {
	VIRTIO_PERF_F_BATCH,
	VIRTIO_PERF_F_AGENT,
	VIRTIO_PERF_F_TRACE,
	VIRTIO_PERF_F_CLOCK,
	VIRTIO_PERF_F_PROFILE,
	VIRTIO_PERF_F_FIT,
	VIRTIO_PERF_F_EXIT_MODES,
#ifdef CONFIG_X86_64
	VIRTIO_PERF_F_NMI,
#endif
};

static struct virtio_driver vperf_driver = {
	.driver.name		= KBUILD_MODNAME,
	.driver.owner		= THIS_MODULE,
	.id_table		= id_table,
	.feature_table		= features,
	.feature_table_size	= ARRAY_SIZE(features),
	.validate		= vperf_validate,
	.probe			= vperf_probe,
	.remove			= vperf_remove,
	.config_changed		= vperf_config_changed,
#ifdef CONFIG_PM_SLEEP
	.freeze			= vperf_stop_device,
	.restore		= vperf_start_device,
#endif
};

static int __init vperf_init(void)
{
	int err = vperf_sources_init() ?: vperf_cpus_init();

	if (err)
		goto exit_sources;

	err = register_virtio_driver(&vperf_driver);
	if (err)
		goto exit_cpus;

	if (!READ_ONCE(device_seen))
		pr_notice("no device yet: ask the host's operator for a virtio-perf device\n");
	return 0;

exit_cpus:
	vperf_cpus_exit();
exit_sources:
	/* The trace events exist before this function runs. */
	vperf_sources_exit();
	return err;
}
module_init(vperf_init);

static void __exit vperf_exit(void)
{
	unregister_virtio_driver(&vperf_driver);
	vperf_pmus_unregister();
	vperf_cpus_exit();
	vperf_sources_exit();
}
module_exit(vperf_exit);

MODULE_DESCRIPTION("Virtio performance monitoring driver");
MODULE_LICENSE("GPL");
