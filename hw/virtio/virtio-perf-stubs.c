/* SPDX-License-Identifier: GPL-2.0-or-later */
/* QMP commands for a build without the virtio-perf device. */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-virtio-perf.h"

static void set_not_built(Error **errp)
{
    error_set(errp, ERROR_CLASS_DEVICE_NOT_ACTIVE,
              "this QEMU was built without the virtio-perf device");
}

VirtioPerfInfo *qmp_query_virtio_perf(Error **errp)
{
    set_not_built(errp);
    return NULL;
}

void coroutine_fn qmp_virtio_perf_load_policy(const char *file, Error **errp)
{
    set_not_built(errp);
}
