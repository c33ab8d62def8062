/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An LD_PRELOAD double for a host's PMU. It sits in front of libc's
 * syscall(SYS_perf_event_open), and changes nothing unless told to:
 *
 * HOST_PMU_LOG=FILE
 *     Appends a line of NAME=VALUE words for each call: the attr as the caller
 *     gave it, and errno, which is 0 on success. The call then waits while
 *     another process has FILE locked with flock().
 * HOST_PMU_MEDIATED=1
 *     Hardware events that count the guest fail with EBUSY, as they do while a
 *     VM with a mediated PMU runs. A larger number is the errno to use instead.
 * HOST_PMU_REFUSE=TYPE:CONFIG[:ERRNO],...
 *     These events fail, with ENOENT by default. The numbers are those of
 *     perf_event_attr, without a core type: "0:1" is instructions.
 * HOST_PMU_SLOTS=N
 *     Every hardware, cache and raw event opens, and a group holds N of them.
 *     Each counts its thread's nanoseconds, so no real PMU is needed.
 * HOST_PMU_MODEL=skylake|icelake
 *     The same, but a group holds what Linux would let it on that CPU.
 * HOST_PMU_WATCHDOG=1
 *     With a model, a group that opens enabled must leave room for cycles.
 * HOST_PMU_STAND_IN=TYPE:CONFIG:TYPE:CONFIG,...
 *     The first event of each pair opens as the second, such as a tracepoint
 *     that a test can fire a known number of times.
 * HOST_PMU_CORE_TYPES=2|3
 *     Sysfs shows the PMUs in core-types/2 or core-types/3, and each counts on
 *     one CPU only: type 1000 on CPU 0, type 1001 on CPU 1, and so on. As on a
 *     real hybrid CPU, an event that names no type gets the first, and one for
 *     another type's CPU or an offline one fails with ENOENT.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host-pmu-groups.h"

#define SYSFS_PMUS "/sys/bus/event_source/devices"
#define FIRST_CORE_TYPE 1000
#define MAX_LEADERS 1024

/* libc's own function of that name. */
#define REAL(name) ({                                                   \
    static __typeof__(name) *real;                                      \
    real = real ?: dlsym(RTLD_NEXT, #name);                             \
})

typedef struct Call {
    struct perf_event_attr attr;
    pid_t pid;
    int cpu;
    int group;
    unsigned long flags;
} Call;

static int log_fd = -1;
static int mediated;
static const char *refusals;
static const char *stand_ins;
static PmuModel model;
static unsigned core_types;
static char *core_types_directory;

/* By the leader's descriptor. */
static PmuGroup groups[MAX_LEADERS];

static unsigned number_setting(const char *name)
{
    return strtoul(getenv(name) ?: "0", NULL, 0);
}

/* Early, since the broker and QEMU later lock themselves in. */
static void __attribute__((constructor)) read_settings(void)
{
    const char *log = getenv("HOST_PMU_LOG");
    Dl_info self;

    mediated = number_setting("HOST_PMU_MEDIATED");
    refusals = getenv("HOST_PMU_REFUSE");
    stand_ins = getenv("HOST_PMU_STAND_IN");
    model = (PmuModel) {
        .name = getenv("HOST_PMU_MODEL"),
        .slots = number_setting("HOST_PMU_SLOTS"),
        .has_watchdog = number_setting("HOST_PMU_WATCHDOG"),
    };
    core_types = number_setting("HOST_PMU_CORE_TYPES");
    if (log) {
        log_fd = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
        if (log_fd < 0) {
            perror(log);
            abort();
        }
    }
    if (core_types &&
        (!dladdr(&model, &self) ||
         asprintf(&core_types_directory, "%s/core-types/%u",
                  dirname(strdup(self.dli_fname)), core_types) < 0)) {
        abort();
    }
}

static bool is_generic(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

static bool is_hardware(const struct perf_event_attr *attr)
{
    return is_generic(attr) || attr->type == PERF_TYPE_RAW ||
           attr->type >= PERF_TYPE_MAX;
}

/* Turns an event of a core type into a plain one on that type's CPU. */
static bool bind_to_core_type(Call *call)
{
    struct perf_event_attr *attr = &call->attr;
    unsigned type = 0;

    if (is_generic(attr)) {
        type = attr->config >> PERF_PMU_TYPE_SHIFT;
        attr->config &= PERF_HW_EVENT_MASK;
    } else if (attr->type != PERF_TYPE_RAW) {
        type = attr->type;
        attr->type = PERF_TYPE_RAW;
    }
    type = type ? type - FIRST_CORE_TYPE : 0;
    if (type >= core_types || (call->cpu >= 0 && call->cpu != type)) {
        return false;
    }
    call->cpu = type;
    return true;
}

/* What follows TYPE:CONFIG in the rule for this event; NULL if it has none. */
static const char *find_rule(const char *rule,
                             const struct perf_event_attr *attr)
{
    for (; rule && *rule; rule = strchr(rule, ',')) {
        int type, length;
        long long config;

        rule += *rule == ',';
        if (sscanf(rule, "%i:%lli%n", &type, &config, &length) == 2 &&
            type == attr->type && config == attr->config) {
            return rule + length;
        }
    }
    return NULL;
}

static int chosen_errno(const struct perf_event_attr *attr)
{
    const char *rule = find_rule(refusals, attr);
    int error;

    return !rule ? 0 : sscanf(rule, ":%i", &error) == 1 ? error : ENOENT;
}

static bool use_stand_in(struct perf_event_attr *attr)
{
    const char *rule = find_rule(stand_ins, attr);

    return rule && sscanf(rule, ":%u:%llu", &attr->type, &attr->config) == 2;
}

static PmuGroup *group_of(int leader)
{
    if (leader >= MAX_LEADERS) {
        abort();
    }
    return &groups[leader];
}

/* The probe of whether the PMU keeps a guest's events from the host's work. */
static bool can_never_count(const Call *call)
{
    return call->attr.exclude_host && !call->pid;
}

/* Returns a descriptor, or minus an errno. */
static int open_event(Call call)
{
    bool hardware = is_hardware(&call.attr);
    bool is_modelled = model.name || model.slots;
    PmuGroup group = { .runs_at_once = !call.attr.disabled };
    int error, fd;

    if (hardware && core_types_directory && !bind_to_core_type(&call)) {
        return -ENOENT;
    }
    error = chosen_errno(&call.attr);
    if (error) {
        return -error;
    }
    if (hardware && mediated && !call.attr.exclude_guest) {
        return mediated == 1 ? -EBUSY : -mediated;
    }
    if (is_modelled && call.group >= 0) {
        group = *group_of(call.group);
    }
    if (hardware && !use_stand_in(&call.attr) && is_modelled) {
        if (!pmu_group_add(&group, &model, &call.attr)) {
            return -EINVAL;
        }
        call.attr.type = PERF_TYPE_SOFTWARE;
        call.attr.config = can_never_count(&call) ? PERF_COUNT_SW_DUMMY
                                                  : PERF_COUNT_SW_TASK_CLOCK;
    }

    fd = REAL(syscall)(SYS_perf_event_open, &call.attr, call.pid, call.cpu,
                       call.group, call.flags);
    if (fd < 0) {
        return -errno;
    }
    if (is_modelled) {
        *group_of(call.group < 0 ? fd : call.group) = group;
    }
    return fd;
}

static void log_call(const Call *call, int error)
{
    const struct perf_event_attr *attr = &call->attr;
    char line[512];
    int length;

    /* One write, so that the lines of several processes stay whole. */
    length = snprintf(line, sizeof(line),
                      "type=%u config=0x%llx config1=0x%llx config2=0x%llx "
                      "sample_period=%llu sample_type=0x%llx pinned=%d "
                      "inherit=%d precise_ip=%d exclude_user=%d "
                      "exclude_kernel=%d exclude_hv=%d exclude_host=%d "
                      "exclude_guest=%d pid=%d cpu=%d group=%d errno=%d\n",
                      attr->type, attr->config, attr->config1, attr->config2,
                      attr->sample_period, attr->sample_type, attr->pinned,
                      attr->inherit, attr->precise_ip, attr->exclude_user,
                      attr->exclude_kernel, attr->exclude_hv,
                      attr->exclude_host, attr->exclude_guest,
                      call->pid, call->cpu, call->group, error);
    if (write(log_fd, line, length) != length) {
        abort();
    }
    TEMP_FAILURE_RETRY(flock(log_fd, LOCK_SH));
    flock(log_fd, LOCK_UN);
}

static int perf_event_open(const Call *call)
{
    int result = open_event(*call);

    if (log_fd >= 0) {
        log_call(call, result < 0 ? -result : 0);
    }
    if (result < 0) {
        errno = -result;
        return -1;
    }
    return result;
}

long syscall(long number, ...)
{
    long args[6];
    va_list list;

    va_start(list, number);
    for (unsigned i = 0; i < 6; i++) {
        args[i] = va_arg(list, long);
    }
    va_end(list);

    if (number == SYS_perf_event_open) {
        return perf_event_open(&(Call) {
            *(struct perf_event_attr *)args[0],
            args[1], args[2], args[3], args[4]
        });
    }
    return REAL(syscall)(number, args[0], args[1], args[2], args[3], args[4],
                         args[5]);
}

/* Sysfs, by the calls that lib/ makes to list a directory and read a file */

static const char *redirect(const char *path, char buffer[PATH_MAX])
{
    if (!core_types_directory ||
        strncmp(path, SYSFS_PMUS, strlen(SYSFS_PMUS))) {
        return path;
    }
    snprintf(buffer, PATH_MAX, "%s%s", core_types_directory,
             path + strlen(SYSFS_PMUS));
    return buffer;
}

DIR *opendir(const char *path)
{
    char buffer[PATH_MAX];

    return REAL(opendir)(redirect(path, buffer));
}

int open64(const char *path, int flags, ...)
{
    char buffer[PATH_MAX];
    va_list list;
    mode_t mode;

    va_start(list, flags);
    mode = va_arg(list, mode_t);
    va_end(list);
    return REAL(open64)(redirect(path, buffer), flags, mode);
}
