/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <cap-ng.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "host/host.h"
#include "sandbox.h"

/* Above this, Debian's kernels let only CAP_SYS_ADMIN open perf events. */
#define UPSTREAM_MAX_PARANOIA 2

static bool needs_sys_admin(void)
{
    uint64_t level;

    return !vperf_read_number("/proc/sys/kernel/perf_event_paranoid", &level) ||
           (int64_t)level > UPSTREAM_MAX_PARANOIA;
}

static bool drop_capabilities(void)
{
    bool sys_admin = needs_sys_admin();

    if (capng_get_caps_process()) {
        return false;
    }
    /* The library skips numbers that the kernel does not know. */
    for (unsigned capability = 0; capability < 64; capability++) {
        if (capability != CAP_PERFMON && capability != CAP_BPF &&
            !(capability == CAP_SYS_ADMIN && sys_admin)) {
            capng_update(CAPNG_DROP, CAPNG_EFFECTIVE | CAPNG_PERMITTED,
                         capability);
        }
        capng_update(CAPNG_DROP, CAPNG_INHERITABLE, capability);
    }
    return !capng_apply(CAPNG_SELECT_CAPS);
}

static const int plain_calls[] = {
    /* Peers */
    SCMP_SYS(getsockopt), SCMP_SYS(perf_event_open),
    SCMP_SYS(pidfd_open), SCMP_SYS(pipe2), SCMP_SYS(poll), SCMP_SYS(ppoll),
    SCMP_SYS(recvmsg), SCMP_SYS(sendmsg),
    /* Files to read, and the log */
    SCMP_SYS(access), SCMP_SYS(close), SCMP_SYS(faccessat), SCMP_SYS(fcntl),
    SCMP_SYS(fstat), SCMP_SYS(getdents64), SCMP_SYS(lseek),
    SCMP_SYS(newfstatat), SCMP_SYS(read), SCMP_SYS(statx), SCMP_SYS(write),
    SCMP_SYS(writev),
    /* The C library's memory, threads, clocks and abort() */
    SCMP_SYS(brk), SCMP_SYS(clock_gettime), SCMP_SYS(clock_nanosleep),
    SCMP_SYS(exit), SCMP_SYS(exit_group), SCMP_SYS(futex), SCMP_SYS(getpid),
    SCMP_SYS(getrandom), SCMP_SYS(gettid), SCMP_SYS(madvise), SCMP_SYS(mremap),
    SCMP_SYS(munmap), SCMP_SYS(restart_syscall), SCMP_SYS(rseq),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sched_getaffinity), SCMP_SYS(set_robust_list),
#ifdef __SANITIZE_ADDRESS__
    SCMP_SYS(sigaltstack),
#endif
};

/* A worker inherits these, until it adds its own filter. */
static const int supervisor_calls[] = {
    SCMP_SYS(accept4), SCMP_SYS(getppid), SCMP_SYS(seccomp),
    SCMP_SYS(socketpair), SCMP_SYS(tgkill), SCMP_SYS(wait4),
};

/* No loading of programs, and no way to other processes' maps. */
static const int bpf_commands[] = {
    BPF_MAP_CREATE, BPF_MAP_UPDATE_ELEM, BPF_MAP_DELETE_ELEM,
    BPF_OBJ_GET_INFO_BY_FD, BPF_RAW_TRACEPOINT_OPEN,
};

static const unsigned ioctls[] = {
    PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_SET_BPF, PERF_EVENT_IOC_SET_FILTER,
    PERF_EVENT_IOC_SET_OUTPUT,
};

static bool allow_if(scmp_filter_ctx filter, int call, unsigned argument,
                     uint64_t mask, uint64_t value)
{
    return !seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                             SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask,
                                      value));
}

static bool allow_all(scmp_filter_ctx filter, const int *calls, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0)) {
            return false;
        }
    }
    return true;
}

/* It starts and signals workers, and writes their numbers to cgroups. */
static bool add_supervisor_rules(scmp_filter_ctx filter)
{
    const uint64_t fork_flags = CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID |
                                SIGCHLD;

    return allow_all(filter, supervisor_calls,
                     G_N_ELEMENTS(supervisor_calls)) &&
           allow_if(filter, SCMP_SYS(clone), 0, UINT64_MAX, fork_flags) &&
           allow_if(filter, SCMP_SYS(kill), 1, UINT32_MAX, SIGHUP) &&
           allow_if(filter, SCMP_SYS(prctl), 0, UINT32_MAX, PR_SET_PDEATHSIG) &&
           allow_if(filter, SCMP_SYS(prctl), 0, UINT32_MAX,
                    PR_SET_NO_NEW_PRIVS) &&
           allow_if(filter, SCMP_SYS(openat), 2, O_ACCMODE | O_CREAT | O_TRUNC,
                    O_WRONLY);
}

static bool add_rules(scmp_filter_ctx filter, SandboxRole role)
{
    if (!allow_all(filter, plain_calls, G_N_ELEMENTS(plain_calls))) {
        return false;
    }
    for (unsigned i = 0; i < G_N_ELEMENTS(bpf_commands); i++) {
        if (!allow_if(filter, SCMP_SYS(bpf), 0, UINT32_MAX, bpf_commands[i])) {
            return false;
        }
    }
    for (unsigned i = 0; i < G_N_ELEMENTS(ioctls); i++) {
        if (!allow_if(filter, SCMP_SYS(ioctl), 1, UINT32_MAX, ioctls[i])) {
            return false;
        }
    }
    return allow_if(filter, SCMP_SYS(openat), 2, O_ACCMODE | O_CREAT | O_TRUNC,
                    O_RDONLY) &&
           allow_if(filter, SCMP_SYS(mmap), 2, PROT_EXEC, 0) &&
           allow_if(filter, SCMP_SYS(mprotect), 2, PROT_EXEC, 0) &&
           allow_if(filter, SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD) &&
           allow_if(filter, SCMP_SYS(prctl), 0, UINT32_MAX, PR_GET_NAME) &&
           (role == SANDBOX_SUPERVISOR ? add_supervisor_rules(filter) :
            allow_if(filter, SCMP_SYS(tgkill), 0, UINT32_MAX, getpid()));
}

static bool filter_system_calls(SandboxRole role)
{
    /* ENOSYS makes libraries fall back, as from clone3() to clone(). */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    bool loaded = filter && add_rules(filter, role) && !seccomp_load(filter);

    seccomp_release(filter);
    return loaded;
}

bool sandbox_enter(SandboxRole role, GError **error)
{
    if ((role == SANDBOX_SUPERVISOR && !drop_capabilities()) ||
        !filter_system_calls(role)) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED,
                    "cannot give up privileges: %s; the broker needs capset() "
                    "and a kernel with seccomp filters", g_strerror(errno));
        return false;
    }
    return true;
}
