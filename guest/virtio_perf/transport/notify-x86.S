/* SPDX-License-Identifier: GPL-2.0-only */
/* The driver's way into the device. The host ignores exits from this range. */
#include <linux/linkage.h>
#include <linux/objtool.h>

	.text
SYM_FUNC_START(vperf_write_notification)
SYM_INNER_LABEL(vperf_own_exits_start, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	movw	%si, (%rdi)
SYM_INNER_LABEL(vperf_own_exits_end, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	RET
SYM_FUNC_END(vperf_write_notification)
