/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * With BENCH_MARKS set, a workload prints this line at each end of its measured
 * part, and waits there for a byte of input.
 */
#ifndef BENCH_MARKS_H
#define BENCH_MARKS_H

#define MARK "mark\n"

#endif
