/* SPDX-License-Identifier: GPL-2.0-only */
/* The driver's ways into the device. The host ignores exits from this range. */
#include <linux/linkage.h>

	.text
SYM_FUNC_START(vperf_write_notification)
SYM_INNER_LABEL(vperf_own_exits_start, SYM_L_GLOBAL)
	dmb	oshst
	strh	w1, [x0]
	ret
SYM_FUNC_END(vperf_write_notification)

/* It exits with the address of the next instruction. */
SYM_FUNC_START(vperf_hypercall)
	hvc	#0
	ret
SYM_FUNC_END(vperf_hypercall)

SYM_INNER_LABEL(vperf_own_exits_end, SYM_L_GLOBAL)
