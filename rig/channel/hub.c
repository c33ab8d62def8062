/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Beside QEMU: connect to its sockets. */
#include <err.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "channel.h"

#define RETRY_MICROSECONDS 50000

int hub_main(const char *link_path, const char *listener_path)
{
    struct sockaddr_un address = socket_address(listener_path);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    int link;

    unlink(listener_path);
    if (listener < 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
        listen(listener, SOMAXCONN)) {
        err(EXIT_CHANNEL, "%s", listener_path);
    }
    /* QEMU is still starting. If it fails to, we are killed. */
    while ((link = socket_connect(link_path, SOCK_STREAM)) < 0) {
        usleep(RETRY_MICROSECONDS);
    }
    signal(SIGPIPE, SIG_IGN);
    mux_run_outer(link, listener);
    return 0;
}

static bool copy_some(int from, int to)
{
    char data[PACKET_DATA_MAX];
    ssize_t size = read(from, data, sizeof(data));

    return size > 0 && write_all(to, data, size);
}

int relay_main(const char *path)
{
    int peer = socket_connect(path, SOCK_STREAM);
    struct pollfd polled[] = { { STDIN_FILENO, POLLIN }, { peer, POLLIN } };

    if (peer < 0) {
        err(EXIT_CHANNEL, "%s", path);
    }
    while (poll(polled, 2, -1) > 0) {
        if ((polled[0].revents && !copy_some(STDIN_FILENO, peer)) ||
            (polled[1].revents && !copy_some(peer, STDOUT_FILENO))) {
            break;
        }
    }
    return 0;
}
