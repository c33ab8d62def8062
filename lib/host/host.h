/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What this host can count, and its perf events. */
#ifndef VPERF_HOST_H
#define VPERF_HOST_H

#include <sys/types.h>

#include "../event/event.h"
#include "../page/page.h"
#include "../perf/perf.h"

/* The period of a sampling event that is not to sample for now. */
#define VPERF_PERIOD_NEVER (1ULL << 62)

/* Plain data: the broker sends it to its peers. */
typedef struct VPerfHost {
    uint64_t hardware_events;   /* bitmaps, by config, of what opens */
    uint64_t vcpu_events;
    /* General counters of the smallest core type, free or not; 0 if no PMU. */
    uint32_t slots;
    uint32_t core_types;        /* 1 to VPERF_MAX_CORE_TYPES */
    uint32_t pmu_types[VPERF_MAX_CORE_TYPES];   /* 0 if there is one type */
    uint32_t max_sample_rate;   /* kernel.perf_event_max_sample_rate */
    /* Set by a caller whose guest runs in user mode, as under TCG. */
    uint32_t guest_in_user_mode;
    char model[VIRTIO_PERF_MODEL_SIZE];
    /*
     * Hardware events, by config, that have a fixed counter beside the slots.
     */
    uint32_t fixed_events;
    uint32_t pipeline_width;    /* arm64's operations per cycle; 0 if unknown */
    /* Its PMU cannot tell a guest's work from its own, so it offers none. */
    uint32_t mixes_guest_and_host;
} VPerfHost;

#define VPERF_MIXED_PMU_TEXT "the host is itself a VM, whose PMU cannot tell " \
                             "a guest's work from the host's"

/* CPU models as perf's event tables name them; "" if there is no telling. */
char *vperf_host_model(void);
char *vperf_x86_model(const char *vendor, unsigned family, unsigned model);

/* Whether the CPU says that this machine is a VM, which only x86 does. */
bool vperf_has_hypervisor(void);

/* Opens and closes events to find out, so it takes a while. */
void vperf_host_probe(VPerfHost *host);

#define VPERF_MAX_FIT 32

/* A question to the host's PMU. Plain data: the broker gets it from peers. */
typedef struct VPerfFit {
    uint32_t count;
    uint32_t reserved;
    VPerfEvent events[VPERF_MAX_FIT];
} VPerfFit;

/* Appends an event so many times. False if some found no room. */
bool vperf_fit_add(VPerfFit *fit, VPerfEvent event, unsigned times);

/* Appends events that can use any of the host's slots, but no fixed counter. */
bool vperf_fit_add_general(VPerfFit *fit, const VPerfHost *host,
                           unsigned times);

/*
 * Takes the events in order, and returns the bitmap of those that can run
 * together with the ones that it has kept so far, on every core type, if
 * nothing else uses the PMU. None of them runs.
 */
uint32_t vperf_host_fit(const VPerfHost *host, const VPerfFit *fit);

/* What a PMU has room for. */
typedef struct VPerfRoom {
    uint32_t slots;
    uint32_t fixed_events;
} VPerfRoom;

typedef enum VPerfBeside {
    VPERF_BESIDE_NOTHING,
    VPERF_BESIDE_ALL,       /* every event that outranks a guest's now */
    VPERF_BESIDE_PINNED,    /* only the pinned ones, such as the NMI watchdog */
} VPerfBeside;

/*
 * To tell pinned events from others, it must displace the others on one CPU for
 * a few milliseconds. It does so at most once for each change in the host's use
 * of the PMU, however often it is asked.
 */
VPerfRoom vperf_host_room(const VPerfHost *host, VPerfBeside beside);

/* How many host events one counter takes on one vCPU. */
static inline unsigned vperf_host_parts(const VPerfHost *host,
                                        const VPerfEvent *event)
{
    return vperf_event_needs_slot(event) ? host->core_types : 1;
}

/*
 * Opens one part of a valid event on a thread, disabled and not pinned, and
 * returns its descriptor or -1. read() gives value, time enabled and time
 * running. A sampling event starts at VPERF_PERIOD_NEVER and wakes up for
 * each sample, which holds PERF_SAMPLE_CPU and PERF_SAMPLE_READ, nothing else.
 */
int vperf_host_open(const VPerfHost *host, const VPerfEvent *event,
                    unsigned part, pid_t thread, GError **error);

/*
 * The same for part 0, but each sample starts with PERF_SAMPLE_IP, which can be
 * the host's. The caller must attach a filter, which finds tag in sig_data.
 */
int vperf_host_open_unfiltered(const VPerfHost *host, const VPerfEvent *event,
                               uint64_t tag, pid_t thread, GError **error);

typedef struct VPerfCoreType {
    uint32_t pmu_type;
    int lowest_cpu;
} VPerfCoreType;

/*
 * Every type of core, also beyond VPERF_MAX_CORE_TYPES. If all cores are alike,
 * there is one, whose pmu_type is 0.
 */
GArray *vperf_core_types(void);

/* The attributes that vperf_host_open() asks the kernel for. */
bool vperf_host_attr(const VPerfHost *host, const VPerfEvent *event,
                     uint32_t pmu_type, struct perf_event_attr *attr,
                     GError **error);

/* For trying an event out on the calling thread, with the least privilege. */
bool vperf_host_trial_attr(const VPerfHost *host, VPerfEvent event,
                           unsigned part, struct perf_event_attr *attr);

bool vperf_cpu_is_online(int cpu);

/* One counter of a guest on one vCPU: a host event for each type of core. */
typedef struct VPerfHostCounter {
    VPerfEvent event;
    unsigned parts;
    int fds[VPERF_MAX_CORE_TYPES];
    bool enabled;
    VPerfCount base;        /* what earlier host events counted */
} VPerfHostCounter;

/* Closes the descriptors. */
void vperf_host_counter_free(VPerfHostCounter *counter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VPerfHostCounter, vperf_host_counter_free)

void vperf_host_counter_enable(VPerfHostCounter *counter, bool enable);
void vperf_host_counter_set_period(VPerfHostCounter *counter, uint64_t period);

/* Sets the value and the times, or nothing if the host's kernel fails. */
bool vperf_host_counter_read(const VPerfHostCounter *counter,
                             struct virtio_perf_reading *reading);

#endif
