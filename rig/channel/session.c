/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Inside the VM: run one command for one client. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "channel.h"

enum { POLL_STDIN, POLL_STDOUT, POLL_STDERR, POLL_PEER, POLL_EXIT, POLL_COUNT };

typedef struct Session {
    int peer;
    pid_t pid;
    int pidfd; /* -1 once the command has ended */
    uint8_t status;
    int stdio[3];
    int unacknowledged;
    Packet input;
    size_t input_size, input_written;
} Session;

static void execute(char *words, size_t size)
{
    char **argv = calloc(size + 1, sizeof(*argv));
    int count = 0;

    if (!argv || !size) {
        errx(EXIT_CHANNEL, "no command");
    }
    for (size_t at = 0; at < size; at += strlen(words + at) + 1) {
        argv[count++] = words + at;
    }
    signal(SIGPIPE, SIG_DFL);
    execvp(words, argv);
    err(errno == ENOENT ? 127 : 126, "%s", words);
}

static void fork_on_terminal(Session *session, const struct winsize *window)
{
    session->pid = forkpty(&session->stdio[0], NULL, NULL, window);
    if (session->pid > 0) {
        session->stdio[1] = dup(session->stdio[0]);
        session->stdio[2] = -1;
    }
}

/*
 * Input and output are sockets: on a pipe, perf record and perf report would
 * use it in place of perf.data.
 */
static void fork_on_streams(Session *session)
{
    int theirs[3];

    for (int fd = 0; fd < 3; fd++) {
        int ends[2];

        if (fd == STDERR_FILENO
            ? pipe2(ends, O_CLOEXEC)
            : socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
            err(EXIT_CHANNEL, "standard stream %d", fd);
        }
        theirs[fd] = ends[fd != STDIN_FILENO];
        session->stdio[fd] = ends[fd == STDIN_FILENO];
    }
    session->pid = fork();
    for (int fd = 0; fd < 3; fd++) {
        if (session->pid == 0) {
            dup2(theirs[fd], fd);
        }
        close(theirs[fd]);
    }
    if (session->pid == 0) {
        setsid();
    }
}

static void start_command(Session *session)
{
    struct winsize window;
    char *words = NULL;
    size_t length = 0;
    Packet packet;
    int size;

    while ((size = packet_receive(session->peer, &packet)) > 0 &&
           packet.type == PACKET_WORDS) {
        words = realloc(words, length + size);
        if (!words) {
            err(EXIT_CHANNEL, "realloc");
        }
        memcpy(words + length, packet.data, size);
        length += size;
    }
    if (size < 0) {
        exit(EXIT_CHANNEL);
    }

    if (size == sizeof(window)) {
        memcpy(&window, packet.data, sizeof(window));
        fork_on_terminal(session, &window);
    } else {
        fork_on_streams(session);
    }
    if (session->pid < 0) {
        err(EXIT_CHANNEL, "fork");
    }
    if (session->pid == 0) {
        execute(words, length);
    }
    free(words);
    session->pidfd = pidfd_open(session->pid, 0);
    for (int fd = 0; fd < 3; fd++) {
        fcntl(session->stdio[fd], F_SETFL, O_NONBLOCK);
    }
}

static void close_stdio(Session *session, int fd)
{
    close(session->stdio[fd]);
    session->stdio[fd] = -1;
}

static void feed_input(Session *session)
{
    ssize_t size = write(session->stdio[0],
                         session->input.data + session->input_written,
                         session->input_size - session->input_written);

    if (size < 0 && errno != EAGAIN) {
        /* Never acknowledged, so the client stops reading its own input. */
        session->input_size = session->input_written;
        close_stdio(session, STDIN_FILENO);
    } else if (size > 0) {
        session->input_written += size;
        if (session->input_written == session->input_size) {
            packet_send(session->peer, PACKET_ACK, NULL, 0);
        }
    }
}

static void forward_output(Session *session, int fd)
{
    char data[PACKET_DATA_MAX];
    ssize_t size = read(session->stdio[fd], data, sizeof(data));

    if (size > 0) {
        packet_send(session->peer,
                    fd == STDOUT_FILENO ? PACKET_STDOUT : PACKET_STDERR,
                    data, size);
        session->unacknowledged++;
    } else if (size == 0 || errno != EAGAIN || session->pidfd < 0) {
        close_stdio(session, fd);
    }
}

static bool serve_peer(Session *session)
{
    Packet packet;
    int size = packet_receive(session->peer, &packet);

    if (size < 0) {
        return false;
    }
    if (packet.type == PACKET_ACK) {
        session->unacknowledged--;
    } else if (packet.type == PACKET_SIGNAL) {
        kill(session->pid, packet.data[0]);
    } else if (size == 0) {
        close_stdio(session, STDIN_FILENO);
    } else {
        session->input = packet;
        session->input_size = size;
        session->input_written = 0;
    }
    return true;
}

static void reap(Session *session)
{
    int status = 0;

    waitpid(session->pid, &status, 0);
    session->status = WIFEXITED(status) ? WEXITSTATUS(status)
                                        : 128 + WTERMSIG(status);
    close(session->pidfd);
    session->pidfd = -1;
}

/*
 * Once the command has ended its output is drained without waiting, since a
 * daemon that it left behind may hold it open.
 */
static bool run_once(Session *session)
{
    bool feeding = session->input_written < session->input_size;
    bool room = session->unacknowledged < WINDOW - 1;
    bool draining = room && session->pidfd < 0;
    struct pollfd polled[POLL_COUNT] = {
        [POLL_STDIN] = { feeding ? session->stdio[0] : -1, POLLOUT },
        [POLL_STDOUT] = { room ? session->stdio[1] : -1, POLLIN },
        [POLL_STDERR] = { room ? session->stdio[2] : -1, POLLIN },
        [POLL_PEER] = { session->peer, POLLIN },
        [POLL_EXIT] = { session->pidfd, POLLIN },
    };

    poll(polled, POLL_COUNT, draining ? 0 : -1);
    if (polled[POLL_STDIN].revents) {
        feed_input(session);
    }
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (polled[fd].revents || (draining && session->stdio[fd] >= 0)) {
            forward_output(session, fd);
        }
    }
    if (polled[POLL_EXIT].revents) {
        reap(session);
    }
    return !polled[POLL_PEER].revents || serve_peer(session);
}

int session_main(int peer)
{
    Session session = { .peer = peer };

    signal(SIGCHLD, SIG_DFL);
    start_command(&session);
    while (session.pidfd >= 0 || session.stdio[1] >= 0 ||
           session.stdio[2] >= 0) {
        if (!run_once(&session)) {
            kill(-session.pid, SIGKILL);
            return EXIT_CHANNEL;
        }
    }
    packet_send(peer, PACKET_EXIT, &session.status, 1);
    return 0;
}
