/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Workloads in which one task samples itself. One operation is one sample. */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "events.h"
#include "workloads.h"

/* Slow enough that no kernel throttles it. */
#define PERIOD 500000
/* Room for every sample, so that nothing has to read them meanwhile. */
#define RING_BYTES_PER_SAMPLE 512
#define WARM_UP_PERIODS 4

#define PLAIN (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define WITH_CALLCHAIN (PLAIN | PERF_SAMPLE_CALLCHAIN)

typedef struct Sample {
    struct perf_event_header header;
    uint64_t ip;
    uint32_t pid, tid;
    uint64_t time;
    uint64_t callchain_depth;
} Sample;

static int sampler = -1;
static volatile sig_atomic_t signals_taken;

static void rearm(int number)
{
    signals_taken++;
    /* NOLINTBEGIN(bugprone-signal-handler): plain system calls. */
    ioctl(sampler, PERF_EVENT_IOC_RESET, 0);
    ioctl(sampler, PERF_EVENT_IOC_REFRESH, 1);
    /* NOLINTEND(bugprone-signal-handler) */
}

static struct perf_event_mmap_page *map_ring(long samples)
{
    size_t page = getpagesize(), size = page;
    void *ring;

    while (size < (size_t)samples * RING_BYTES_PER_SAMPLE) {
        size *= 2;
    }
    ring = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED,
                sampler, 0);
    if (ring == MAP_FAILED) {
        err(EXIT_FAILURE, "mmap");
    }
    return ring;
}

static struct perf_event_mmap_page *start(long samples, uint64_t sample_type,
                                          bool by_signal)
{
    struct perf_event_attr attr = event_attr(user_instructions);
    struct perf_event_mmap_page *ring;

    attr.disabled = 1;
    attr.sample_period = PERIOD;
    attr.sample_type = sample_type;
    attr.wakeup_events = by_signal;
    sampler = event_open(&attr, -1);
    ring = map_ring(samples);
    if (by_signal) {
        signal(SIGIO, rearm);
        fcntl(sampler, F_SETOWN, getpid());
        fcntl(sampler, F_SETFL, O_ASYNC);
        ioctl(sampler, PERF_EVENT_IOC_REFRESH, 1);
    } else {
        ioctl(sampler, PERF_EVENT_IOC_ENABLE, 0);
    }
    return ring;
}

static long count_samples(const struct perf_event_mmap_page *ring,
                          uint64_t sample_type)
{
    const char *data = (const char *)ring + ring->data_offset;
    long count = 0;

    for (uint64_t at = 0; at < ring->data_head;) {
        const Sample *sample = (const Sample *)(data + at);

        if (sample->header.type != PERF_RECORD_SAMPLE) {
            errx(EXIT_FAILURE, "samples were lost or throttled (record %u)",
                 sample->header.type);
        }
        /* A context marker, the sampled function and a caller. */
        if (sample_type == WITH_CALLCHAIN && sample->callchain_depth < 3) {
            errx(EXIT_FAILURE, "a sample has no callers");
        }
        at += sample->header.size;
        count++;
    }
    return count;
}

/* Exactly two instructions for each turn, whatever the compiler. */
static void execute_periods(long periods)
{
    long turns = periods * (PERIOD / 2);

#if defined(__aarch64__)
    asm volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
#else
    asm volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#endif
}

static long run(const Job *job, uint64_t sample_type, bool by_signal)
{
    long expected = WARM_UP_PERIODS + job->size, samples;
    struct perf_event_mmap_page *ring = NULL;

    if (job->events) {
        ring = start(expected, sample_type, by_signal);
    }
    execute_periods(WARM_UP_PERIODS);
    stopwatch_start();
    execute_periods(job->size);
    stopwatch_stop();
    if (!ring) {
        return 0;
    }

    ioctl(sampler, PERF_EVENT_IOC_DISABLE, 0);
    samples = count_samples(ring, sample_type);
    if (labs(samples - expected) > expected / 50 ||
        (by_signal && labs(signals_taken - samples) > 1)) {
        errx(EXIT_FAILURE, "%ld samples and %d signals in %ld periods",
             samples, signals_taken, expected);
    }
    return samples - WARM_UP_PERIODS;
}

long run_sample(const Job *job)
{
    return run(job, PLAIN, false);
}

long run_sample_callchain(const Job *job)
{
    return run(job, WITH_CALLCHAIN, false);
}

long run_sample_signal(const Job *job)
{
    return run(job, WITH_CALLCHAIN, true);
}
