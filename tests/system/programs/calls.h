/* SPDX-License-Identifier: GPL-2.0-or-later */
/* System calls whose tracepoints stand in for cache events. */
#ifndef TESTS_CALLS_H
#define TESTS_CALLS_H

#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* tests/system/monitoring.py says which event each of them is. */
static inline void make_calls(uint64_t hundreds)
{
    static const struct {
        long number;
        unsigned times;
    } calls[] = {
        { SYS_getppid, 100 }, { SYS_getpgid, 20 }, { SYS_getsid, 10 },
        { SYS_sched_getscheduler, 4 }, { SYS_sched_get_priority_max, 1 },
    };

    while (hundreds--) {
        for (unsigned i = 0; i < sizeof(calls) / sizeof(calls[0]); i++) {
            for (unsigned n = 0; n < calls[i].times; n++) {
                syscall(calls[i].number, 0);
            }
        }
    }
}

#endif
