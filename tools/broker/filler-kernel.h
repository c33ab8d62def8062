/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What filler.bpf.c uses of the kernel's insides; libbpf finds the offsets. */
#ifndef BROKER_FILLER_KERNEL_H
#define BROKER_FILLER_KERNEL_H

#include <bpf/bpf_core_read.h>

#define KVM_TRACE_MMIO_WRITE 2
/* hw_perf_event.interrupts while the kernel throttles the event */
#define KERNEL_THROTTLED (~0ULL)

#pragma clang attribute push(__attribute__((preserve_access_index)), \
                             apply_to = record)

struct pt_regs___x86 {
    unsigned long ip;
};

struct user_pt_regs___arm64 {
    __u64 pc;
};

struct task_struct {
    void *bpf_storage;
};

struct perf_sample_data {
    __u64 ip;
};

struct perf_event_attr {
    __u64 sig_data;
};

struct hw_perf_event {
    __u64 interrupts;
};

typedef struct {
    struct {
        struct {
            __s64 counter;
        } a;
    } a;
} local64_t;

struct perf_event {
    local64_t count;
    struct perf_event_attr attr;
    struct hw_perf_event hw;
};

struct bpf_perf_event_data_kern {
    void *regs;
    struct perf_sample_data *data;
    struct perf_event *event;
};

#pragma clang attribute pop

void *bpf_cast_to_kern_ctx(void *context) __ksym;

/* Where the overflow interrupted the host. */
static __always_inline __u64
overflow_host_ip(const struct bpf_perf_event_data_kern *overflow)
{
    const struct user_pt_regs___arm64 *arm64 = overflow->regs;
    const struct pt_regs___x86 *x86 = overflow->regs;

    return bpf_core_field_exists(x86->ip) ? x86->ip : arm64->pc;
}

#endif
