/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An event on a CPU outranks a guest's, which is on a thread. The kernel's
 * multiplexing would fill every counter with ours, so to leave some alone we
 * multiplex by ourselves.
 */
#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../common/common.h"
#include "counters.h"
#include "host/host.h"

/* What a ratio needs. */
#define PAIR 2
/* Where there is no interval, or a long one, a run may yet be this short. */
#define MAX_ROUND_MS 1000

struct Counters {
    Tally *tally;
    GPtrArray *events;      /* for each that opened, an array of descriptors */
    /* Those whose turn it is: so many from the first on, in a circle. */
    unsigned first;
    unsigned limit;
    bool is_counting;
    Reserve *reserve;       /* NULL unless the limit is a host-reserve */
    unsigned free_slots;    /* beside the host's pinned events, at the start */
    unsigned round_ms;      /* the time in which each event must have a turn */
    unsigned timer;
};

static const char *refusal_text(const VPerfHost *host, int cause)
{
    switch (cause) {
    case EACCES:
    case EPERM:
        return "no privilege to open perf events; run as root";
    case EBUSY:
        return "a VM with KVM's mediated PMU keeps the counters";
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return "out of memory or file descriptors";
    }
    if (host->mixes_guest_and_host) {
        return VPERF_MIXED_PMU_TEXT;
    }
    return host->slots ? "the host's PMU lacks the event"
                       : "the host has no PMU";
}

/* Of a hybrid CPU's PMUs, one serves this CPU. Sets errno. */
static int open_on_cpu(const VPerfHost *host, const GArray *core_types,
                       const VPerfEvent *event, unsigned cpu)
{
    int fd = -1;

    errno = ENOENT;
    for (unsigned i = 0; i < core_types->len && fd < 0; i++) {
        uint32_t pmu_type = g_array_index(core_types, VPerfCoreType, i).pmu_type;
        struct perf_event_attr attr;

        if (vperf_host_attr(host, event, pmu_type, &attr, NULL)) {
            attr.remove_on_exec = 0;
            fd = vperf_perf_event_open(&attr, -1, cpu, -1);
        }
    }
    return fd;
}

static void close_element(void *fd)
{
    close(*(int *)fd);
}

/* A guest's time on a CPU where it does not open is time not counted. */
static void open_event(Counters *counters, const GArray *core_types,
                       Events *events, unsigned index)
{
    g_autoptr(GArray) fds = g_array_new(false, false, sizeof(int));
    Event *event = &events->list[index];
    int cause = 0;

    g_array_set_clear_func(fds, close_element);
    for (unsigned cpu = 0; cpu < tally_cpus(counters->tally); cpu++) {
        int fd = open_on_cpu(&events->host, core_types, &event->event, cpu);

        if (fd >= 0 && tally_add_event(counters->tally, cpu, index, fd)) {
            g_array_append_val(fds, fd);
            continue;
        }
        cause = cause ?: errno;
        vperf_close(&fd);
    }
    if (fds->len) {
        g_ptr_array_add(counters->events, g_steal_pointer(&fds));
    } else {
        event->refusal = refusal_text(&events->host, cause);
    }
}

Counters *counters_new(Events *events, Tally *tally, unsigned interval_ms)
{
    g_autoptr(GArray) core_types = vperf_core_types();
    Counters *counters = g_new0(Counters, 1);

    counters->tally = tally;
    counters->free_slots = vperf_host_room(&events->host,
                                           VPERF_BESIDE_PINNED).slots;
    counters->round_ms = MIN(interval_ms ?: MAX_ROUND_MS, MAX_ROUND_MS);
    counters->events =
        g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (unsigned i = 0; i < events->count; i++) {
        open_event(counters, core_types, events, i);
    }
    return counters;
}

static void set_counting(Counters *counters, bool is_counting)
{
    unsigned long request = is_counting ? PERF_EVENT_IOC_ENABLE
                                        : PERF_EVENT_IOC_DISABLE;

    counters->is_counting = is_counting;
    for (unsigned i = 0; i < counters->limit; i++) {
        const GArray *fds = counters->events->pdata[(counters->first + i) %
                                                    counters->events->len];

        for (unsigned cpu = 0; cpu < fds->len; cpu++) {
            ioctl(g_array_index(fds, int, cpu), request, 0);
        }
    }
}

static void stop(Counters *counters)
{
    g_clear_handle_id(&counters->timer, g_source_remove);
    set_counting(counters, false);
    g_clear_pointer(&counters->reserve, reserve_leave);
}

void counters_free(Counters *counters)
{
    stop(counters);
    g_ptr_array_unref(counters->events);
    g_free(counters);
}

static gboolean take_turn(void *opaque)
{
    Counters *counters = opaque;
    Reserve *reserve = counters->reserve;
    bool is_shared = reserve && reserve_is_shared(reserve);

    if (is_shared || counters->limit < counters->events->len) {
        tally_set_taking_turns(counters->tally, true);
        if (counters->is_counting) {
            set_counting(counters, false);
            counters->first = (counters->first + counters->limit) %
                              counters->events->len;
        }
    }
    if ((!reserve || reserve_take_turn(reserve, is_shared)) &&
        !counters->is_counting) {
        set_counting(counters, true);
    }
    return G_SOURCE_CONTINUE;
}

/*
 * A turn interrupts each CPU twice for each counter, so it lasts a millisecond
 * for each such pair, if every event then still has a turn in every report.
 */
static unsigned turn_ms(const Counters *counters)
{
    unsigned turns = (counters->events->len + counters->limit - 1) /
                     counters->limit;
    unsigned cheap_ms = MAX(tally_cpus(counters->tally) * counters->limit,
                            RESERVE_TURN_MS);

    /* Another command may have every other turn at a reserve. */
    turns *= counters->reserve ? 2 : 1;
    return CLAMP(counters->round_ms / (turns + 1), 1, cheap_ms);
}

static void set_limit(Counters *counters, unsigned limit, bool is_reserve)
{
    limit = MIN(limit, counters->events->len);
    if (!limit ||
        (limit == counters->limit && is_reserve == !!counters->reserve)) {
        return;
    }
    stop(counters);
    counters->first = 0;
    counters->limit = limit;
    counters->reserve = is_reserve ? reserve_join() : NULL;
    tally_set_taking_turns(counters->tally, false);
    take_turn(counters);
    if (is_reserve || limit < counters->events->len) {
        counters->timer = g_timeout_add(turn_ms(counters), take_turn, counters);
    }
}

void counters_set_limit(Counters *counters, unsigned limit)
{
    set_limit(counters, limit, false);
}

void counters_spare(Counters *counters, const GPtrArray *guests)
{
    unsigned smallest = reserve_smallest(guests, NULL);

    if (smallest != RESERVE_NONE || !guests->len) {
        set_limit(counters, smallest, smallest != RESERVE_NONE);
    } else {
        /* With no reserve its counts are scaled, but it must have some. */
        set_limit(counters, MAX(counters->free_slots, 2 * PAIR) - PAIR, false);
    }
}
