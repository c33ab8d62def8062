/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A stopped QEMU takes seconds not to answer, so a thread does the asking. */
#include <gio/gio.h>

#include "guests.h"

#define EAGER_MILLISECONDS 1000
/* Else only a reloaded policy, a new device or a new agent is news. */
#define QUIET_MILLISECONDS 30000

struct Devices {
    DevicesFunc *found;
    void *opaque;
    unsigned timer;
    unsigned delay_ms;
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
        devices->found(devices->opaque, guests);
        free_guests(guests);
    }
}

static gboolean tick(void *opaque);

static void set_delay(Devices *devices, unsigned delay_ms)
{
    g_clear_handle_id(&devices->timer, g_source_remove);
    devices->delay_ms = MIN(delay_ms, QUIET_MILLISECONDS);
    devices->timer = g_timeout_add(devices->delay_ms, tick, devices);
}

static gboolean tick(void *opaque)
{
    Devices *devices = opaque;
    g_autoptr(GTask) task = NULL;

    if (devices->asking) {
        return G_SOURCE_CONTINUE;
    }
    devices->asking = g_cancellable_new();
    task = g_task_new(NULL, devices->asking, take_answers, devices);
    g_task_run_in_thread(task, ask);
    set_delay(devices, devices->delay_ms * 3 / 2);
    return G_SOURCE_REMOVE;
}

Devices *devices_new(const Guests *first, DevicesFunc *found, void *opaque)
{
    Devices *devices = g_new0(Devices, 1);

    devices->found = found;
    devices->opaque = opaque;
    set_delay(devices, QUIET_MILLISECONDS);
    found(opaque, first);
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
    /* A stream of new QEMUs must not put the question off for ever. */
    if (devices->delay_ms > EAGER_MILLISECONDS) {
        set_delay(devices, EAGER_MILLISECONDS);
    }
}
