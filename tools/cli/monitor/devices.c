/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A stopped QEMU takes seconds not to answer, so a thread does the asking. */
#include <gio/gio.h>

#include "devices.h"

#define TICK_SECONDS 3
/* Without a new QEMU, only a reloaded policy or a new device is news. */
#define QUIET_TICKS 10
/* A new QEMU may not have made its device by the first. */
#define EAGER_TICKS 2

struct Devices {
    DevicesFunc *found;
    void *opaque;
    unsigned timer;
    unsigned quiet_ticks;
    unsigned eager_ticks;
    GCancellable *asking;
};

static void free_guests(void *guests)
{
    guests_clear(guests);
    g_free(guests);
}

static void ask(GTask *task, void *object, void *data, GCancellable *asking)
{
    Guests *guests = g_new0(Guests, 1);

    guests_find(guests);
    g_task_return_pointer(task, guests, free_guests);
}

static void take_answers(GObject *object, GAsyncResult *result, void *opaque)
{
    Guests *guests = g_task_propagate_pointer(G_TASK(result), NULL);
    Devices *devices = opaque;

    /* Else it was cancelled, and devices is gone. */
    if (guests) {
        g_clear_object(&devices->asking);
        devices->found(devices->opaque, guests->answered);
        free_guests(guests);
    }
}

static gboolean tick(void *opaque)
{
    Devices *devices = opaque;
    g_autoptr(GTask) task = NULL;

    if (devices->asking ||
        (!devices->eager_ticks && ++devices->quiet_ticks < QUIET_TICKS)) {
        return G_SOURCE_CONTINUE;
    }
    devices->eager_ticks -= !!devices->eager_ticks;
    devices->quiet_ticks = 0;
    devices->asking = g_cancellable_new();
    task = g_task_new(NULL, devices->asking, take_answers, devices);
    g_task_run_in_thread(task, ask);
    return G_SOURCE_CONTINUE;
}

Devices *devices_new(DevicesFunc *found, void *opaque)
{
    Devices *devices = g_new0(Devices, 1);
    g_auto(Guests) guests = {};

    devices->found = found;
    devices->opaque = opaque;
    devices->timer = g_timeout_add_seconds(TICK_SECONDS, tick, devices);
    guests_find(&guests);
    found(opaque, guests.answered);
    return devices;
}

void devices_free(Devices *devices)
{
    g_source_remove(devices->timer);
    g_cancellable_cancel(devices->asking);
    g_clear_object(&devices->asking);
    g_free(devices);
}

void devices_expect_more(Devices *devices)
{
    devices->eager_ticks = EAGER_TICKS;
}
