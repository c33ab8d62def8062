/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <stdlib.h>
#include <unistd.h>

#include "base/base.h"
#include "supervisor.h"

static int socket_fd = -1;

void supervisor_use_socket(int fd)
{
    socket_fd = fd;
}

static SupervisorReply ask(const SupervisorRequest *request)
{
    SupervisorReply reply;
    int unused;

    if (!vperf_packet_send(socket_fd, request, sizeof(*request), -1) ||
        vperf_packet_receive(socket_fd, &reply, sizeof(reply), &unused) !=
        sizeof(reply)) {
        /* The supervisor has died, and no worker outlives it. */
        _exit(EXIT_FAILURE);
    }
    return reply;
}

void supervisor_follow_cgroup(void)
{
    ask(&(SupervisorRequest) { SUPERVISOR_FOLLOW_CGROUP });
}

int supervisor_attach_filler(void)
{
    return ask(&(SupervisorRequest) { SUPERVISOR_ATTACH_FILLER }).cause;
}

VPerfRoom supervisor_room_beside_pinned(const VPerfHost *host)
{
    SupervisorRequest request = { SUPERVISOR_ROOM_BESIDE_PINNED, *host };

    return ask(&request).room;
}
