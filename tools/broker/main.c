/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * virtio-perf-broker: the one privileged part. See docs/security.md. Its first
 * process, the supervisor, starts a worker for each peer and reads no request.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "broker/broker.h"
#include "ceiling.h"
#include "connection.h"
#include "event/event.h"
#include "filler.h"
#include "listener.h"
#include "sandbox.h"
#include "workers.h"

#define ACCEPT_RETRY_US 100000

static char *policy_path;
static char *socket_path;
static char *group;
static gboolean check_only;
static gboolean show_version;

static const GOptionEntry options[] = {
    { "policy", 0, 0, G_OPTION_ARG_FILENAME, &policy_path,
      "Open only the events that FILE allows (default: " CEILING_DEFAULT_PATH
      ", or else the built-in policy)", "FILE" },
    { "socket", 0, 0, G_OPTION_ARG_FILENAME, &socket_path,
      "Listen on PATH (default: " VPERF_BROKER_SOCKET ")", "PATH" },
    { "group", 0, 0, G_OPTION_ARG_STRING, &group,
      "Let members of NAME connect (default: " VPERF_BROKER_GROUP ")", "NAME" },
    { "check", 0, 0, G_OPTION_ARG_NONE, &check_only,
      "Check the policy, and exit", NULL },
    { "version", 0, 0, G_OPTION_ARG_NONE, &show_version,
      "Print the version", NULL },
    { NULL }
};

static bool parse_options(int argc, char **argv, GError **error)
{
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);

    g_option_context_set_summary(context,
        "Opens perf events for QEMU's virtio-perf device, and fills its "
        "counter pages.\nSIGHUP reloads the policy.");
    g_option_context_add_main_entries(context, options, NULL);
    if (!g_option_context_parse(context, &argc, &argv, error)) {
        return false;
    }
    if (argc > 1) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED,
                    "unexpected argument \"%s\"; see --help", argv[1]);
        return false;
    }
    return true;
}

/* Returns a descriptor that is readable after SIGHUP or SIGCHLD, or -1. */
static int take_signals(GError **error)
{
    sigset_t signals;
    int fd;

    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGCHLD);
    fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd < 0) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno),
                    "cannot watch for signals: %s", g_strerror(errno));
    }
    /* Nor must the loss of the log end the broker. */
    sigaddset(&signals, SIGPIPE);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return fd;
}

/* Each peer takes descriptors and locked memory, and soft limits are low. */
static void raise_limit(int resource)
{
    struct rlimit limit;

    if (!getrlimit(resource, &limit)) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(resource, &limit);
    }
}

static void load_filler(void)
{
    g_autoptr(GError) error = NULL;

    if (!filler_load(&error)) {
        g_printerr("%s. Guests will count, at a higher cost\n", error->message);
    }
}

static void take_signal(int signal_fd)
{
    struct signalfd_siginfo info;
    g_autoptr(GError) error = NULL;

    if (read(signal_fd, &info, sizeof(info)) < 0) {
        return;
    }
    if (info.ssi_signo == SIGCHLD) {
        workers_reap();
    } else if (ceiling_reload(&error)) {
        workers_reload_ceiling();
        g_printerr("reloaded the policy\n");
    } else {
        g_printerr("%s\nthe old policy stays in force\n", error->message);
    }
}

static void accept_peer(int listen_fd, int signal_fd)
{
    int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC);

    if (fd >= 0) {
        workers_add(fd, listen_fd, signal_fd);
    } else {
        g_printerr("cannot accept a connection: %s\n", g_strerror(errno));
        g_usleep(ACCEPT_RETRY_US);
    }
}

/* Until a signal ends the process; the kernel cleans up all there is. */
static G_GNUC_NORETURN void run(int listen_fd, int signal_fd)
{
    struct pollfd fds[2 + CONNECTIONS_IN_ALL] = {
        { .fd = signal_fd, .events = POLLIN },
        { .fd = listen_fd, .events = POLLIN },
    };

    for (;;) {
        if (poll(fds, 2 + workers_watch(fds + 2), -1) <= 0) {
            continue;
        }
        workers_serve(fds + 2);
        if (fds[0].revents) {
            take_signal(signal_fd);
        }
        if (fds[1].revents) {
            accept_peer(listen_fd, signal_fd);
        }
    }
}

static int fail(const GError *error)
{
    g_printerr("virtio-perf-broker: %s\n", error->message);
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    int listen_fd, signal_fd;

    if (!parse_options(argc, argv, &error)) {
        return fail(error);
    }
    if (show_version) {
        g_print("virtio-perf-broker " VPERF_VERSION "\n");
        return EXIT_SUCCESS;
    }
    if (check_only) {
        return ceiling_load(policy_path, &error) ? EXIT_SUCCESS : fail(error);
    }
    signal_fd = take_signals(&error);
    if (signal_fd < 0 || !ceiling_load(policy_path, &error)) {
        return fail(error);
    }
    raise_limit(RLIMIT_NOFILE);
    raise_limit(RLIMIT_MEMLOCK);
    load_filler();
    /* For a reload. If it is missing, a policy that needs it will say so. */
    vperf_raw_load_names(NULL);
    listen_fd = listener_open(socket_path ?: VPERF_BROKER_SOCKET, group,
                              &error);
    if (listen_fd < 0 || !sandbox_enter(SANDBOX_SUPERVISOR, &error)) {
        return fail(error);
    }
    run(listen_fd, signal_fd);
}
