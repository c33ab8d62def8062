/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Preloaded into a program, prints its /proc/self/status as it exits. Memory
 * that it has freed goes back to the kernel first, and so does not count.
 */
#include <malloc.h>
#include <stdio.h>

static void __attribute__((destructor)) report(void)
{
    char line[256];
    FILE *status;

    malloc_trim(0);
    status = fopen("/proc/self/status", "r");
    if (!status) {
        return;
    }
    while (fgets(line, sizeof(line), status)) {
        fputs(line, stderr);
    }
    fclose(status);
}
