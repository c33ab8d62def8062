/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "common.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* As a shell has them. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNALLED 128

#define GRACE_MILLISECONDS 2000

static struct rlimit inherited_files;

void run_allow_many_files(void)
{
    if (!getrlimit(RLIMIT_NOFILE, &inherited_files)) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit) {
            inherited_files.rlim_max, inherited_files.rlim_max
        });
    }
}

char **run_take_command(int *argc, char **argv)
{
    for (int i = 1; i < *argc; i++) {
        if (g_str_equal(argv[i], "--")) {
            if (!argv[i + 1]) {
                cli_usage_error("a command must follow \"--\"");
            }
            argv[i] = NULL;
            *argc = i;
            return argv + i + 1;
        }
    }
    return NULL;
}

void run_init(Run *run)
{
    struct sigaction hangup;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction) { .sa_handler = SIG_DFL }, NULL);
    /* Under nohup it stays ignored. */
    if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN) {
        sigaddset(&signals, SIGHUP);
    }
    *run = (Run) {
        .signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC),
    };
    if (run->signals >= 0) {
        sigaddset(&signals, SIGPIPE);
        sigaddset(&signals, SIGXFSZ);
        sigprocmask(SIG_BLOCK, &signals, NULL);
    }
}

bool run_start(Run *run, char **command)
{
    posix_spawnattr_t attributes;
    sigset_t none;
    int cause;

    if (!command) {
        return true;
    }
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    /* A command that uses select() cannot cope with our limit. */
    setrlimit(RLIMIT_NOFILE, &inherited_files);
    cause = posix_spawnp(&run->command, command[0], NULL, &attributes, command,
                         environ);
    run_allow_many_files();
    posix_spawnattr_destroy(&attributes);
    if (cause) {
        cli_error("cannot run %s: %s", command[0], g_strerror(cause));
        run->command = 0;
        run->status = cause == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    }
    return !cause;
}

bool run_is_over(Run *run)
{
    struct signalfd_siginfo info;
    int status;

    while (read(run->signals, &info, sizeof(info)) > 0) {
        run->interrupted |= info.ssi_signo != SIGCHLD;
    }
    if (run->command && waitpid(run->command, &status, WNOHANG) > 0) {
        run->command = 0;
        if (!run->interrupted) {
            run->status = WIFEXITED(status) ? WEXITSTATUS(status) :
                          STATUS_SIGNALLED + WTERMSIG(status);
        }
        return true;
    }
    return run->interrupted;
}

int run_finish(Run *run)
{
    if (run->command) {
        run->interrupted = true;
        kill(run->command, SIGTERM);
        poll(&(struct pollfd) { run->signals, POLLIN }, 1, GRACE_MILLISECONDS);
        run_is_over(run);
    }
    close(run->signals);
    return run->status;
}
