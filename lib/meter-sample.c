/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A meter's samples, and how short their period may be. */
#include "meter.h"

#include "clock.h"

/* Some x86 PMUs refuse less. */
#define MIN_HARDWARE_PERIOD 128
/* For events that a guest's sample handler itself causes by the thousand. */
#define MIN_BUSY_PERIOD 10000
/* For misses, of which that handler causes some hundreds at most. */
#define MIN_MISS_PERIOD 1000
/* For busy events, where the host's share of a sample is counted too. */
#define MIN_HOST_PERIOD 100000
/* In nanoseconds; many times what the host needs for one timer's sample. */
#define CLOCK_SPACING 40000
/* Less than the usual skid of an overflow interrupt. */
#define MAX_SKEW 512

typedef struct HostSample {
    uint32_t cpu;
    uint32_t reserved;
    VPerfCount reading;
} HostSample;

typedef struct HostRecord {
    struct perf_event_header header;
    union {
        HostSample sample;
        /* Of an event that the broker has given its BPF program. */
        struct {
            uint64_t ip;
            HostSample sample;
        } batching;
        struct {
            uint64_t id;
            uint64_t count;
        } lost;
    };
} HostRecord;

/* What is kept of a record once the ring has its place back. */
typedef struct Overflow {
    uint32_t type;
    uint16_t mode;
    bool has_program;
    uint32_t cpu;
    uint64_t count;     /* the event's, or of lost records */
} Overflow;

static bool is_clock(const VPerfEvent *event)
{
    return event->type == VIRTIO_PERF_TYPE_VCPU &&
           event->config == VIRTIO_PERF_VCPU_CLOCK;
}

/* On x86 a sample's NMI and interrupt can take five exits of their own. */
#ifdef __x86_64__
#define MIN_EXIT_PERIOD 32
#else
#define MIN_EXIT_PERIOD 1
#endif

static bool is_miss(const VPerfEvent *event)
{
    if (event->type == VIRTIO_PERF_TYPE_CACHE) {
        return event->config >> 16 == VIRTIO_PERF_CACHE_RESULT_MISS;
    }
    return event->type == VIRTIO_PERF_TYPE_HARDWARE &&
           (event->config == VIRTIO_PERF_HW_CACHE_MISSES ||
            event->config == VIRTIO_PERF_HW_BRANCH_MISSES);
}

uint64_t vperf_min_period(const VPerfEvent *event, uint32_t samples_per_second)
{
    if (is_clock(event)) {
        return 1000000000 / MAX(samples_per_second, 1);
    }
    if (event->type == VIRTIO_PERF_TYPE_VCPU) {
        return event->config == VIRTIO_PERF_VCPU_EXITS ? MIN_EXIT_PERIOD : 1;
    }
    if (event->flags & VIRTIO_PERF_EVENT_HOST) {
        return MIN_HOST_PERIOD;
    }
    /* The counter runs on while the guest's kernel handles a sample. */
    if (event->flags & VIRTIO_PERF_EVENT_KERNEL) {
        return is_miss(event) ? MIN_MISS_PERIOD : MIN_BUSY_PERIOD;
    }
    if (event->type == VIRTIO_PERF_TYPE_HARDWARE && !is_miss(event) &&
        event->config != VIRTIO_PERF_HW_CACHE_REFERENCES) {
        return MIN_BUSY_PERIOD;
    }
    return MIN_HARDWARE_PERIOD;
}

/* Starts a new period from the present value. */
static void program(VPerfMeter *meter, uint64_t period)
{
    /* A software event takes up a new period only as it is scheduled in. */
    bool restart = meter->enabled && !vperf_event_needs_slot(&meter->event) &&
                   !is_clock(&meter->event);

    /*
     * Counters that overflow together make one long interrupt, for which Linux
     * lowers perf_event_max_sample_rate on the whole host. Keep them out of
     * step, by an amount that a guest cannot foresee.
     */
    if (meter->needs_skew && period < VPERF_PERIOD_NEVER) {
        period += g_random_int() % MAX_SKEW;
    }
    meter->needs_skew = false;
    if (restart) {
        vperf_meter_enable(meter, false);
    }
    vperf_meter_program(meter, period);
    if (restart) {
        vperf_meter_enable(meter, true);
    }
}

/*
 * The first period repeats until its sample is read. A guest stops at once,
 * but the host's own way there would overflow a short one again and again.
 */
static uint64_t shortest_first_period(const VPerfEvent *event)
{
    if (event->flags & VIRTIO_PERF_EVENT_HOST) {
        return MIN_BUSY_PERIOD;
    }
    return vperf_event_needs_slot(event) ? MIN_HARDWARE_PERIOD : 1;
}

void vperf_meter_set_period(VPerfMeter *meter, uint64_t deadline,
                            uint64_t period)
{
    uint64_t least = shortest_first_period(&meter->event);
    struct virtio_perf_reading now;
    uint64_t first = 0;

    meter->deadline = deadline;
    meter->period = MIN(period, VPERF_PERIOD_NEVER);
    if (!period) {
        program(meter, VPERF_PERIOD_NEVER);
        return;
    }
    if (vperf_meter_read(meter, &now) && deadline > now.value) {
        first = MIN(deadline - now.value, VPERF_PERIOD_NEVER);
    }
    first = MAX(first, MAX(least, meter->floor));
    /* Starting the floor afresh at each request could put it off for ever. */
    if (first != meter->floor || meter->programmed - first >= MAX_SKEW) {
        program(meter, first);
    }
}

/*
 * The rate acts only as samples are taken, and enough fast timers keep the host
 * CPU in their interrupt so that none ever is.
 */
void vperf_meters_share_timers(VPerfMeter *const *meters, uint64_t sampling)
{
    VPerfMeter *clocks[VIRTIO_PERF_MAX_COUNTERS];
    unsigned count = 0;

    while (sampling) {
        VPerfMeter *meter = meters[vperf_take_counter(&sampling)];

        if (meter && is_clock(&meter->event)) {
            clocks[count++] = meter;
        }
    }
    for (unsigned i = 0; i < count; i++) {
        VPerfMeter *meter = clocks[i];

        meter->least_floor = (count - 1) * CLOCK_SPACING;
        meter->floor = MAX(meter->floor, meter->least_floor);
        if (meter->programmed < meter->least_floor) {
            program(meter, meter->floor);
        }
    }
}

/*
 * Stretching the period, rather than pausing the event, keeps the count whole
 * and the samples evenly spread. Records that are waiting already say nothing
 * about the new period, so they do not stretch it again.
 */
static void stretch(VPerfMeter *meter)
{
    if (meter->ring->data_tail > meter->stretched_at) {
        meter->floor = MIN(2 * MAX(meter->floor, meter->period),
                           VPERF_PERIOD_NEVER);
        meter->stretched_at = meter->ring->data_head;
    }
}

static bool admit(VPerfMeter *meter, VPerfRate *rate, unsigned samplers)
{
    int64_t now = vperf_monotonic_time() / 1000;
    /* The rest of the burst is kept, so that one cannot starve the others. */
    bool is_greedy = samplers > 1 && vperf_rate_is_low(rate, now) &&
                     vperf_rate_exceeds_share(rate, now - meter->sampled_at,
                                              samplers);

    meter->sampled_at = now;
    if (meter->floor && vperf_rate_is_rested(rate, now)) {
        meter->floor = meter->floor / 2 > meter->period ? meter->floor / 2 : 0;
        meter->floor = MAX(meter->floor, meter->least_floor);
    }
    if (is_greedy || vperf_rate_take(rate, now)) {
        stretch(meter);
        meter->lost++;
        return false;
    }
    return true;
}

static Overflow take_record(VPerfRing *ring)
{
    void *copy = NULL;
    const HostRecord *record = (const void *)vperf_ring_peek(ring,
                                                             ring->data_tail,
                                                             &copy);
    Overflow it = {
        .type = record->header.type,
        .mode = record->header.misc & PERF_RECORD_MISC_CPUMODE_MASK,
        .has_program = record->header.size == sizeof(*record),
    };

    if (it.type == PERF_RECORD_SAMPLE) {
        const HostSample *sample = it.has_program ? &record->batching.sample
                                                  : &record->sample;

        it.cpu = sample->cpu;
        it.count = sample->reading.value;
    } else if (it.type == PERF_RECORD_LOST) {
        it.count = record->lost.count;
    }
    vperf_ring_release(ring, ring->data_tail + record->header.size);
    g_clear_pointer(&copy, g_free);
    return it;
}

static uint8_t context(const VPerfEvent *event, unsigned mode)
{
    if (event->flags & VIRTIO_PERF_EVENT_HOST) {
        return mode == PERF_RECORD_MISC_USER ? VIRTIO_PERF_CONTEXT_VMM :
                                               VIRTIO_PERF_CONTEXT_HOST_KERNEL;
    }
    /* User mode spares the VMM from asking the vCPU for its address. */
    if (event->flags & VIRTIO_PERF_EVENT_KERNEL &&
        !(event->flags & VIRTIO_PERF_EVENT_USER &&
          mode == PERF_RECORD_MISC_GUEST_USER)) {
        return VIRTIO_PERF_CONTEXT_GUEST_KERNEL;
    }
    return event->flags & VIRTIO_PERF_EVENT_USER ?
           VIRTIO_PERF_CONTEXT_GUEST_USER : VIRTIO_PERF_CONTEXT_UNKNOWN;
}

static void describe(const VPerfMeter *meter, const Overflow *record,
                     struct virtio_perf_sample *sample)
{
    struct virtio_perf_reading sum;

    *sample = (struct virtio_perf_sample) {
        .type = VIRTIO_PERF_RECORD_SAMPLE,
        .context = context(&meter->event, record->mode),
        .flags = meter->floor > meter->period ?
                 VIRTIO_PERF_SAMPLE_THROTTLED : 0,
        .host_cpu = meter->event.flags & VIRTIO_PERF_EVENT_HOST ?
                    record->cpu : VIRTIO_PERF_NO_HOST_CPU,
        .value = meter->base.value + record->count,
        .period = meter->programmed,
    };
    /* A batch leaves no chance to correct the period. */
    if (record->has_program && meter->may_batch &&
        meter->programmed == meter->period) {
        sample->flags |= VIRTIO_PERF_SAMPLE_BATCHING;
    }
    if (meter->parts > 1 && vperf_meter_read(meter, &sum)) {
        sample->value = sum.value;
    }
}

bool vperf_meter_next_sample(VPerfMeter *meter, VPerfRate *rate,
                             unsigned samplers,
                             struct virtio_perf_sample *sample)
{
    while (!vperf_ring_is_empty(meter->ring)) {
        Overflow record = take_record(meter->ring);
        bool admitted = false;

        vperf_meter_acknowledge(meter);
        if (!meter->period) {
            continue;
        }
        switch (record.type) {
        case PERF_RECORD_SAMPLE:
            admitted = admit(meter, rate, samplers);
            break;
        case PERF_RECORD_LOST:
            meter->lost += record.count;
            break;
        case PERF_RECORD_THROTTLE:
            /* The kernel has stopped the count; a new period restarts it. */
            stretch(meter);
            meter->programmed = 0;
            break;
        default:
            break;
        }
        if (meter->needs_skew ||
            meter->programmed != MAX(meter->period, meter->floor)) {
            program(meter, MAX(meter->period, meter->floor));
        }
        if (admitted) {
            describe(meter, &record, sample);
            meter->deadline = sample->value + sample->period;
            return true;
        }
    }
    return false;
}
