/* SPDX-License-Identifier: GPL-2.0-or-later */
/* doctor in a guest: finds device and driver, and tries events as perf does. */
#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "checks.h"
#include "perf/perf.h"

#define PCI_DEVICES "/sys/bus/pci/devices"
#define PCI_VENDOR_VIRTIO 0x1af4
#define PCI_DEVICE_VIRTIO_PERF (0x1040 + VIRTIO_ID_PERF)
#define PMU_DIRECTORY "/sys/bus/event_source/devices/virtio_perf"
#define CPU_PMU_DIRECTORY "/sys/bus/event_source/devices/cpu"

/* In the driver's config2, beside the kind of event. */
#define HYPERVISOR_TERM (1 << 2)

/* Others may hold the counters for a moment. */
#define COUNT_ATTEMPTS 3

static uint64_t read_number(const char *directory, const char *name)
{
    g_autofree char *text = doctor_read(directory, name);

    return text ? g_ascii_strtoull(text, NULL, 0) : 0;
}

static char *find_device(void)
{
    g_autoptr(GDir) devices = g_dir_open(PCI_DEVICES, 0, NULL);
    const char *name;

    while (devices && (name = g_dir_read_name(devices))) {
        g_autofree char *path = g_build_filename(PCI_DEVICES, name, NULL);

        if (read_number(path, "vendor") == PCI_VENDOR_VIRTIO &&
            read_number(path, "device") == PCI_DEVICE_VIRTIO_PERF) {
            return g_strdup(name);
        }
    }
    return NULL;
}

bool doctor_has_device(void)
{
    g_autofree char *address = find_device();

    return address;
}

/* The PMU outlives an unbound device, so it proves nothing. */
static bool driver_is_bound(void)
{
    g_autoptr(GDir) driver =
        g_dir_open("/sys/bus/virtio/drivers/virtio_perf", 0, NULL);
    const char *name;

    while (driver && (name = g_dir_read_name(driver))) {
        if (g_str_has_prefix(name, "virtio")) {
            return true;
        }
    }
    return false;
}

bool doctor_check_driver(void)
{
    g_autofree char *address = find_device();
    g_autofree char *model = doctor_read(PMU_DIRECTORY, "host_model");

    if (!address) {
        doctor_report(VERDICT_PROBLEM, "device", "no device: this VM has no "
                      "virtio-perf device; ask the host's operator for "
                      "\"-device virtio-perf-pci\"");
        return false;
    }
    doctor_report(VERDICT_OK, "device", "at PCI address %s", address);

    if (!driver_is_bound()) {
        doctor_report(VERDICT_PROBLEM, "driver", "no driver: %s",
                      access("/sys/module/virtio_perf", F_OK) ?
                      "the module is not loaded; run \"modprobe virtio_perf\"" :
                      "the module has not taken the device; \"dmesg\" says why");
        return false;
    }
    doctor_report(VERDICT_OK, "driver", "ready, with %" G_GUINT64_FORMAT
                  " hardware counters, on host model %s",
                  read_number(PMU_DIRECTORY, "slots"),
                  model && *model ? model : "unknown");
    return true;
}

/* The errno is ours alone. The driver's text may be for somebody else's try. */
static char *host_refusal(const char *kind)
{
    g_autofree char *last = doctor_read(PMU_DIRECTORY, "last_refusal");

    if (last && g_str_has_prefix(last, kind)) {
        return g_steal_pointer(&last);
    }
    return g_strconcat(kind, ": \"dmesg\" may say why", NULL);
}

static char *explain_open_failure(int cause)
{
    g_autofree char *paranoid = NULL;

    switch (cause) {
    case ENXIO:
        return host_refusal("denied");
    case ENOENT:
        return host_refusal("host cannot count");
    case ENOSPC:
        return host_refusal("over limit");
    case EACCES:
    case EPERM:
        paranoid = doctor_read("/proc/sys/kernel", "perf_event_paranoid");
        return g_strdup_printf("no permission in this guest, where "
                               "kernel.perf_event_paranoid is %s; run as root, "
                               "or set it to 2 or less", paranoid ?: "unknown");
    default:
        return g_strdup_printf("cannot open it: %s; \"dmesg\" may say why",
                               g_strerror(cause));
    }
}

/* By way of virtio_perf, as "cpu" may be a native PMU. */
static int open_event(const VPerfEvent *event)
{
    bool with_host = event->flags & VIRTIO_PERF_EVENT_HOST;
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = read_number(PMU_DIRECTORY, "type"),
        .config = event->config,
        .config2 = event->type | (with_host ? HYPERVISOR_TERM : 0),
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                       PERF_FORMAT_TOTAL_TIME_RUNNING,
        .disabled = 1,
        .exclude_kernel = !with_host,
        .exclude_hv = 1,
    };

    /* Type 0 would be the generic hardware events. */
    if (!attr.type) {
        errno = ENODEV;
        return -1;
    }
    return vperf_perf_event_open(&attr, 0, -1, -1);
}

char *doctor_count(const VPerfEvent *event, Workload *workload,
                   const void *opaque, uint64_t *count)
{
    for (int attempt = 0; attempt < COUNT_ATTEMPTS; attempt++) {
        struct {
            uint64_t value, enabled, running;
        } reading;
        int fd = open_event(event);
        bool whole;

        if (fd < 0) {
            return explain_open_failure(errno);
        }
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        workload(opaque);
        ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
        whole = read(fd, &reading, sizeof(reading)) == sizeof(reading) &&
                reading.running && reading.running == reading.enabled;
        close(fd);
        if (whole) {
            *count = reading.value;
            return NULL;
        }
    }
    return g_strdup("counters busy: it opens, but is not counted all the time; "
                    "stop other profilers in this guest, or ask the host's "
                    "operator what holds the counters");
}

static void check_cpu_pmu(void)
{
    if (!access(CPU_PMU_DIRECTORY "/format/vcpu_clock", F_OK)) {
        doctor_report(VERDICT_OK, "cpu", "perf's usual events are the device's");
    } else if (read_number(PMU_DIRECTORY, "native_pmu_requested")) {
        doctor_report(VERDICT_NOTE, "cpu", "the host's operator has given this "
                      "VM a PMU of its own, and perf's usual events go there; "
                      "the device's are vcpu_cycles and vcpu_instructions");
    } else {
        doctor_report(VERDICT_PROBLEM, "cpu", "this VM also has KVM's PMU, and "
                      "perf's usual events go there instead of to the device; "
                      "ask the host's operator to start the VM again with "
                      "pmu=off");
    }
}

/* Before our own tries change any of it. */
static void describe_history(void)
{
    g_autofree char *refusal = doctor_read(PMU_DIRECTORY, "last_refusal");
    uint64_t requests = read_number(PMU_DIRECTORY, "throttled_requests");
    uint64_t samples = read_number(PMU_DIRECTORY, "throttled_samples");

    if (refusal && *refusal) {
        doctor_report(VERDICT_NOTE, "last refusal", "%s", refusal);
    }
    if (requests) {
        doctor_report(VERDICT_NOTE, "requests", "over limit: the host has "
                      "delayed %" G_GUINT64_FORMAT "; open fewer events, or ask "
                      "for more in [limits] requests-per-second", requests);
    }
    if (samples) {
        doctor_report(VERDICT_NOTE, "samples", "over limit: the host has "
                      "throttled %" G_GUINT64_FORMAT "; sample less often, or "
                      "ask for more in [limits] samples-per-vcpu-second",
                      samples);
    }
}

static void spin_briefly(const void *opaque)
{
    gint64 end = g_get_monotonic_time() + G_TIME_SPAN_MILLISECOND;

    while (g_get_monotonic_time() < end) {
        /* Only the running time matters. */
    }
}

void doctor_check_guest(GArray *events)
{
    check_cpu_pmu();
    describe_history();
    for (unsigned i = 0; i < events->len; i++) {
        const DoctorEvent *it = &g_array_index(events, DoctorEvent, i);
        uint64_t count;
        g_autofree char *obstacle =
            doctor_count(&it->event, spin_briefly, NULL, &count);

        doctor_report(obstacle ? VERDICT_PROBLEM : VERDICT_OK, it->name, "%s",
                      obstacle ?: "counts");
    }
}
