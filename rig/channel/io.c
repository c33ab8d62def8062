/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Packets and sockets. */
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "channel.h"

bool packet_send(int fd, PacketType type, const void *data, size_t size)
{
    uint8_t type_byte = type;
    struct iovec parts[] = { { &type_byte, 1 }, { (void *)data, size } };
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

    return sendmsg(fd, &message, MSG_NOSIGNAL) > 0;
}

int packet_receive(int fd, Packet *packet)
{
    ssize_t size = recv(fd, packet, sizeof(*packet), 0);

    /* A peer that left packets unread resets us, ahead of its last words. */
    if (size < 0 && errno == ECONNRESET) {
        size = recv(fd, packet, sizeof(*packet), 0);
    }
    return size > 0 ? (int)size - 1 : -1;
}

bool write_all(int fd, const void *data, size_t size)
{
    const char *next = data;

    while (size) {
        ssize_t written = write(fd, next, size);

        if (written >= 0) {
            next += written;
            size -= written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd) { .fd = fd, .events = POLLOUT }, 1, -1);
        } else {
            return false;
        }
    }
    return true;
}

struct sockaddr_un socket_address(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    if (strlen(path) >= sizeof(address.sun_path)) {
        errx(EXIT_CHANNEL, "%s is too long for a socket", path);
    }
    memcpy(address.sun_path, path, strlen(path));
    return address;
}

int socket_connect(const char *path, int type)
{
    struct sockaddr_un address = socket_address(path);
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address))) {
        close(fd);
        return -1;
    }
    return fd;
}
