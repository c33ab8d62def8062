/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finds out what the host can count, by trying. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "host.h"

#define MAX_SAMPLE_RATE_PATH "/proc/sys/kernel/perf_event_max_sample_rate"
#define KERNEL_DEFAULT_SAMPLE_RATE 100000

/* What to offer while the PMU is too busy to tell; too many only multiplex. */
#define USUAL_SLOTS 4

/* Time on a type beyond VPERF_MAX_CORE_TYPES shows as time not counted. */
static void find_core_types(VPerfHost *host)
{
    g_autoptr(GArray) types = vperf_core_types();

    host->core_types = MIN(types->len, VPERF_MAX_CORE_TYPES);
    for (unsigned i = 0; i < host->core_types; i++) {
        host->pmu_types[i] = g_array_index(types, VPerfCoreType, i).pmu_type;
    }
}

static bool has_hardware_event(const VPerfHost *host, unsigned config)
{
    VPerfEvent event = { .type = VIRTIO_PERF_TYPE_HARDWARE, .config = config };

    for (unsigned part = 0; part < host->core_types; part++) {
        struct perf_event_attr attr;
        int fd;

        vperf_host_trial_attr(host, event, part, &attr);
        fd = vperf_perf_event_open(&attr, 0, -1, -1);
        if (fd >= 0) {
            close(fd);
        } else if (errno != EBUSY) {
            return false;
        }
    }
    return true;
}

static bool has_vcpu_event(const VPerfHost *host, unsigned config)
{
    VPerfEvent event = { .type = VIRTIO_PERF_TYPE_VCPU, .config = config };
    struct perf_event_attr attr;
    int fd;

    if (!vperf_host_attr(host, &event, 0, &attr, NULL)) {
        return false;
    }
    /*
     * Trying a tracepoint patches the host's kernel twice and waits for RCU.
     * Counting one needs just the privilege that counting switches does.
     */
    if (attr.type == PERF_TYPE_TRACEPOINT) {
        event.config = VIRTIO_PERF_VCPU_SWITCHES;
    }
    fd = vperf_host_open(host, &event, 0, 0, NULL);
    return fd >= 0 && !close(fd);
}

/*
 * AMD keeps a counter to guests by a bit of its register, which the PMU that
 * KVM emulates drops in silence. Then such a counter counts this thread.
 */
static bool mixes_guest_and_host(const VPerfHost *host)
{
    VPerfEvent event = {
        VIRTIO_PERF_TYPE_HARDWARE, VIRTIO_PERF_EVENT_USER,
        VIRTIO_PERF_HW_INSTRUCTIONS
    };
    struct perf_event_attr attr;
    VPerfCount count;
    bool has_counted;
    int fd;

    if (!vperf_has_hypervisor() || g_str_has_prefix(host->model, "Genuine")) {
        return false;
    }
    vperf_host_attr(host, &event, host->pmu_types[0], &attr, NULL);
    attr.disabled = 0;
    attr.pinned = 1;
    fd = vperf_perf_event_open(&attr, 0, -1, -1);
    if (fd < 0) {
        return false;
    }
    has_counted = read(fd, &count, sizeof(count)) > 0 && count.value;
    close(fd);
    return has_counted;
}

static uint32_t find_pipeline_width(void)
{
    g_autoptr(GDir) directory = g_dir_open(VPERF_PMU_DIRECTORY, 0, NULL);
    const char *name;
    uint64_t width;

    while (directory && (name = g_dir_read_name(directory))) {
        if (vperf_read_pmu_number(name, "caps/slots", &width)) {
            return width;
        }
    }
    return 0;
}

static void probe_pmu(VPerfHost *host)
{
    VPerfRoom room;

    host->mixes_guest_and_host = mixes_guest_and_host(host);
    if (host->mixes_guest_and_host) {
        return;
    }
    for (unsigned config = 0; config < VIRTIO_PERF_HW_COUNT; config++) {
        host->hardware_events |=
            (uint64_t)has_hardware_event(host, config) << config;
    }
    if (!host->hardware_events) {
        return;
    }
    room = vperf_host_room(host, VPERF_BESIDE_NOTHING);
    host->slots = room.slots ?: USUAL_SLOTS;
    host->fixed_events = room.slots ? room.fixed_events : 0;
    host->pipeline_width = find_pipeline_width();
}

void vperf_host_probe(VPerfHost *host)
{
    g_autofree char *model = vperf_host_model();
    uint64_t rate;

    memset(host, 0, sizeof(*host));
    g_strlcpy(host->model, model, sizeof(host->model));
    host->max_sample_rate = vperf_read_number(MAX_SAMPLE_RATE_PATH, &rate) ?
                            rate : KERNEL_DEFAULT_SAMPLE_RATE;
    find_core_types(host);
    probe_pmu(host);
    for (unsigned config = 0; config < VIRTIO_PERF_VCPU_COUNT; config++) {
        host->vcpu_events |= (uint64_t)has_vcpu_event(host, config) << config;
    }
}
