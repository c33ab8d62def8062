/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The control socket, through which the CLI reaches a device.
 *
 * It is an abstract SOCK_SEQPACKET socket, which needs no directory that QEMU
 * can write. Anyone can bind or connect to such a name, so each end goes by
 * SO_PEERCRED alone. A connection carries one request and one reply, a JSON
 * object: "name" and "uuid" if the VM has them, and then either "device", a
 * VirtioPerfInfo, or "error", a text.
 */
#ifndef VPERF_CONTROL_H
#define VPERF_CONTROL_H

#include <signal.h>
#include <stddef.h>
#include <sys/socket.h>

#include "../base/base.h"

/* Then QEMU's pid, a slash, and a UUID so that nobody can take it first. */
#define VPERF_CONTROL_PREFIX "virtio-perf/"

#define VPERF_CONTROL_STATUS "status"
/* Reads the present policy's file again. */
#define VPERF_CONTROL_RELOAD "reload"
/* The reply comes with a stream to the guest's agent; see lib/agent. */
#define VPERF_CONTROL_AGENT "agent"

#define VPERF_CONTROL_MAX_REPLY 65536

/*
 * "virtio-perf record" sends this to a vCPU's thread when it samples it. QEMU
 * has no other use for the signal, and any other process ignores it.
 */
#define VPERF_PROFILE_SIGNAL SIGURG

static inline socklen_t vperf_control_address(struct sockaddr_un *address,
                                              const char *name)
{
    *address = (struct sockaddr_un) { .sun_family = AF_UNIX };
    g_strlcpy(address->sun_path + 1, name, sizeof(address->sun_path) - 1);
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           strlen(address->sun_path + 1);
}

static inline bool vperf_control_may_manage(uid_t user, uid_t owner)
{
    return user == 0 || user == owner;
}

typedef struct VPerfControl VPerfControl;

/* Runs in GLib's main loop. It replies, now or later, and closes connection. */
typedef void VPerfControlHandler(void *opaque, const char *request,
                                 int connection);

/* Listens for requests to this process. */
VPerfControl *vperf_control_start(VPerfControlHandler *handler, void *opaque,
                                  GError **error);
void vperf_control_stop(VPerfControl *control);

#endif
