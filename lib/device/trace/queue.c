/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Putting host events into the eventqs.
 *
 * A vCPU's thread queues its own preemptions on its way back into the guest, so
 * that they land at the gap. The rest come from the broker in batches, which
 * the main loop queues.
 */
#include <glib-unix.h>

#include "internal.h"

/* For each vCPU; twice what the broker's ring can give at once. */
#define MAX_BACKLOG (256 * 1024)
/* Leaves half of the eventq for samples, and bounds the driver's interrupt. */
#define BUFFERS_AT_ONCE 128
#define RECORDS_AT_ONCE 1024
#define READS_FOR_FULL_PIPE \
    (VPERF_BROKER_PIPE_SIZE / sizeof(VPerfBrokerRecord) / RECORDS_AT_ONCE + 1)

typedef struct virtio_perf_trace Record;

static Record *first_waiting(const VPerfTracedVcpu *vcpu)
{
    return vcpu->sent < vcpu->backlog->len ?
           (Record *)(vcpu->backlog->data + vcpu->sent) : NULL;
}

/* Returns the bytes written. With is_last, says so if records are left. */
static size_t fill_buffer(VPerfTracedVcpu *vcpu, VPerfBuffer *buffer,
                          bool is_last)
{
    Record *first = first_waiting(vcpu), *next;
    size_t size = 0;

    while ((next = first_waiting(vcpu)) &&
           size + next->size <= buffer->writable.size) {
        size += next->size;
        vcpu->sent += next->size;
    }
    if (next && is_last) {
        first->flags = VIRTIO_PERF_TRACE_MORE;
    }
    return vperf_buffer_write(buffer, first, size);
}

static void flush(VPerfTrace *trace, unsigned vcpu, bool was_asked)
{
    VPerfVm *vm = trace->vm;
    VPerfTracedVcpu *it = &trace->vcpus[vcpu];
    int pair = vm->vcpus[vcpu].pair;
    unsigned eventq = VIRTIO_PERF_VQ_EVENT(pair), used = 0;
    VPerfBuffer *buffer;

    if (!first_waiting(it) || pair < 0 || !VPERF_FRONTEND(vm, is_running)) {
        return;
    }
    while (used < BUFFERS_AT_ONCE && first_waiting(it) &&
           (buffer = vperf_vm_pop_writable(vm, eventq, sizeof(Record)))) {
        bool is_last = ++used == BUFFERS_AT_ONCE ||
                       !VPERF_FRONTEND(vm, has_buffer, eventq);

        VPERF_FRONTEND(vm, push, eventq, buffer,
                       fill_buffer(it, buffer, is_last));
    }
    g_byte_array_remove_range(it->backlog, 0, it->sent);
    it->sent = 0;

    if (used && (it->needs_interrupt || was_asked || first_waiting(it))) {
        it->needs_interrupt = false;
        it->unannounced = 0;
        it->announced_at = vperf_monotonic_time();
        VPERF_FRONTEND(vm, interrupt, eventq);
    }
}

void vperf_trace_flush(VPerfTrace *trace, unsigned vcpu)
{
    flush(trace, vcpu, true);
}

void vperf_trace_resume(VPerfTrace *trace)
{
    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        flush(trace, vcpu, true);
    }
}

static void add_to_backlog(VPerfTrace *trace, VPerfBrokerRecord *record)
{
    VPerfTracedVcpu *vcpu;

    if (!vperf_trace_admit(trace, record)) {
        return;
    }
    vcpu = &trace->vcpus[record->vcpu];
    if (vcpu->backlog->len < MAX_BACKLOG) {
        g_byte_array_append(vcpu->backlog, (uint8_t *)&record->trace,
                            record->trace.size);
        trace->vm->totals.trace_records++;
    } else {
        vcpu->lost += record->trace.lost + 1ULL;
        trace->vm->totals.lost_trace_records++;
    }
}

/* Out of line, since QEMU's builds clear a function's stack as it starts. */
G_GNUC_NO_INLINE
static void deliver_preemptions(VPerfTrace *trace, unsigned vcpu)
{
    VPerfPreemption found[VPERF_MAX_PREEMPTIONS];
    VPerfSwitchLog *log = &trace->vcpus[vcpu].switches;
    bool overrun = false;
    unsigned count;

    g_mutex_lock(&trace->vm->vcpus[vcpu].lock);
    count = log->ring ? vperf_switch_log_read(log, found, &overrun) : 0;
    g_mutex_unlock(&trace->vm->vcpus[vcpu].lock);

    for (unsigned i = count; i-- > 0; overrun = false) {
        add_to_backlog(trace, &(VPerfBrokerRecord) {
            .vcpu = vcpu,
            .trace.size = offsetof(Record, values[1]),
            .trace.source = VIRTIO_PERF_TRACE_PREEMPT,
            .trace.lost = overrun,
            .trace.time = found[i].start,
            .trace.preempt.length = found[i].length,
        });
    }
    if (count) {
        flush(trace, vcpu, false);
    }
}

void vperf_trace_deliver_preemptions(VPerfTrace *trace, unsigned vcpu)
{
    if (trace->running & VPERF_BIT(VIRTIO_PERF_TRACE_PREEMPT)) {
        deliver_preemptions(trace, vcpu);
    }
}

void vperf_trace_close_pipe(VPerfTrace *trace)
{
    g_clear_handle_id(&trace->pipe_watch, g_source_remove);
    vperf_close(&trace->pipe);
}

/* The broker writes whole records, atomically. False if no more are waiting. */
static bool read_records(VPerfTrace *trace)
{
    /* Being static, it takes no memory until a guest traces. */
    static VPerfBrokerRecord records[RECORDS_AT_ONCE];
    ssize_t size = read(trace->pipe, records, sizeof(records));

    if (!size) {
        vperf_trace_close_pipe(trace);
    }
    for (size_t i = 0; i < MAX(size, 0) / sizeof(records[0]); i++) {
        add_to_backlog(trace, &records[i]);
    }
    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        flush(trace, vcpu, false);
    }
    return size == sizeof(records);
}

static gboolean pipe_is_readable(int fd, GIOCondition condition, void *trace)
{
    read_records(trace);
    return G_SOURCE_CONTINUE;
}

/* They are in the pipe already, which other sources may keep filling. */
void vperf_trace_take_last_records(VPerfTrace *trace)
{
    for (unsigned i = 0; trace->awaited && i < READS_FOR_FULL_PIPE; i++) {
        if (!read_records(trace)) {
            break;
        }
    }
    trace->awaited = 0;
}

bool vperf_trace_update(VPerfTrace *trace)
{
    bool has_news = trace->has_news;

    if (trace->new_pipe >= 0) {
        vperf_trace_close_pipe(trace);
        trace->pipe = trace->new_pipe;
        trace->new_pipe = -1;
        trace->pipe_watch = g_unix_fd_add(trace->pipe, G_IO_IN | G_IO_HUP,
                                          pipe_is_readable, trace);
    }
    /* The next trace need not hear of this one's losses. */
    VPERF_FOR_EACH_VCPU(vcpu, trace->vm) {
        trace->vcpus[vcpu].lost = trace->running ? trace->vcpus[vcpu].lost : 0;
    }
    trace->has_news = false;
    return has_news;
}
