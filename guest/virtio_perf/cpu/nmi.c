// SPDX-License-Identifier: GPL-2.0-only
/* Samples of code that has interrupts off, which x86 can announce by NMI. */
#include <asm/nmi.h>

#include "internal.h"

static int handle_nmi(unsigned int type, struct pt_regs *regs)
{
	struct vperf_cpu *cpu = this_cpu_ptr(&vperf_cpus);
	const struct virtio_perf_page *page = READ_ONCE(cpu->link.page);
	struct virtio_perf_sample sample;
	unsigned int id;
	u32 sent;

	if (!page)
		return NMI_DONE;
	sent = le32_to_cpu(READ_ONCE(page->nmi_count));
	if (sent == cpu->nmi_count)
		return NMI_DONE;
	/* The CPU holds one more NMI at most; others have merged with these. */
	cpu->nmi_count = sent - (sent - cpu->nmi_count > 1);

	/* Otherwise the eventq's copy is taken, as a late sample. */
	sample = page->nmi_sample;
	id = le16_to_cpu(sample.counter);
	if (id < VIRTIO_PERF_MAX_COUNTERS && !(cpu->quiet & BIT_ULL(id)) &&
	    !READ_ONCE(cpu->busy) && vperf_begin_sampling(cpu)) {
		vperf_sample_events(cpu, &(struct vperf_overflow){ &sample, regs });
		vperf_end_sampling(cpu);
	}
	return NMI_HANDLED;
}

int vperf_nmi_register(void)
{
	return register_nmi_handler(NMI_LOCAL, handle_nmi, 0, KBUILD_MODNAME);
}

void vperf_nmi_unregister(void)
{
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}
