/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One sampler's overflows, and how short their period may be. */
#include "internal.h"

/* Without a signal a sample is late, and its handler is emulated and slow. */
#define POLLED_SAMPLES_PER_SECOND 5000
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
    bool is_fresh;      /* it came after the period was last stretched */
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

uint64_t vperf_samples_min_period(const VPerfSamples *samples,
                                  const VPerfEvent *event)
{
    const VPerfVm *vm = samples->vm;
    uint32_t rate = vperf_policy_limits(vm->policy)->samples_per_vcpu_second;

    if (!vm->config.sample_signal) {
        rate = MIN(rate, POLLED_SAMPLES_PER_SECOND);
    }
    if (is_clock(event)) {
        return 1000000000 / MAX(rate, 1);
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
static void program(VPerfSampler *sampler, uint64_t period)
{
    const VPerfEvent *event = &sampler->counter->event;
    /* A software event takes up a new period only as it is scheduled in. */
    bool restart = sampler->counter->enabled &&
                   !vperf_event_needs_slot(event) && !is_clock(event);

    /*
     * Counters that overflow together make one long interrupt, for which Linux
     * lowers perf_event_max_sample_rate on the whole host. Keep them out of
     * step, by an amount that a guest cannot foresee.
     */
    if (sampler->needs_skew && period < VPERF_PERIOD_NEVER) {
        period += g_random_int() % MAX_SKEW;
    }
    sampler->needs_skew = false;
    if (restart) {
        vperf_host_counter_enable(sampler->counter, false);
    }
    sampler->programmed = period;
    vperf_host_counter_set_period(sampler->counter, period);
    if (restart) {
        vperf_host_counter_enable(sampler->counter, true);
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

void vperf_sampler_set_period(VPerfSampler *sampler, uint64_t deadline,
                              uint64_t period)
{
    uint64_t least = shortest_first_period(&sampler->counter->event);
    struct virtio_perf_reading now;
    uint64_t first = 0;

    sampler->deadline = deadline;
    sampler->period = period ? CLAMP(period, sampler->min_period,
                                     VPERF_PERIOD_NEVER) : 0;
    if (!period) {
        program(sampler, VPERF_PERIOD_NEVER);
        return;
    }
    if (vperf_host_counter_read(sampler->counter, &now) &&
        deadline > now.value) {
        first = MIN(deadline - now.value, VPERF_PERIOD_NEVER);
    }
    first = MAX(first, MAX(least, sampler->floor));
    /* Starting the floor afresh at each request could put it off for ever. */
    if (first != sampler->floor || sampler->programmed - first >= MAX_SKEW) {
        program(sampler, first);
    }
}

/*
 * The rate acts only as samples are taken, and enough fast timers keep the host
 * CPU in their interrupt so that none ever is.
 */
void vperf_samplers_share_timers(VPerfSampledVcpu *vcpu)
{
    uint64_t clocks = 0;

    VPERF_FOR_EACH_BIT(counter, vcpu->armed) {
        if (is_clock(&vcpu->samplers[counter]->counter->event)) {
            clocks |= VPERF_BIT(counter);
        }
    }
    VPERF_FOR_EACH_BIT(counter, clocks) {
        VPerfSampler *sampler = vcpu->samplers[counter];
        uint64_t count = __builtin_popcountll(clocks);

        sampler->least_floor = (count - 1) * CLOCK_SPACING;
        sampler->floor = MAX(sampler->floor, sampler->least_floor);
        if (sampler->programmed < sampler->least_floor) {
            program(sampler, sampler->floor);
        }
    }
}

/*
 * Stretching the period, rather than pausing the event, keeps the count whole
 * and the samples evenly spread. Records that are waiting already say nothing
 * about the new period, so they do not stretch it again.
 */
static void stretch(VPerfSampler *sampler, const Overflow *record)
{
    if (record->is_fresh) {
        sampler->floor = MIN(2 * MAX(sampler->floor, sampler->period),
                           VPERF_PERIOD_NEVER);
        sampler->stretched_at = sampler->ring->data_head;
    }
}

static bool admit(VPerfSampler *sampler, VPerfSampledVcpu *vcpu,
                  const Overflow *record)
{
    VPerfRate *rate = &vcpu->rate;
    uint64_t all = vcpu->present;
    int64_t now = vperf_monotonic_time() / 1000;
    /* The rest of the burst is kept, so that one cannot starve the others. */
    bool is_greedy = all & (all - 1) && vperf_rate_is_low(rate, now) &&
                     vperf_rate_exceeds_share(rate, now - sampler->sampled_at,
                                              __builtin_popcountll(all));

    sampler->sampled_at = now;
    if (sampler->floor && vperf_rate_is_rested(rate, now)) {
        uint64_t half = sampler->floor / 2;

        sampler->floor = MAX(half > sampler->period ? half : 0,
                             sampler->least_floor);
    }
    if (is_greedy || vperf_rate_take(rate, now)) {
        stretch(sampler, record);
        sampler->lost++;
        return false;
    }
    return true;
}

static Overflow take_record(VPerfSampler *sampler)
{
    VPerfRing *ring = sampler->ring;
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
    it.is_fresh = ring->data_tail > sampler->stretched_at;
    return it;
}

/* The guest has not run since, so the present value serves for the sample's. */
static Overflow take_overflow_from_page(VPerfSampler *sampler)
{
    struct virtio_perf_reading now = { 0 };
    bool is_read = vperf_host_counter_read(sampler->counter, &now);

    sampler->has_overflowed = false;
    return (Overflow) {
        .type = is_read ? PERF_RECORD_SAMPLE : 0,
        .has_program = true,
        .is_fresh = true,
        .count = now.value - sampler->counter->base.value,
    };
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

static void describe(const VPerfSampler *sampler, const Overflow *record,
                     struct virtio_perf_sample *sample)
{
    struct virtio_perf_reading sum;

    *sample = (struct virtio_perf_sample) {
        .type = VIRTIO_PERF_RECORD_SAMPLE,
        .context = context(&sampler->counter->event, record->mode),
        .flags = sampler->floor > sampler->period ?
                 VIRTIO_PERF_SAMPLE_THROTTLED : 0,
        .host_cpu = sampler->counter->event.flags & VIRTIO_PERF_EVENT_HOST ?
                    record->cpu : VIRTIO_PERF_NO_HOST_CPU,
        .value = sampler->counter->base.value + record->count,
        .period = sampler->programmed,
    };
    /* A batch leaves no chance to correct the period. */
    if (record->has_program && sampler->may_batch &&
        sampler->programmed == sampler->period) {
        sample->flags |= VIRTIO_PERF_SAMPLE_BATCHING;
    }
    if (sampler->counter->parts > 1 &&
        vperf_host_counter_read(sampler->counter, &sum)) {
        sample->value = sum.value;
    }
}

bool vperf_sampler_next(VPerfSampler *sampler, VPerfSampledVcpu *vcpu,
                        struct virtio_perf_sample *sample)
{
    while (vperf_sampler_has_more(sampler)) {
        Overflow record = vperf_ring_is_empty(sampler->ring) ?
                          take_overflow_from_page(sampler) :
                          take_record(sampler);
        bool admitted = false;

        if (!sampler->period) {
            continue;
        }
        switch (record.type) {
        case PERF_RECORD_SAMPLE:
            admitted = admit(sampler, vcpu, &record);
            break;
        case PERF_RECORD_LOST:
            sampler->lost += record.count;
            break;
        case PERF_RECORD_THROTTLE:
            /* The kernel has stopped the count; a new period restarts it. */
            stretch(sampler, &record);
            sampler->programmed = 0;
            break;
        default:
            break;
        }
        if (sampler->needs_skew ||
            sampler->programmed != MAX(sampler->period, sampler->floor)) {
            program(sampler, MAX(sampler->period, sampler->floor));
        }
        if (admitted) {
            describe(sampler, &record, sample);
            sampler->deadline = sample->value + sample->period;
            return true;
        }
    }
    return false;
}
