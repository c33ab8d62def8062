/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <glib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base.h"

typedef union Control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} Control;

bool vperf_packet_address(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un) { .sun_family = AF_UNIX };
    if (g_strlcpy(address->sun_path, path, sizeof(address->sun_path)) >=
        sizeof(address->sun_path)) {
        errno = ENAMETOOLONG;
        return false;
    }
    return true;
}

bool vperf_packet_send(int socket_fd, const void *message, size_t size, int fd)
{
    struct iovec data = { .iov_base = (void *)message, .iov_len = size };
    struct msghdr packet = { .msg_iov = &data, .msg_iovlen = 1 };
    Control control = { .bytes = { 0 } };

    if (fd >= 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(sizeof(fd));
        memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof(fd));
        packet.msg_control = &control;
        packet.msg_controllen = sizeof(control);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &packet, MSG_NOSIGNAL)) >= 0;
}

ssize_t vperf_packet_receive(int socket_fd, void *message, size_t size, int *fd)
{
    struct iovec data = { .iov_base = message, .iov_len = size };
    Control control = { .bytes = { 0 } };
    struct msghdr packet = {
        .msg_iov = &data,
        .msg_iovlen = 1,
        .msg_control = &control,
        /* Without the padding, in which a second descriptor would fit. */
        .msg_controllen = CMSG_LEN(sizeof(*fd)),
    };
    ssize_t received = TEMP_FAILURE_RETRY(
        recvmsg(socket_fd, &packet, MSG_TRUNC | MSG_CMSG_CLOEXEC));

    *fd = -1;
    if (received < 0) {
        return -1;
    }
    if (control.header.cmsg_level == SOL_SOCKET &&
        control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len == CMSG_LEN(sizeof(*fd))) {
        memcpy(fd, control.bytes + CMSG_LEN(0), sizeof(*fd));
    } else if (packet.msg_flags & MSG_CTRUNC) {
        errno = EMFILE;
        return -1;
    }
    return received;
}
