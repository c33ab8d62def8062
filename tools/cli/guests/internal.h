/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the files that read /proc share. */
#ifndef VPERF_CLI_VMS_INTERNAL_H
#define VPERF_CLI_VMS_INTERNAL_H

#include "guests.h"

typedef struct TaskStat {
    char name[64];
    bool kernel_thread;
    double started_at;      /* in seconds since the boot */
    uint64_t blocked_signals;
} TaskStat;

/* Reads the "stat" file of a task. Its path is relative to directory. */
bool task_stat_read(int directory, const char *task, TaskStat *stat);

/* The thread that a vhost worker of this name serves, or 0. */
pid_t task_vhost_owner(const TaskStat *stat);

/*
 * Replaces vm->threads by the threads in the process's directory, and returns
 * the old ones. Those that had settled by the last scan are not read again.
 */
GArray *vm_scan_threads(Vm *vm, int directory);

/* Whether another scan of the same threads would find the same roles. */
bool vm_has_settled(const Vm *vm);

/* Sets name and UUID from the process's arguments. */
void vm_read_identity(Vm *vm, int directory);

#endif
