/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An event on a CPU outranks a guest's, which is on a thread. The kernel's
 * multiplexing would fill every counter with ours, so to leave some alone we
 * multiplex by ourselves.
 */
#include <errno.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "counters.h"
#include "host-internal.h"

/* What a ratio needs. */
#define PAIR 2
#define MIN_TURN_MS 50

struct Counters {
    Tally *tally;
    GPtrArray *events;      /* for each that opened, an array of descriptors */
    /* Those that count: as many as are enabled, from the first, in a circle. */
    unsigned first;
    unsigned enabled;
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
    return host->slots ? "the host's PMU lacks the event"
                       : "the host has no PMU";
}

/* Of a hybrid CPU's PMUs, one serves this CPU. Sets errno. */
static int open_on_cpu(const VPerfHost *host, const VPerfEvent *event,
                       unsigned cpu)
{
    int fd = -1;

    errno = ENOENT;
    for (unsigned part = 0; part < host->core_types && fd < 0; part++) {
        struct perf_event_attr attr;

        if (vperf_host_attr(host, event, part, &attr, NULL)) {
            attr.remove_on_exec = 0;
            fd = syscall(SYS_perf_event_open, &attr, -1, cpu, -1,
                         PERF_FLAG_FD_CLOEXEC);
        }
    }
    return fd;
}

static void close_element(void *fd)
{
    close(*(int *)fd);
}

/* A guest's time on a CPU where it does not open is time not counted. */
static void open_event(Counters *counters, Events *events, unsigned index)
{
    g_autoptr(GArray) fds = g_array_new(false, false, sizeof(int));
    Event *event = &events->list[index];
    int cause = 0;

    g_array_set_clear_func(fds, close_element);
    for (unsigned cpu = 0; cpu < tally_cpus(counters->tally); cpu++) {
        int fd = open_on_cpu(&events->host, &event->event, cpu);

        if (fd >= 0 && tally_add_event(counters->tally, cpu, index, fd)) {
            g_array_append_val(fds, fd);
            continue;
        }
        cause = cause ?: errno;
        if (fd >= 0) {
            close(fd);
        }
    }
    if (fds->len) {
        g_ptr_array_add(counters->events, g_steal_pointer(&fds));
    } else {
        event->refusal = refusal_text(&events->host, cause);
    }
}

Counters *counters_new(Events *events, Tally *tally)
{
    Counters *counters = g_new0(Counters, 1);

    counters->tally = tally;
    counters->events =
        g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (unsigned i = 0; i < events->count; i++) {
        open_event(counters, events, i);
    }
    return counters;
}

void counters_free(Counters *counters)
{
    g_clear_handle_id(&counters->timer, g_source_remove);
    g_ptr_array_unref(counters->events);
    g_free(counters);
}

static void switch_enabled(const Counters *counters, unsigned long request)
{
    for (unsigned i = 0; i < counters->enabled; i++) {
        const GArray *fds = counters->events->pdata[(counters->first + i) %
                                                    counters->events->len];

        for (unsigned cpu = 0; cpu < fds->len; cpu++) {
            ioctl(g_array_index(fds, int, cpu), request, 0);
        }
    }
}

static gboolean take_turn(void *opaque)
{
    Counters *counters = opaque;

    switch_enabled(counters, PERF_EVENT_IOC_DISABLE);
    counters->first = (counters->first + counters->enabled) %
                      counters->events->len;
    switch_enabled(counters, PERF_EVENT_IOC_ENABLE);
    return G_SOURCE_CONTINUE;
}

void counters_set_limit(Counters *counters, unsigned limit)
{
    bool taking_turns = limit < counters->events->len;

    limit = MIN(limit, counters->events->len);
    if (limit == counters->enabled) {
        return;
    }
    g_clear_handle_id(&counters->timer, g_source_remove);
    switch_enabled(counters, PERF_EVENT_IOC_DISABLE);
    counters->first = 0;
    counters->enabled = limit;
    tally_set_taking_turns(counters->tally, taking_turns);
    switch_enabled(counters, PERF_EVENT_IOC_ENABLE);
    if (taking_turns) {
        /* A millisecond for each pair of interrupts that a turn sends. */
        unsigned turn_ms = tally_cpus(counters->tally) * limit;

        counters->timer = g_timeout_add(MAX(turn_ms, MIN_TURN_MS), take_turn,
                                        counters);
    }
}

unsigned counters_limit_for(const VPerfHost *host, const GPtrArray *guests)
{
    uint64_t smallest = NO_COUNTER_LIMIT;

    for (unsigned i = 0; i < guests->len; i++) {
        const Guest *guest = guests->pdata[i];
        uint64_t reserve = member_number(member_object(guest->device, "limits"),
                                         "host-reserve");

        if (reserve) {
            smallest = MIN(smallest, reserve);
        }
    }
    if (smallest != NO_COUNTER_LIMIT || !guests->len) {
        return smallest;
    }
    /* With no reserve a guest's counts are scaled, but it must have some. */
    return MAX(host->slots, 2 * PAIR) - PAIR;
}
