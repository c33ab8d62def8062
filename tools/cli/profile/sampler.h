/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Samples one event on every CPU of the host, in guests and outside them. */
#ifndef VPERF_CLI_SAMPLER_H
#define VPERF_CLI_SAMPLER_H

#include "model.h"
#include "symbols/symbols.h"

#define SAMPLER_DEFAULT_FREQUENCY 997
#define SAMPLER_MAX_FREQUENCY 20000
#define SAMPLER_CLOCK "cpu-clock"
/* The counters that a hardware event takes on each CPU. */
#define SAMPLER_CPU_COUNTERS 2
/* The same, while a followed thread runs there. */
#define SAMPLER_FOLLOWING_COUNTERS 4

/* NULL or 0 leaves each choice to the sampler. */
typedef struct SamplerOptions {
    const char *event;
    gint64 period;
    int frequency;
    gboolean call_graph;
    bool guest_addresses;
} SamplerOptions;

typedef struct Overflow {
    Context context;
    bool is_followed;       /* it is of the thread's own events */
    int cpu;
    pid_t pid;
    pid_t tid;
    /* Of a CPU's samples in a guest, only one before which none was taken. */
    uint64_t time;
    unsigned count;         /* above 1 only for those */
    /*
     * In a guest, its one address, which may be 0 unless it was asked for; none
     * if the interrupt came too late.
     */
    const uint64_t *chain;
    unsigned length;
} Overflow;

typedef struct SamplerListener {
    void (*overflow)(void *opaque, const Overflow *overflow);
    /* Any record but a sample. */
    void (*record)(void *opaque, const struct perf_event_header *record);
} SamplerListener;

typedef struct Sampler Sampler;

/* It starts disabled. */
Sampler *sampler_new(const SamplerOptions *options, GError **error);
void sampler_free(Sampler *sampler);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sampler, sampler_free)

/* If it is, the sampler takes no hardware counter. */
bool sampler_is_clock(const Sampler *sampler);

void sampler_enable(Sampler *sampler, bool enable);
/* A paused sampler holds no counter, but still reports changes to tasks. */
void sampler_pause(Sampler *sampler, bool pause);

/*
 * Gives a thread events of its own, which signal it at each sample. The CPUs'
 * events go on sampling it too, so the caller has to drop those samples.
 */
bool sampler_follow(Sampler *sampler, pid_t tid, int signal, GError **error);
void sampler_unfollow(Sampler *sampler, pid_t tid);

/* When it is readable, a drain is due. */
int sampler_fd(const Sampler *sampler);
/* All but the start. */
ProfileHead sampler_head(const Sampler *sampler);

void sampler_drain(Sampler *sampler, const SamplerListener *listener,
                   void *opaque);

/* Once it is disabled, a sentence for each way in which samples went missing. */
GPtrArray *sampler_shortfalls(const Sampler *sampler);

#endif
