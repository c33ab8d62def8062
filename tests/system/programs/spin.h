/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef TESTS_SPIN_H
#define TESTS_SPIN_H

#include <stdint.h>

/* Executes @instructions, rounded down to even, whatever the compiler. */
static inline __attribute__((always_inline)) void spin(uint64_t instructions)
{
    uint64_t turns = instructions / 2;

    if (!turns) {
        return;
    }
#if defined(__aarch64__)
    asm volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
#else
    asm volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#endif
}

#endif
