// SPDX-License-Identifier: GPL-2.0-only
/* The registers from which perf takes a sample's address and call chain. */
#include <linux/ptrace.h>
#include <linux/sched/task_stack.h>

#include "internal.h"

#ifdef CONFIG_X86_64
static void set_stack(struct pt_regs *regs, void *sp, void *fp)
{
	regs->sp = (unsigned long)sp;
	regs->bp = (unsigned long)fp;
}

static void set_user_mode(struct pt_regs *regs)
{
	regs->cs = __USER_CS;
}
#else
static void set_stack(struct pt_regs *regs, void *sp, void *fp)
{
	regs->sp = (unsigned long)sp;
	regs->regs[29] = (unsigned long)fp;
	regs->regs[30] = 0;
}

static void set_user_mode(struct pt_regs *regs)
{
	regs->pstate = PSR_MODE_EL0t;
}
#endif

/* Without a stack, no unwinder finds callers. */
static struct pt_regs *kernel_regs_at(unsigned long ip, struct pt_regs *regs)
{
	memset(regs, 0, sizeof(*regs));
	perf_fetch_caller_regs(regs);
	instruction_pointer_set(regs, ip);
	set_stack(regs, NULL, NULL);
	return regs;
}

struct pt_regs *vperf_batched_regs(unsigned long ip, struct pt_regs *scratch)
{
	kernel_regs_at(ip, scratch);
	if (ip < TASK_SIZE_MAX)
		set_user_mode(scratch);
	return scratch;
}

static struct pt_regs *host_regs(const struct virtio_perf_sample *sample,
				 struct pt_regs *guest, struct vperf_regs *scratch)
{
	bool in_vmm = sample->context == VIRTIO_PERF_CONTEXT_VMM;
	void (*marker)(void) = in_vmm ? virtio_perf_vmm : virtio_perf_host_kernel;
	struct pt_regs *regs = kernel_regs_at((unsigned long)marker, scratch->regs);
	unsigned long ip = le64_to_cpu(sample->ip);

	/* perf adds the user's stack by itself. */
	if (ip < TASK_SIZE_MAX)
		return regs;

	/* Make the guest's kernel the marker's caller, by frame pointer or by ORC. */
	scratch->frame[0] = guest ? frame_pointer(guest) : 0;
	scratch->frame[1] = ip;
	set_stack(regs, guest, scratch->frame);
	return regs;
}

static struct pt_regs *user_regs(unsigned long ip, struct pt_regs *scratch)
{
	struct pt_regs *regs = task_pt_regs(current);

	if (!current->mm || (current->flags & PF_KTHREAD) || !user_mode(regs))
		return NULL;
	/* A kernel address here is skid, past the end of the user's code. */
	if (!ip || ip == instruction_pointer(regs) || ip >= TASK_SIZE_MAX)
		return regs;

	*scratch = *regs;
	instruction_pointer_set(scratch, ip);
	set_stack(scratch, NULL, NULL);
	return scratch;
}

/*
 * If the interrupt had to wait, the stack is no longer the sample's: the sample
 * keeps its address and gets no callers. NULL if its task has gone.
 */
struct pt_regs *vperf_sample_regs(const struct virtio_perf_sample *sample,
				  struct pt_regs *interrupted,
				  struct vperf_regs *scratch)
{
	unsigned long ip = le64_to_cpu(sample->ip);
	bool is_user = sample->context == VIRTIO_PERF_CONTEXT_GUEST_USER ||
		       ip < TASK_SIZE_MAX;

	if (interrupted && instruction_pointer(interrupted) != ip)
		interrupted = NULL;

	if (sample->context == VIRTIO_PERF_CONTEXT_HOST_KERNEL ||
	    sample->context == VIRTIO_PERF_CONTEXT_VMM)
		return host_regs(sample, interrupted, scratch);
	if (interrupted && !!user_mode(interrupted) == is_user)
		return interrupted;
	return is_user ? user_regs(ip, scratch->regs) : kernel_regs_at(ip, scratch->regs);
}
