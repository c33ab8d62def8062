/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "perf.h"

#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

typedef struct Switch {
    struct perf_event_header header;
    uint64_t time;
} Switch;

/* Room for the switches that may come while the log is being read. */
#define SLACK 16
/* All that the smallest page holds. */
#define WINDOW (2 * VPERF_MAX_PREEMPTIONS - SLACK)

struct perf_event_attr vperf_switch_log_attr(void)
{
    return (struct perf_event_attr) {
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_TIME,
        .sample_id_all = 1,
        .context_switch = 1,
        .write_backward = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
        .exclude_kernel = 1,
        .remove_on_exec = 1,
    };
}

bool vperf_switch_log_open(VPerfSwitchLog *log, int fd)
{
    /* Without PROT_WRITE, the kernel overwrites. */
    void *ring = mmap(NULL, vperf_ring_size(), PROT_READ, MAP_SHARED, fd, 0);

    *log = (VPerfSwitchLog) { .ring = ring == MAP_FAILED ? NULL : ring };
    return log->ring;
}

void vperf_switch_log_close(VPerfSwitchLog *log)
{
    g_clear_pointer(&log->ring, vperf_ring_unmap);
}

static const Switch *switch_at(const VPerfRing *ring, uint64_t head,
                               unsigned age)
{
    return (const void *)((const char *)ring + ring->data_offset +
                          (head + age * sizeof(Switch)) % ring->data_size);
}

unsigned vperf_switch_log_read(VPerfSwitchLog *log,
                               VPerfPreemption found[VPERF_MAX_PREEMPTIONS],
                               bool *overrun)
{
    uint64_t head = vperf_ring_head(log->ring);
    uint64_t unseen = (log->seen - head) / sizeof(Switch);
    unsigned count = 0;

    *overrun = false;
    log->seen = head;
    /* The thread is running, so the latest switch is one onto the CPU. */
    for (unsigned age = 0; age + 1 < MIN(unseen, WINDOW); age += 2) {
        const Switch *in = switch_at(log->ring, head, age);
        const Switch *out = switch_at(log->ring, head, age + 1);

        if (out->header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) {
            found[count++] = (VPerfPreemption) {
                out->time, in->time - out->time
            };
            /* A reading follows each one soon, unless the VMM is busy. */
            *overrun = unseen > WINDOW && age > WINDOW / 2;
        }
    }
    return count;
}
