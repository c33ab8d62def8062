/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A counter on one vCPU: its host events and, if it samples, their ring. */
#ifndef VPERF_METER_H
#define VPERF_METER_H

#include "host.h"
#include "kick.h"
#include "rate.h"
#include "ring.h"

#define VPERF_BIT(counter) (1ULL << (counter))

/* Takes the lowest counter out of a bitmap that is not empty. */
static inline unsigned vperf_take_counter(uint64_t *bitmap)
{
    unsigned counter = __builtin_ctzll(*bitmap);

    *bitmap &= *bitmap - 1;
    return counter;
}

typedef struct VPerfMeter {
    VPerfEvent event;
    unsigned parts;
    int fds[VPERF_MAX_CORE_TYPES];
    bool enabled;
    VPerfCount base;        /* as in the page */

    VPerfRing *ring;
    bool may_kick;          /* signals so far, but a kick would do */
    VPerfKick *kick;
    uint64_t period;        /* what the guest asked for; 0 for no samples */
    uint64_t deadline;      /* the value at which a sample is next due */
    uint64_t floor;         /* the least period that the rate allows, or 0 */
    uint64_t least_floor;   /* what the other clocks leave room for, or 0 */
    uint64_t stretched_at;  /* the ring's head when the floor last rose */
    uint64_t programmed;    /* what the host events have */
    int64_t sampled_at;
    bool needs_skew;        /* it could overflow in step with another */
    bool may_batch;         /* the guest has said so */
    uint64_t lost;          /* since the last sample that the guest got */
} VPerfMeter;

/* Closes the descriptors. */
void vperf_meter_free(VPerfMeter *meter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VPerfMeter, vperf_meter_free)

/* Maps the ring, and has each sample signal the thread unless signal is 0. */
bool vperf_meter_prepare_sampling(VPerfMeter *meter, pid_t thread, int signal,
                                  GError **error);

/* On the vCPU's thread: changes from signals to kicks, if the host lets it. */
void vperf_meter_try_kicks(VPerfMeter *meter);

/* After a sample; goes back to signals if the kicks have ended. */
void vperf_meter_acknowledge(VPerfMeter *meter);

void vperf_meter_enable(VPerfMeter *meter, bool enable);

/* Gives the host events this period, as it is. */
void vperf_meter_program(VPerfMeter *meter, uint64_t period);

/* Sets the value and times, or nothing if the host fails. */
bool vperf_meter_read(const VPerfMeter *meter,
                      struct virtio_perf_reading *reading);

/* meter-sample.c */

/* The shortest period at which a guest still gets its own work done. */
uint64_t vperf_min_period(const VPerfEvent *event, uint32_t samples_per_second);

void vperf_meter_set_period(VPerfMeter *meter, uint64_t deadline,
                            uint64_t period);

/* Makes room for each other's timers among meters that are to run together. */
void vperf_meters_share_timers(VPerfMeter *const *meters, uint64_t sampling);

/*
 * Takes the next sample that the rate allows, and adds the rest to
 * meter->lost. Fills in all but counter, lost and ip. The rate is shared by
 * samplers meters, this one included.
 */
bool vperf_meter_next_sample(VPerfMeter *meter, VPerfRate *rate,
                             unsigned samplers,
                             struct virtio_perf_sample *sample);

#endif
