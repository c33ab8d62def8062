/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The requests that come through the control socket. */
#include "internal.h"

typedef struct Reload {
    VPerfDevice *device;
    int connection;
} Reload;

/* Takes both descriptors. The stream may be -1. */
static void reply(VPerfDevice *device, int connection, const char *error,
                  int stream)
{
    g_autoptr(GString) json = g_string_new("{");

    if (device->is_unplugged) {
        error = "this VM has no virtio-perf device any more";
    } else {
        vperf_json_add_text(json, "name", device->vm.config.name);
        vperf_json_add_text(json, "uuid", device->vm.config.uuid);
    }
    vperf_json_add_text(json, "error", error);
    if (!error) {
        g_autofree char *status = vperf_device_status(device);

        g_string_append_printf(json, "\"device\":%s", status);
    }
    vperf_json_end(json, "}");
    /* The socket's buffer is empty, so this does not block. */
    vperf_packet_send(connection, json->str, json->len, stream);
    vperf_close(&stream);
    close(connection);
}

static void reloaded(void *opaque, const GError *error)
{
    g_autofree Reload *reload = opaque;

    reply(reload->device, reload->connection, error ? error->message : NULL,
          -1);
}

void vperf_serve_operator(void *opaque, const char *request, int connection)
{
    g_autoptr(GError) error = NULL;
    VPerfDevice *device = opaque;

    if (g_str_equal(request, VPERF_CONTROL_STATUS)) {
        reply(device, connection, NULL, -1);
    } else if (g_str_equal(request, VPERF_CONTROL_RELOAD)) {
        Reload *reload = g_new(Reload, 1);

        *reload = (Reload) { device, connection };
        vperf_device_load_policy(device, NULL, reloaded, reload);
    } else if (g_str_equal(request, VPERF_CONTROL_AGENT)) {
        int stream = vperf_streams_connect(device->streams, &error);

        reply(device, connection, error ? error->message : NULL, stream);
    } else {
        reply(device, connection, "this QEMU does not know the request", -1);
    }
}
