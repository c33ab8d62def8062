/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What each thread of a QEMU does. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "internal.h"

/* Fields of a "stat" file, counted from 1, and the flag PF_KTHREAD. */
#define FIELD_NAME 2
#define FIELD_FLAGS 9
#define FIELD_START 22
#define FIELD_BLOCKED 32
#define FLAG_KERNEL_THREAD 0x00200000

/* How long a new thread may take to set its name and its signal mask. */
#define SETTLE_SECONDS 2

bool task_stat_read(int directory, const char *task, TaskStat *stat)
{
    g_autofree char *path = g_strconcat(task, "/stat", NULL);
    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    char text[1024] = "";
    char *name, *field;
    ssize_t size;

    if (fd < 0) {
        return false;
    }
    size = read(fd, text, sizeof(text) - 1);
    close(fd);
    name = strchr(text, '(');
    field = strrchr(text, ')');
    if (size <= 0 || !name || !field) {
        return false;
    }
    *field++ = '\0';
    g_strlcpy(stat->name, name + 1, sizeof(stat->name));

    for (int i = FIELD_NAME + 1; field; i++, field = strchr(field + 1, ' ')) {
        if (i == FIELD_FLAGS) {
            stat->kernel_thread =
                g_ascii_strtoull(field, NULL, 10) & FLAG_KERNEL_THREAD;
        } else if (i == FIELD_START) {
            stat->started_at = (double)g_ascii_strtoull(field, NULL, 10) /
                               sysconf(_SC_CLK_TCK);
        } else if (i == FIELD_BLOCKED) {
            stat->blocked_signals = g_ascii_strtoull(field, NULL, 10);
            return true;
        }
    }
    return false;
}

/* The number after a prefix, with *rest at what follows it; or -1. */
static int number_after(const char *text, const char *prefix, char **rest)
{
    size_t length = strlen(prefix);
    uint64_t number;

    if (strncmp(text, prefix, length) || !g_ascii_isdigit(text[length])) {
        return -1;
    }
    number = g_ascii_strtoull(text + length, rest, 10);
    return number <= G_MAXINT ? number : -1;
}

pid_t task_vhost_owner(const TaskStat *stat)
{
    char *rest;
    int owner = number_after(stat->name, "vhost-", &rest);

    return owner > 0 && !*rest ? owner : 0;
}

static bool blocks(const TaskStat *stat, int signal)
{
    return stat->blocked_signals & (1ULL << (signal - 1));
}

/* The vCPU that a thread runs, or -1. */
static int vcpu_index(Vm *vm, const TaskStat *stat, const char *process_name)
{
    char *rest;
    int index = number_after(stat->name, "CPU ", &rest);

    if (index >= 0 && *rest == '/') {
        vm->kvm |= g_str_equal(rest, "/KVM");
        return index;
    }
    if (g_str_equal(stat->name, "ALL CPUs/TCG")) {
        return 0;
    }
    /*
     * Without debug-threads=on, threads have no names. But QEMU starts each
     * with its signals blocked, only a KVM vCPU then lets SIGUSR1 through, and
     * the kernel lists threads in the order in which they started.
     */
    if (g_str_equal(stat->name, process_name) && blocks(stat, SIGUSR2) &&
        !blocks(stat, SIGUSR1)) {
        vm->kvm = true;
        return vm->vcpus;
    }
    return -1;
}

/* A thread that a vCPU starts inherits its name. */
static bool has_vcpu(const Vm *vm, int index)
{
    for (unsigned i = 0; i < vm->threads->len; i++) {
        if (g_array_index(vm->threads, VmThread, i).vcpu == index) {
            return true;
        }
    }
    return false;
}

static void classify(Vm *vm, VmThread *thread, const TaskStat *stat,
                     const char *process_name)
{
    int index = vcpu_index(vm, stat, process_name);

    if (index >= 0 && !has_vcpu(vm, index)) {
        thread->role = VM_ROLE_VCPU;
        thread->vcpu = index;
    } else {
        thread->role = task_vhost_owner(stat) ? VM_ROLE_VHOST : VM_ROLE_IO;
        thread->vcpu = -1;
    }
}

const VmThread *vm_find_thread(const GArray *threads, pid_t tid)
{
    for (unsigned i = 0; i < threads->len; i++) {
        if (g_array_index(threads, VmThread, i).tid == tid) {
            return &g_array_index(threads, VmThread, i);
        }
    }
    return NULL;
}

static double seconds_since_boot(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

GArray *vm_scan_threads(Vm *vm, int directory)
{
    double now = seconds_since_boot();
    int fd = openat(directory, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *tasks = fd < 0 ? NULL : fdopendir(fd);
    GArray *before = vm->threads;
    const struct dirent *entry;
    TaskStat process = {}, stat;

    vm->threads = g_array_new(false, false, sizeof(VmThread));
    vm->vcpus = 0;
    while (tasks && (entry = readdir(tasks))) {
        pid_t tid = g_ascii_strtoull(entry->d_name, NULL, 10);
        const VmThread *known = vm_find_thread(before, tid);
        VmThread thread = known ? *known : (VmThread) {
            .tid = tid, .tgid = vm->pid,
        };

        if (!tid) {
            continue;
        }
        if (!thread.has_settled) {
            if ((!*process.name && !task_stat_read(directory, ".", &process)) ||
                !task_stat_read(fd, entry->d_name, &stat)) {
                continue;
            }
            classify(vm, &thread, &stat, process.name);
            thread.has_settled = now >= stat.started_at + SETTLE_SECONDS;
        }
        vm->vcpus += thread.role == VM_ROLE_VCPU;
        g_array_append_val(vm->threads, thread);
    }
    if (tasks) {
        closedir(tasks);
    }
    return before;
}

bool vm_has_settled(const Vm *vm)
{
    for (unsigned i = 0; i < vm->threads->len; i++) {
        if (!g_array_index(vm->threads, VmThread, i).has_settled) {
            return false;
        }
    }
    return true;
}
