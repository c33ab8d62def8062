// SPDX-License-Identifier: GPL-2.0-only
/* The ways into a CPU's events other than perf's: interrupts, NMIs and hooks. */
#include <linux/ratelimit.h>
#include <asm/irq_regs.h>

#include "internal.h"

static noinline void note_throttling(void)
{
	static DEFINE_RATELIMIT_STATE(limit, 60 * HZ, 1);

	ratelimit_set_flags(&limit, RATELIMIT_MSG_ON_RELEASE);
	if (__ratelimit(&limit))
		pr_notice("over limit: the host drops samples beyond its samples-per-vcpu-second\n");
}

void vperf_eventq_interrupt(struct virtqueue *vq)
{
	unsigned long flags, throttled;
	struct vperf_cpu *cpu;

	/* With "threadirqs" this is a thread, and every sample is a late one. */
	local_irq_save(flags);
	cpu = this_cpu_ptr(&vperf_cpus);
	throttled = cpu->throttled_samples;
	if (vq == cpu->link.eventq) {
		vperf_take_samples(cpu, in_hardirq() ? get_irq_regs() : NULL);
		if (cpu->alarms_due || cpu->starting)
			vperf_cpu_commit(cpu);
	}
	throttled = cpu->throttled_samples - throttled;
	local_irq_restore(flags);

	if (unlikely(throttled))
		note_throttling();
}

int vperf_cpus_init(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		INIT_LIST_HEAD(&per_cpu(vperf_cpus, cpu).added);
		INIT_LIST_HEAD(&per_cpu(vperf_cpus, cpu).unsettled);
	}
	vperf_batch_init();
	return vperf_nmi_register();
}

void vperf_cpus_exit(void)
{
	vperf_batch_exit();
	vperf_nmi_unregister();
}
