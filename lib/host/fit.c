/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Which events the host's PMU can count at once. Only the kernel knows which
 * counters each event may use and which are taken, so this builds a trial group
 * and asks it.
 */
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "host.h"

/* Intel has a fixed counter for each of these, and arm64 for the first. */
static const unsigned may_be_fixed[] = {
    VIRTIO_PERF_HW_CYCLES,
    VIRTIO_PERF_HW_INSTRUCTIONS,
    VIRTIO_PERF_HW_REF_CYCLES,
};

#define MAX_SLOTS (VPERF_MAX_FIT - G_N_ELEMENTS(may_be_fixed))
/* Bounds the work that a flood of questions can cause. */
#define LOOK_INTERVAL_US (50 * G_TIME_SPAN_MILLISECOND)

typedef struct Trial {
    VPerfBeside beside;
    int cpu;                /* -1 for the calling thread */
    unsigned size;
    int fds[VPERF_MAX_FIT]; /* the leader's first */
} Trial;

/*
 * Without room, a pinned group reads as an empty file, and another one waits.
 */
static bool is_running(const Trial *trial)
{
    VPerfCount first, second;

    return read(trial->fds[0], &first, sizeof(first)) > 0 &&
           read(trial->fds[0], &second, sizeof(second)) > 0 &&
           (trial->beside == VPERF_BESIDE_PINNED ||
            second.time_running > first.time_running);
}

/*
 * As a member opens, the kernel checks that the group fits an empty PMU. That
 * check skips disabled members, and on arm64 a leader that is never enabled.
 */
static bool join(Trial *trial, struct perf_event_attr attr)
{
    bool is_leader = !trial->size;
    bool must_run = trial->beside != VPERF_BESIDE_NOTHING;
    int fd;

    attr.pinned = is_leader && trial->beside == VPERF_BESIDE_PINNED;
    attr.disabled = attr.enable_on_exec = is_leader && !must_run;
    fd = vperf_perf_event_open(&attr, trial->cpu < 0 ? 0 : -1, trial->cpu,
                               is_leader ? -1 : trial->fds[0]);
    if (fd < 0 && errno == EACCES && is_leader && trial->cpu >= 0) {
        trial->cpu = -1;
        fd = vperf_perf_event_open(&attr, 0, -1, -1);
    }
    if (fd < 0) {
        return false;
    }
    trial->fds[trial->size] = fd;
    if (!must_run || is_running(trial)) {
        trial->size++;
        return true;
    }
    close(fd);
    if (!is_leader) {
        ioctl(trial->fds[0], PERF_EVENT_IOC_DISABLE, 0);
        ioctl(trial->fds[0], PERF_EVENT_IOC_ENABLE, 0);
    }
    return false;
}

/* On a hybrid CPU, this thread may be on a core of the wrong type. */
static int choose_cpu(const VPerfHost *host, VPerfBeside beside, unsigned part)
{
    g_autoptr(GArray) types = NULL;

    if (host->core_types == 1 || beside == VPERF_BESIDE_NOTHING) {
        return -1;
    }
    types = vperf_core_types();
    return part < types->len ?
           g_array_index(types, VPerfCoreType, part).lowest_cpu : -1;
}

static uint32_t fit_core_type(const VPerfHost *host, const VPerfFit *fit,
                              VPerfBeside beside, unsigned part)
{
    Trial trial = { beside, choose_cpu(host, beside, part) };
    const VPerfEvent *refused = NULL;
    uint32_t kept = 0;

    for (unsigned i = 0; i < fit->count; i++) {
        const VPerfEvent *event = &fit->events[i];
        struct perf_event_attr attr;

        if (refused && !memcmp(refused, event, sizeof(*event))) {
            continue;
        }
        if (vperf_host_trial_attr(host, *event, part, &attr) &&
            join(&trial, attr)) {
            kept |= 1U << i;
        } else {
            refused = event;
        }
    }
    while (trial.size) {
        close(trial.fds[--trial.size]);
    }
    return kept;
}

static uint32_t fit_beside(const VPerfHost *host, const VPerfFit *fit,
                           VPerfBeside beside)
{
    uint32_t kept = UINT32_MAX;

    for (unsigned part = 0; part < host->core_types; part++) {
        kept &= fit_core_type(host, fit, beside, part);
    }
    return kept;
}

uint32_t vperf_host_fit(const VPerfHost *host, const VPerfFit *fit)
{
    return fit_beside(host, fit, VPERF_BESIDE_NOTHING);
}

/* Once the slots are full, only an event with a fixed counter still fits. */
static VPerfRoom measure_room(const VPerfHost *host, VPerfBeside beside)
{
    VPerfFit fit = { 0 };
    VPerfRoom room;
    uint32_t kept;

    vperf_fit_add_general(&fit, host, MAX_SLOTS);
    for (unsigned i = 0; i < G_N_ELEMENTS(may_be_fixed); i++) {
        VPerfEvent event = { VIRTIO_PERF_TYPE_HARDWARE, 0, may_be_fixed[i] };

        if (beside == VPERF_BESIDE_NOTHING ||
            host->fixed_events & (1U << event.config)) {
            vperf_fit_add(&fit, event, 1);
        }
    }
    kept = fit_beside(host, &fit, beside);
    room = (VPerfRoom) { __builtin_popcount(kept & ((1U << MAX_SLOTS) - 1)) };
    for (unsigned i = MAX_SLOTS; i < VPERF_MAX_FIT; i++) {
        room.fixed_events |= ((kept >> i) & 1) << fit.events[i].config;
    }
    return room;
}

VPerfRoom vperf_host_room(const VPerfHost *host, VPerfBeside beside)
{
    static GMutex lock;     /* guards the other statics */
    static VPerfRoom idle, unpinned;
    static bool knows_unpinned;
    static int64_t next_look;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    VPerfRoom whole = { host->slots, host->fixed_events };

    if (beside == VPERF_BESIDE_NOTHING) {
        return measure_room(host, beside);
    }
    if (g_get_monotonic_time() >= next_look) {
        VPerfRoom now = measure_room(host, VPERF_BESIDE_ALL);

        knows_unpinned &= !memcmp(&now, &idle, sizeof(now));
        idle = now;
        next_look = g_get_monotonic_time() + LOOK_INTERVAL_US;
    }
    if (beside == VPERF_BESIDE_ALL || !memcmp(&idle, &whole, sizeof(idle))) {
        return idle;
    }
    if (!knows_unpinned) {
        unpinned = measure_room(host, beside);
        knows_unpinned = true;
    }
    return unpinned;
}
