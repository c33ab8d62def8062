/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "perf.h"

#include <sys/syscall.h>
#include <unistd.h>

int vperf_perf_event_open(const struct perf_event_attr *attr, pid_t thread,
                          int cpu, int group_fd)
{
    return syscall(SYS_perf_event_open, attr, thread, cpu, group_fd,
                   PERF_FLAG_FD_CLOEXEC);
}
