/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Beside QEMU: connect to its sockets. */
#include <err.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "channel.h"

#define RETRY_MICROSECONDS 50000

static struct sockaddr_un link_address;
static int link_fd;

/* After a migration another QEMU has the same path, and the streams go on. */
static void follow_migration(int signal)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (fd < 0 ||
        connect(fd, (struct sockaddr *)&link_address, sizeof(link_address)) ||
        dup2(fd, link_fd) < 0) {
        _exit(EXIT_CHANNEL);
    }
    close(fd);
}

int hub_main(const char *link_path, const char *listener_path)
{
    struct sockaddr_un address = socket_address(listener_path);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    unlink(listener_path);
    if (listener < 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
        listen(listener, SOMAXCONN)) {
        err(EXIT_CHANNEL, "%s", listener_path);
    }
    /* QEMU is still starting. If it fails to, we are killed. */
    while ((link_fd = socket_connect(link_path, SOCK_STREAM)) < 0) {
        usleep(RETRY_MICROSECONDS);
    }
    signal(SIGPIPE, SIG_IGN);
    link_address = socket_address(link_path);
    signal(SIGUSR1, follow_migration);
    mux_run_outer(link_fd, listener);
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
