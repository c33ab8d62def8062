/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Drives the virtio-perf device as no real driver would, to test its limits. */
#include <err.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "bare-driver.h"
#include "spin.h"

#define GUEST (VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL)
#define SAMPLING VIRTIO_PERF_EVENT_SAMPLING
/* Instructions of honest work between two misdeeds. */
#define WORK 2000

#define TRANSCRIPT_SAMPLES 10000
#define TRANSCRIPT_PERIOD 100000
#define SAMPLES_BETWEEN_PAGES 500

typedef struct virtio_perf_request Request;

static volatile sig_atomic_t interrupted;
static uint64_t armed, sampling;
static uint64_t submitted, answers, opened, samples, work;

static Request open_request(uint32_t type, uint32_t flags, uint64_t config)
{
    Request request = { .op = VIRTIO_PERF_OP_OPEN, .payload = { 0 } };

    request.open = (struct virtio_perf_event) { type, flags, config };
    return request;
}

static Request plain_request(uint16_t op, uint16_t counter)
{
    return (Request) { .op = op, .counter = counter, .payload = { 0 } };
}

static bool arm(uint64_t counters)
{
    Request request = plain_request(VIRTIO_PERF_OP_ARM, 0);

    request.arm.counters = counters;
    return bare_cpu_request(request) == VIRTIO_PERF_S_OK;
}

static void set_periods(uint64_t period)
{
    for (unsigned i = 0; i < VIRTIO_PERF_MAX_COUNTERS; i++) {
        Request request = plain_request(VIRTIO_PERF_OP_SET_PERIOD, i);

        request.set_period.deadline = request.set_period.period = period;
        if ((sampling >> i & 1) && bare_cpu_request(request)) {
            errx(EXIT_FAILURE, "the device refuses period %" PRIu64, period);
        }
    }
}

/* Keeps the event if the device both opens and arms it. */
static bool try_event(uint32_t type, uint32_t flags, uint64_t config)
{
    struct virtio_perf_response response =
        bare_request(open_request(type, flags, config));
    uint64_t bit;

    if (response.status != VIRTIO_PERF_S_OK) {
        return false;
    }
    bit = 1ULL << response.open.counter;
    if (!arm(armed | bit)) {
        bare_request(plain_request(VIRTIO_PERF_OP_CLOSE,
                                   response.open.counter));
        return false;
    }
    opened++;
    armed |= bit;
    sampling |= flags & SAMPLING ? bit : 0;
    return true;
}

static void sample_all_at_period_one(void)
{
    while (try_event(VIRTIO_PERF_TYPE_HARDWARE, GUEST | SAMPLING,
                     opened % 2 ? VIRTIO_PERF_HW_CYCLES :
                                  VIRTIO_PERF_HW_INSTRUCTIONS) ||
           try_event(VIRTIO_PERF_TYPE_VCPU, SAMPLING, VIRTIO_PERF_VCPU_CLOCK)) {
        continue;
    }
    set_periods(1);
}

static void sample_one_at_period_one(void)
{
    try_event(VIRTIO_PERF_TYPE_HARDWARE, GUEST | SAMPLING,
              VIRTIO_PERF_HW_CYCLES);
    set_periods(1);
}

static void take_samples(void)
{
    struct virtio_perf_sample sample;

    while (bare_take_sample(&sample)) {
        samples++;
    }
}

static void keep_requestq_full(const Request *cycle, size_t length)
{
    struct virtio_perf_response response;

    while (bare_collect(&response)) {
        opened += response.status == VIRTIO_PERF_S_OK &&
                  cycle[answers % length].op == VIRTIO_PERF_OP_OPEN;
        answers++;
    }
    while (bare_submit(&cycle[submitted % length])) {
        submitted++;
    }
}

/* The requests that cost the host most, and one that it logs. */
static void flood_requestq(void)
{
    Request cycle[] = {
        open_request(VIRTIO_PERF_TYPE_HARDWARE, GUEST | SAMPLING,
                     VIRTIO_PERF_HW_INSTRUCTIONS),
        plain_request(VIRTIO_PERF_OP_ATTACH, 0),
        plain_request(VIRTIO_PERF_OP_CLOSE, 0),
        open_request(VIRTIO_PERF_TYPE_HARDWARE, GUEST,
                     VIRTIO_PERF_HW_CACHE_MISSES),
    };

    keep_requestq_full(cycle, sizeof(cycle) / sizeof(cycle[0]));
}

static void open_without_end(void)
{
    Request request = open_request(VIRTIO_PERF_TYPE_HARDWARE, GUEST | SAMPLING,
                                   VIRTIO_PERF_HW_CYCLES);

    keep_requestq_full(&request, 1);
}

static void flood_cpuq(void)
{
    arm(0);
    set_periods(1);
    arm(armed);
    bare_ring_doorbell();
    take_samples();
}

static void nothing(void)
{
}

static const struct Misdeed {
    const char *name;
    void (*prepare)(void);
    void (*repeat)(void);
} misdeeds[] = {
    { "spin", nothing, nothing },
    { "flood-requestq", nothing, flood_requestq },
    { "open-without-end", nothing, open_without_end },
    { "flood-cpuq", sample_all_at_period_one, flood_cpuq },
    { "period-one", sample_all_at_period_one, take_samples },
    { "period-one-single", sample_one_at_period_one, take_samples },
    { "full-eventq", sample_all_at_period_one, nothing },
};

static void interrupt(int number)
{
    interrupted = true;
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void misbehave(const struct Misdeed *misdeed)
{
    uint64_t start;

    sigaction(SIGTERM, &(struct sigaction) { .sa_handler = interrupt }, NULL);
    bare_start(NULL);
    misdeed->prepare();
    fputs("started\n", stderr);

    start = now_ns();
    while (!interrupted) {
        misdeed->repeat();
        spin(WORK);
        work += WORK;
    }
    printf("{\"ns\": %" PRIu64 ", \"work\": %" PRIu64 ", \"answers\": %" PRIu64
           ", \"opened\": %" PRIu64 ", \"samples\": %" PRIu64 "}\n",
           now_ns() - start, work, answers, opened, samples);
}

static void write_record(char kind, const void *data, size_t size)
{
    uint32_t header[] = { kind, size };

    fwrite(header, sizeof(header), 1, stdout);
    fwrite(data, size, 1, stdout);
}

static void open_every_kind(void)
{
    static const uint32_t scopes[] = {
        GUEST, VIRTIO_PERF_EVENT_HOST, VIRTIO_PERF_EVENT_KERNEL,
        VIRTIO_PERF_EVENT_USER
    };

    /* One past the end of each, for the refusal's text. */
    for (unsigned config = 0; config <= VIRTIO_PERF_HW_COUNT; config++) {
        for (unsigned i = 0; i < sizeof(scopes) / sizeof(scopes[0]); i++) {
            try_event(VIRTIO_PERF_TYPE_HARDWARE, scopes[i] | SAMPLING, config);
        }
    }
    for (unsigned config = 0; config <= VIRTIO_PERF_VCPU_COUNT; config++) {
        try_event(VIRTIO_PERF_TYPE_VCPU, SAMPLING, config);
    }
    try_event(VIRTIO_PERF_TYPE_CACHE, GUEST, 2);
    try_event(VIRTIO_PERF_TYPE_RAW, GUEST, 0x11);
    while (try_event(VIRTIO_PERF_TYPE_VCPU, 0, VIRTIO_PERF_VCPU_CLOCK)) {
        continue;
    }
}

/* Exits all the time, so that many samples fall in the host or skid into it. */
static void write_transcript(void)
{
    bare_start(write_record);
    bare_request(plain_request(VIRTIO_PERF_OP_LIST, 0));
    open_every_kind();
    set_periods(TRANSCRIPT_PERIOD);

    for (uint64_t due = 0; samples < TRANSCRIPT_SAMPLES; take_samples()) {
        bare_ring_doorbell();
        bare_read_config();
        spin(10 * WORK);
        if (samples >= due) {
            bare_read_pages();
            due += SAMPLES_BETWEEN_PAGES;
        }
    }
}

int main(int argc, char **argv)
{
    size_t count = sizeof(misdeeds) / sizeof(misdeeds[0]);
    const char *mode = argc == 2 ? argv[1] : "";

    if (!strcmp(mode, "transcript")) {
        write_transcript();
        bare_reset();
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(mode, misdeeds[i].name)) {
            misbehave(&misdeeds[i]);
            bare_reset();
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "usage: %s transcript\n"
            "  Samples, and writes all that the device sends: u32 kind, "
            "u32 size, bytes.\n"
            "usage: %s MISDEED\n"
            "  Goes on until SIGTERM, then prints its figures. One of:\n",
            argv[0], argv[0]);
    for (size_t i = 0; i < count; i++) {
        fprintf(stderr, "  %s\n", misdeeds[i].name);
    }
    return EXIT_FAILURE;
}
