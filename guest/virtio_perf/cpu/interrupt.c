// SPDX-License-Identifier: GPL-2.0-only
/* The ways into a CPU's events other than perf's: interrupts, NMIs and hooks. */
#include <asm/irq_regs.h>

#include "internal.h"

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
		vperf_note_dropped_samples();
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
