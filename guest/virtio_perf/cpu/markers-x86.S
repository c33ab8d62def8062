/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The markers of regs.c. Their unwind hint has ORC continue from the pt_regs
 * that the stack pointer points to.
 */
#include <linux/linkage.h>
#include <linux/objtool.h>
#include <asm/unwind_hints.h>

.macro MARKER name
SYM_CODE_START(\name)
	UNWIND_HINT_REGS
	ANNOTATE_NOENDBR
	ud2
	int3
SYM_CODE_END(\name)
.endm

	.text
	MARKER virtio_perf_host_kernel
	MARKER virtio_perf_vmm
