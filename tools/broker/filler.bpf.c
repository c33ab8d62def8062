/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Fills a guest's pages without leaving the kernel, on the vCPU's thread: the
 * readings at a doorbell, and the batch at an overflow. A doorbell's program
 * runs twice for each task switch of a guest that counts, and briefly for each
 * exit of that kind by any VM. QEMU can write anything into a page at any time.
 */
#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "filler-kernel.h"
#include "filler-maps.h"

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

/* The present thread's place, and its VM's pages; NULL if it has none. */
static __always_inline void *find_pages(FillerBinding **place)
{
    struct task_struct *task = bpf_get_current_task_btf();
    FillerBinding *binding;
    __u64 vm;

    /* The quick way out for other VMs. */
    if (!task->bpf_storage) {
        return NULL;
    }
    binding = bpf_task_storage_get(&bindings, task, NULL, 0);
    if (!binding) {
        return NULL;
    }
    vm = binding->vm;
    if (vm >= FILLER_MAX_VMS || generations[vm] != binding->generation) {
        return NULL;
    }
    *place = binding;
    return bpf_map_lookup_elem(&vm_pages, &binding->vm);
}

static __always_inline __u32 batch_time(void)
{
    return bpf_ktime_get_ns() >> VIRTIO_PERF_BATCH_TIME_SHIFT;
}

/* Leaving the sequence as it is sends the guest to QEMU for its snapshot. */
static __always_inline void answer_doorbell(bool is_call, __u64 name)
{
    FillerBinding *binding;
    void *pages = find_pages(&binding);
    __u64 armed_count;
    VPerfPage *page;
    void *events;

    if (!pages) {
        return;
    }
    page = bpf_map_lookup_elem(pages, &binding->vcpu);
    if (!page || !name ||
        name != (is_call ? page->guest.doorbell_call : page->doorbell)) {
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
    if (page->is_sampling) {
        page->guest.batch_time = batch_time();
    }
    page->guest.sequence++;
}

/* arm64: (pc, function, immediate) */
SEC("raw_tp/kvm_hvc_arm64")
int vperf_hvc(struct bpf_raw_tracepoint_args *context)
{
    answer_doorbell(true, (__u32)context->args[1]);
    return 0;
}

/* x86, when it emulates the write: (type, length, address, value) */
SEC("raw_tp/kvm_mmio")
int vperf_mmio(struct bpf_raw_tracepoint_args *context)
{
    if (context->args[0] == KVM_TRACE_MMIO_WRITE) {
        answer_doorbell(false, context->args[2]);
    }
    return 0;
}

/* VMX with EPT, which skips emulation for an ioeventfd of length 0 */
SEC("raw_tp/kvm_fast_mmio")
int vperf_fast_mmio(struct bpf_raw_tracepoint_args *context)
{
    answer_doorbell(false, context->args[0]);
    return 0;
}

/*
 * perf takes no call chain of a guest. Comparing the addresses is only the
 * second test, as its outcome would tell a guest where the host's kernel is.
 * An address in the lower half cannot be that kernel's, and tells nothing.
 */
static __always_inline bool
is_guest_address(void *context, const struct bpf_perf_event_data_kern *overflow)
{
    __u64 host_ip = overflow_host_ip(overflow), frame;

    if ((__s64)host_ip < 0 && (__s64)overflow->data->ip < 0 &&
        bpf_get_stack(context, &frame, sizeof(frame), 0) == 0) {
        return true;
    }
    return overflow->data->ip != host_ip;
}

/* QEMU must restart a throttled event, and the guest can undo a skid. */
static __always_inline bool
may_batch(const VPerfPage *page, __u64 tag,
          const struct bpf_perf_event_data_kern *overflow)
{
    return (page->quiet >> tag % VIRTIO_PERF_MAX_COUNTERS) & 1 &&
           (__s32)(page->batch_limit - page->guest.batch_head) > 0 &&
           overflow->event->hw.interrupts != KERNEL_THROTTLED &&
           !(tag & FILLER_TAG_USER_ONLY && (__s64)overflow->data->ip < 0);
}

/* The kernel has brought the event's count up to date for this overflow. */
static __always_inline void
append_to_batch(VPerfPage *page, struct virtio_perf_batch *batch, __u32 counter,
                const struct bpf_perf_event_data_kern *overflow)
{
    __u32 head = page->guest.batch_head;

    batch->samples[head % VIRTIO_PERF_BATCH_SIZE] =
        (struct virtio_perf_batched_sample) {
            .value = page->bases[counter].value +
                     overflow->event->count.a.a.counter,
            .ip = overflow->data->ip,
            .time = batch_time(),
            .counter = counter,
        };
    page->guest.batch_head = head + 1;
}

/*
 * Returns whether the sample goes to the event's ring, which is a last resort:
 * this program and the ring together make the interrupt so long that Linux
 * lowers perf_event_max_sample_rate for the whole host. An address of the host
 * goes neither there nor to the batch, and the guest misses a deadline.
 */
SEC("perf_event")
int vperf_overflow(void *context)
{
    const struct bpf_perf_event_data_kern *overflow =
        bpf_cast_to_kern_ctx(context);
    __u64 tag = overflow->event->attr.sig_data;
    __u32 counter = tag % VIRTIO_PERF_MAX_COUNTERS;
    FillerBinding *binding;
    void *pages = find_pages(&binding);
    VPerfPage *page = pages ? bpf_map_lookup_elem(pages, &binding->vcpu) : NULL;

    if (page && may_batch(page, tag, overflow)) {
        VPerfPage *batch = bpf_map_lookup_elem(pages, &binding->batch);

        if (batch && is_guest_address(context, overflow)) {
            append_to_batch(page, &batch->batch, counter, overflow);
        }
        return false;
    }
    if (page && page->sample_signal &&
        !bpf_send_signal_thread(page->sample_signal)) {
        page->overflowed |= 1ULL << counter;
        return false;
    }
    return is_guest_address(context, overflow);
}
