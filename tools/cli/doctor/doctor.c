/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf doctor: its arguments, and whether this is a host or a guest. */
#include <unistd.h>

#include "../common/common.h"
#include "../guests/guests.h"
#include "broker/broker.h"
#include "checks.h"
#include "doctor.h"

static bool is_virtual_machine(void)
{
#ifdef __x86_64__
    return vperf_has_hypervisor();
#else
    g_autoptr(GDir) devices = g_dir_open("/sys/bus/virtio/devices", 0, NULL);

    return devices && g_dir_read_name(devices);
#endif
}

/* A VM can be a host too. The broker's socket alone comes with our package. */
static bool seems_to_be_host(void)
{
    bool can_serve = !access(VPERF_BROKER_SOCKET, F_OK) &&
                     !access("/dev/kvm", F_OK);

    return !doctor_has_device() &&
           (guests_exist() || can_serve || !is_virtual_machine());
}

static GArray *parse_events(char **names)
{
    static const char *const usual[] = {
        "cycles", "instructions", "vcpu_clock", NULL
    };
    GArray *events = g_array_new(FALSE, FALSE, sizeof(DoctorEvent));

    for (const char *const *name = *names ? (const char *const *)names : usual;
         *name; name++) {
        DoctorEvent event = { *name };

        if (!doctor_find_event(*name, &event.event)) {
            g_autofree char *message =
                g_strdup_printf("\"%s\" is not an event of this CPU; give a "
                                "name from \"perf list\", or a raw code such "
                                "as r1a3", *name);

            cli_usage_error(message);
        }
        g_array_append_val(events, event);
    }
    return events;
}

int cli_doctor(int argc, char **argv)
{
    gboolean host = FALSE, guest = FALSE, verify = FALSE;
    g_autofree char *broker = NULL;
    const GOptionEntry options[] = {
        { "host", 0, 0, G_OPTION_ARG_NONE, &host,
          "Check this machine as a host" },
        { "guest", 0, 0, G_OPTION_ARG_NONE, &guest,
          "Check this machine as a guest" },
        { "verify", 0, 0, G_OPTION_ARG_NONE, &verify,
          "In a guest, count loops whose results are known" },
        { "broker", 0, 0, G_OPTION_ARG_FILENAME, &broker,
          "On a host, the broker's socket; empty for none", "PATH" },
        { NULL }
    };
    g_autoptr(GArray) events = NULL;

    cli_parse(&argc, &argv, options, 0, G_MAXINT);
    host |= broker != NULL;
    guest |= verify;
    if (host && guest) {
        cli_usage_error("--host and --broker are for a host, and --guest and "
                        "--verify for a guest");
    }
    if (verify && argc > 1) {
        cli_usage_error("--verify chooses its own events");
    }
    events = parse_events(argv + 1);

    if (host || (!guest && seems_to_be_host())) {
        cli_print("Checking this machine as a host%s.",
                  host ? "" : " (or say --guest)");
        doctor_check_host(events, broker ?: VPERF_BROKER_SOCKET);
    } else {
        cli_print("Checking this machine as a guest%s.",
                  guest ? "" : " (or say --host)");
        if (doctor_check_driver()) {
            if (verify) {
                doctor_verify();
            } else {
                doctor_check_guest(events);
            }
        }
    }
    return doctor_exit_status();
}
