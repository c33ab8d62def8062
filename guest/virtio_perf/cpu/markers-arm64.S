/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The markers of regs.c. perf takes a module to start with its .text, but here
 * the PLT comes first, so perf looks each address up that much too late. A
 * marker longer than the PLT keeps its name all the same.
 */
#include <linux/linkage.h>
#include <linux/sizes.h>

.macro MARKER name
SYM_CODE_START(\name)
	.skip SZ_4K
SYM_CODE_END(\name)
.endm

	.text
	MARKER virtio_perf_host_kernel
	MARKER virtio_perf_vmm
