/* SPDX-License-Identifier: GPL-2.0-or-later */
/* doctor on a host: does what QEMU would do for a guest, on its own thread. */
#include <unistd.h>

#include "../guests/guests.h"
#include "broker/broker.h"
#include "checks.h"

static void check_kvm(void)
{
    if (access("/dev/kvm", F_OK)) {
        doctor_report(VERDICT_PROBLEM, "KVM", "there is no /dev/kvm, and "
                      "without it guests get no hardware events; enable "
                      "virtualization in the firmware, and load KVM");
    } else {
        doctor_report(VERDICT_OK, "KVM", "present");
    }
}

/* Probes the host too: through the broker, or else directly. */
static VPerfBroker *check_broker(const char *path, VPerfHost *host)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(VPerfBroker) broker =
        *path ? vperf_broker_connect(path, &error) : NULL;

    if (broker && vperf_broker_probe(broker, host, &error)) {
        doctor_report(VERDICT_OK, "broker", "answers at %s", path);
        return g_steal_pointer(&broker);
    }
    g_prefix_error(&error, "%s: ", path);
    doctor_report(VERDICT_NOTE, "broker", "%s. Without one, reads are slower, "
                  "and what follows holds for a QEMU with your privileges",
                  error ? error->message : "none asked for");
    vperf_host_probe(host);
    return NULL;
}

static void check_filler(VPerfBroker *broker)
{
    g_autoptr(GError) error = NULL;
    int pages = -1;

    /* Linux 6.2 loads the program, but only 6.9 can mark a thread for it. */
    if (vperf_broker_start_filler(broker, 1, &pages, &error) &&
        vperf_broker_bind_vcpu(broker, 0, gettid(), &error)) {
        doctor_report(VERDICT_OK, "filler", "runs in the kernel");
    } else {
        doctor_report(VERDICT_NOTE, "filler", "QEMU will fill the counter "
                      "pages, which is slower: %s", error->message);
    }
    vperf_close(&pages);
}

static void describe_pmu(VPerfBroker *broker, const VPerfHost *host)
{
    VPerfRoom room;

    if (!host->slots) {
        return;
    }
    doctor_report(VERDICT_OK, "PMU", "%s, %u counters%s", host->model,
                  host->slots, host->core_types > 1 ? ", two core types" : "");
    room = vperf_broker_room(broker, host, VPERF_BESIDE_PINNED);
    if (room.slots < host->slots || room.fixed_events != host->fixed_events) {
        doctor_report(VERDICT_NOTE, "pinned events", "the host keeps %u of its "
                      "counters from guests; if its NMI watchdog has one, "
                      "\"sysctl kernel.nmi_watchdog=0\" frees that",
                      host->slots - room.slots +
                      __builtin_popcount(host->fixed_events ^
                                         room.fixed_events));
    }
}

static void check_event(VPerfBroker *broker, const VPerfHost *host,
                        const char *name, VPerfEvent event)
{
    g_autoptr(GError) error = NULL;

    for (unsigned part = 0; part < vperf_host_parts(host, &event); part++) {
        int fd = broker ?
                 vperf_broker_open(broker, &event, 0, part, gettid(),
                                   (VPerfCodeRange) { 0 },
                                   &error) :
                 vperf_host_open(host, &event, part, gettid(), &error);

        if (fd < 0) {
            doctor_report(VERDICT_PROBLEM, name, "%s", error->message);
            return;
        }
        close(fd);
    }
    doctor_report(VERDICT_OK, name, "opens for a guest");
}

static void check_native_pmu(const Guest *guest, const char *label)
{
    const char *state = member_text(guest->device, "native-pmu");
    g_autofree char *subject = g_strconcat("cpu of ", label, NULL);

    if (!state) {
        doctor_report(VERDICT_NOTE, subject, "its QEMU is older than this "
                      "command, and on AMD leaves it KVM's PMU, past the "
                      "policy; shut the guest down and start it");
    } else if (g_str_equal(state, "requested")) {
        doctor_report(VERDICT_NOTE, subject, "it was given a PMU of its own "
                      "with pmu=on; the policy does not apply there");
    } else if (!g_str_equal(state, "off")) {
        doctor_report(VERDICT_PROBLEM, subject, "it has KVM's PMU, where "
                      "perf's usual events go, past the policy; %s",
                      g_str_equal(state, "until-reset") ?
                      "it booted under an older QEMU, so reboot it" :
                      "start it again with pmu=off in -cpu, or in libvirt with "
                      "<pmu state='off'/>");
    }
}

static void check_guest(const Guest *guest)
{
    g_autofree char *label = guest_label(guest);
    const char *driver = member_text(guest->device, "driver") ?: "unknown";
    const char *refusal = member_text(guest->device, "last-refusal");

    if (guest->error) {
        doctor_report(VERDICT_PROBLEM, label, "%s", guest->error);
    } else if (g_str_equal(driver, "ready")) {
        doctor_report(VERDICT_OK, label, "its driver is ready, %s a broker",
                      member_flag(guest->device, "broker") ? "with"
                                                           : "without");
    } else {
        doctor_report(VERDICT_NOTE, label, "its driver is %s; run "
                      "\"virtio-perf doctor\" in the guest", driver);
    }
    if (!guest->error) {
        check_native_pmu(guest, label);
    }
    if (refusal) {
        doctor_report(VERDICT_NOTE, label, "last refusal: %s", refusal);
    }
}

static void check_guests(void)
{
    g_auto(Guests) guests = {};

    guests_find(&guests);
    for (unsigned i = 0; i < guests.answered->len; i++) {
        check_guest(guests.answered->pdata[i]);
    }
    for (unsigned i = 0; i < guests.failed->len; i++) {
        check_guest(guests.failed->pdata[i]);
    }
    if (guests.foreign) {
        doctor_report(VERDICT_NOTE, "guests", "left out %u of other users; run "
                      "as root to check them", guests.foreign);
    } else if (!guests.answered->len && !guests.failed->len) {
        doctor_report(VERDICT_NOTE, "guests", "none has the device; give QEMU "
                      "\"-device virtio-perf-pci\"");
    }
}

void doctor_check_host(GArray *events, const char *broker_path)
{
    g_autoptr(VPerfBroker) broker = NULL;
    VPerfHost host;

    check_kvm();
    broker = check_broker(broker_path, &host);
    if (broker) {
        check_filler(broker);
    }
    describe_pmu(broker, &host);
    for (unsigned i = 0; i < events->len; i++) {
        const DoctorEvent *it = &g_array_index(events, DoctorEvent, i);

        check_event(broker, &host, it->name, it->event);
    }
    check_guests();
}
