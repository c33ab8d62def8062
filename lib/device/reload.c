/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Loading policies, in the order in which they were asked for. A file is read
 * beside the device's jobs, so a slow file system holds up no guest.
 */
#include "internal.h"

typedef struct Reload {
    VPerfDevice *device;
    char *path;
    VPerfPolicy *policy;
    GError *error;
    VPerfPolicyLoaded *loaded;
    void *opaque;
} Reload;

static void start(Reload *reload);

static void finish(void *opaque, const GError *error)
{
    g_autofree Reload *reload = opaque;
    GQueue *reloads = &reload->device->reloads;

    g_queue_pop_head(reloads);
    if (reloads->length) {
        start(g_queue_peek_head(reloads));
    }
    reload->loaded(reload->opaque, error);
    vperf_device_free(reload->device);
    g_clear_error(&reload->error);
    g_free(reload->path);
}

static int read_file(void *opaque)
{
    Reload *reload = opaque;

    reload->policy = vperf_policy_load(reload->path, &reload->error);
    return 0;
}

static void file_was_read(void *opaque, int result)
{
    Reload *reload = opaque;

    if (reload->policy) {
        vperf_worker_set_policy(reload->device, reload->policy, finish, reload);
    } else {
        finish(reload, reload->error);
    }
}

static void start(Reload *reload)
{
    VPerfDevice *device = reload->device;

    reload->path = reload->path ?: g_strdup(device->status.policy_path);
    device->vm.config.frontend->run_in_worker(read_file, file_was_read, reload);
}

void vperf_device_load_policy(VPerfDevice *device, const char *path,
                              VPerfPolicyLoaded *loaded, void *opaque)
{
    Reload *reload = g_new(Reload, 1);

    *reload = (Reload) {
        .device = g_atomic_rc_box_acquire(device),
        .path = g_strdup(path),
        .loaded = loaded,
        .opaque = opaque,
    };
    g_queue_push_tail(&device->reloads, reload);
    if (device->reloads.length == 1) {
        start(reload);
    }
}
