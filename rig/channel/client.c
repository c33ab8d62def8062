/* SPDX-License-Identifier: GPL-2.0-or-later */
/* in-guest: stand in for a command that runs inside a VM. */
#include <err.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "channel.h"

enum { POLL_STDIN, POLL_SIGNALS, POLL_PEER, POLL_COUNT };

static struct termios saved_terminal;

static int connect_to_guest(const char *guest)
{
    const char *directory = getenv("RIG_GUESTS");
    char path[PATH_MAX];
    int peer;

    snprintf(path, sizeof(path), "%s/%s/commands.sock",
             directory ? directory : "/run/guests", guest);
    peer = socket_connect(path, SOCK_SEQPACKET);
    if (peer < 0) {
        err(EXIT_CHANNEL, "no guest named \"%s\" is running", guest);
    }
    return peer;
}

static void restore_terminal(void)
{
    tcsetattr(STDIN_FILENO, TCSADRAIN, &saved_terminal);
}

/* A terminal would merge and rewrite output, so only a person gets one. */
static bool take_terminal(struct winsize *window)
{
    struct termios raw;

    if (!isatty(STDOUT_FILENO) || !isatty(STDERR_FILENO) ||
        tcgetattr(STDIN_FILENO, &saved_terminal) ||
        ioctl(STDOUT_FILENO, TIOCGWINSZ, window)) {
        return false;
    }
    raw = saved_terminal;
    cfmakeraw(&raw);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    atexit(restore_terminal);
    return true;
}

static void send_command(int peer, char **words)
{
    struct winsize window;

    for (; *words; words++) {
        size_t size = strlen(*words) + 1;

        for (size_t at = 0; at < size; at += PACKET_DATA_MAX) {
            packet_send(peer, PACKET_WORDS, *words + at,
                        MIN(size - at, PACKET_DATA_MAX));
        }
    }
    packet_send(peer, PACKET_RUN, &window,
                take_terminal(&window) ? sizeof(window) : 0);
}

static int catch_signals(void)
{
    static const int forwarded[] = {
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
    };
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < sizeof(forwarded) / sizeof(forwarded[0]); i++) {
        sigaddset(&set, forwarded[i]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

static void forward_signal(int signals, int peer)
{
    struct signalfd_siginfo info;

    if (read(signals, &info, sizeof(info)) == sizeof(info)) {
        uint8_t number = info.ssi_signo;

        if (number == SIGHUP) {
            exit(128 + SIGHUP);
        }
        packet_send(peer, PACKET_SIGNAL, &number, 1);
    }
}

static void forward_input(int peer)
{
    char data[PACKET_DATA_MAX];
    ssize_t size = read(STDIN_FILENO, data, sizeof(data));

    packet_send(peer, PACKET_STDIN, data, MAX(size, 0));
}

int client_main(const char *guest, char **words)
{
    int peer = connect_to_guest(guest);
    struct pollfd polled[POLL_COUNT] = {
        [POLL_STDIN] = { STDIN_FILENO, POLLIN },
        [POLL_SIGNALS] = { catch_signals(), POLLIN },
        [POLL_PEER] = { peer, POLLIN },
    };

    send_command(peer, words);
    for (;;) {
        Packet packet;
        int size;

        poll(polled, POLL_COUNT, -1);
        if (polled[POLL_STDIN].revents) {
            forward_input(peer);
            polled[POLL_STDIN].fd = -1; /* until it is acknowledged */
        }
        if (polled[POLL_SIGNALS].revents) {
            forward_signal(polled[POLL_SIGNALS].fd, peer);
        }
        if (!polled[POLL_PEER].revents) {
            continue;
        }

        size = packet_receive(peer, &packet);
        if (size < 0) {
            errx(EXIT_CHANNEL, "%s went away", guest);
        }
        if (packet.type == PACKET_EXIT) {
            return packet.data[0];
        }
        if (packet.type == PACKET_ACK) {
            polled[POLL_STDIN].fd = STDIN_FILENO;
            continue;
        }
        if (!write_all(packet.type == PACKET_STDOUT ? STDOUT_FILENO
                                                    : STDERR_FILENO,
                       packet.data, size)) {
            err(EXIT_CHANNEL, "write");
        }
        packet_send(peer, PACKET_ACK, NULL, 0);
    }
}
