/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Answers a guest's doorbell inside KVM's exit handler, on the vCPU's thread.
 * This runs twice for each task switch of a guest that counts, and briefly for
 * each MMIO access of any VM. QEMU can write anything into a page at any time.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "filler-maps.h"

#define KVM_TRACE_MMIO_WRITE 2

char LICENSE[] SEC("license") = "GPL";

/* By VM, as are the two arrays of maps; 0 where there is none. */
__u64 generations[FILLER_MAX_VMS];

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, FillerBinding);
} bindings SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, FILLER_MAX_VMS);
    __type(key, __u32);
    __array(values, struct {
        __uint(type, BPF_MAP_TYPE_ARRAY);
        __uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
        __uint(max_entries, 1);
        __uint(key_size, sizeof(__u32));
        __uint(value_size, sizeof(VPerfPage));
    });
} vm_pages SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, FILLER_MAX_VMS);
    __type(key, __u32);
    __array(values, struct {
        __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
        __uint(max_entries, 1);
        __uint(key_size, sizeof(__u32));
        __uint(value_size, sizeof(__u32));
    });
} vm_events SEC(".maps");

/* Returns nonzero if a read fails. That zeroes its buffer, hence the copy. */
static __always_inline long fill_reading(VPerfPage *page, void *events,
                                         __u32 vcpu, __u32 counter)
{
    struct virtio_perf_reading *reading = &page->guest.readings[counter];
    const VPerfCount *base = &page->bases[counter];
    __u32 index = filler_event_index(vcpu, counter, 0);
    struct bpf_perf_event_value sum, second;

    if (bpf_perf_event_read_value(events, index, &sum, sizeof(sum))) {
        return 1;
    }
    if ((page->two_parts >> counter) & 1) {
        if (bpf_perf_event_read_value(events, index + 1, &second,
                                      sizeof(second))) {
            return 1;
        }
        sum.counter += second.counter;
        sum.running += second.running;
    }
    reading->value = base->value + sum.counter;
    reading->time_enabled = base->time_enabled + sum.enabled;
    reading->time_running = base->time_running + sum.running;
    return 0;
}

/* Leaving the sequence as it is sends the guest to QEMU for its snapshot. */
static __always_inline void answer_doorbell(__u64 address)
{
    FillerBinding *binding;
    void *pages, *events;
    VPerfPage *page;
    __u64 vm, armed_count;

    binding = bpf_task_storage_get(&bindings, bpf_get_current_task_btf(), NULL,
                                   0);
    if (!binding) {
        return;
    }
    vm = binding->vm;
    if (vm >= FILLER_MAX_VMS || generations[vm] != binding->generation) {
        return;
    }
    pages = bpf_map_lookup_elem(&vm_pages, &binding->vm);
    if (!pages) {
        return;
    }
    page = bpf_map_lookup_elem(pages, &binding->vcpu);
    if (!page || page->doorbell != address || !address) {
        return;
    }
    events = bpf_map_lookup_elem(&vm_events, &binding->vm);
    armed_count = page->armed_count;
    if (!events || armed_count > VIRTIO_PERF_MAX_COUNTERS) {
        return;
    }

    for (__u64 i = 0; i < armed_count; i++) {
        if (fill_reading(page, events, binding->vcpu,
                         page->armed[i] % VIRTIO_PERF_MAX_COUNTERS)) {
            return;
        }
    }
    page->guest.sequence++;
}

/* arm64, and x86 when it emulates the write: (type, length, address, value) */
SEC("raw_tp/kvm_mmio")
int vperf_mmio(struct bpf_raw_tracepoint_args *context)
{
    if (context->args[0] == KVM_TRACE_MMIO_WRITE) {
        answer_doorbell(context->args[2]);
    }
    return 0;
}

/* VMX with EPT, which skips emulation for an ioeventfd of length 0 */
SEC("raw_tp/kvm_fast_mmio")
int vperf_fast_mmio(struct bpf_raw_tracepoint_args *context)
{
    answer_doorbell(context->args[0]);
    return 0;
}
