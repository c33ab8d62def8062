/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef TESTS_SPIN_H
#define TESTS_SPIN_H

#include <stdint.h>

#if defined(__aarch64__)
/* The emulated host counts a NOP, but spends no time on it. */
#define SPIN_TURN "1: .rept 48; nop; .endr; subs %0, %0, 1; b.ne 1b"
#define SPIN_TURN_LENGTH 50
#else
#define SPIN_TURN "1: dec %0; jnz 1b"
#define SPIN_TURN_LENGTH 2
#endif

/* Executes @instructions, in whole turns, whatever the compiler. */
static inline __attribute__((always_inline)) void spin(uint64_t instructions)
{
    uint64_t turns = instructions / SPIN_TURN_LENGTH;

    if (turns) {
        asm volatile(SPIN_TURN : "+r"(turns) : : "cc");
    }
}

#endif
