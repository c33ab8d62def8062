/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf-agent: keeps streams open, and forks for each that is taken. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "service/service.h"
#include "standard-headers/linux/virtio_perf.h"
#include "uapi/virtio_perf_agent.h"

#define DEVICE "/dev/" VPERF_AGENT_DEVICE_NAME
#define STREAMS VIRTIO_PERF_AGENT_STREAMS
/* While there is no device: it may be plugged in at any time. */
#define RETRY_MS 1000
#define EXIT_USAGE 2

typedef struct Agent {
    const char *consent_path;
    /* Each stream is idle, or has a child, or has yet to open. Then signals. */
    struct pollfd fds[STREAMS + 1];
    pid_t children[STREAMS];
    int open_error;
} Agent;

/* A message may quote the host. */
static void log_line(const char *domain, GLogLevelFlags level,
                     const char *message, void *opaque)
{
    g_autofree char *escaped = g_strescape(message, "\"");

    fprintf(stderr, "virtio-perf-agent: %s\n", escaped);
}

static void sweep(void)
{
    for (unsigned i = 0; agent_services[i]; i++) {
        if (agent_services[i]->sweep) {
            agent_services[i]->sweep();
        }
    }
}

static void open_streams(Agent *agent)
{
    int error = 0;

    for (unsigned i = 0; i < STREAMS && !error; i++) {
        if (agent->fds[i].fd < 0 && !agent->children[i]) {
            agent->fds[i].fd = open(DEVICE, O_RDWR | O_NONBLOCK | O_CLOEXEC);
            error = agent->fds[i].fd < 0 ? errno : 0;
        }
    }
    if (error == EACCES) {
        g_message("cannot open " DEVICE "; run as root");
        exit(EXIT_FAILURE);
    }
    if (error && error != agent->open_error) {
        g_message("waiting for " DEVICE ": %s",
                  error == EBUSY ? "another agent has it open" :
                  error == ENOENT ? "it needs a virtio-perf device, and the "
                                    "virtio_perf module" : g_strerror(error));
    }
    agent->open_error = error;
}

static G_GNUC_NORETURN void run_child(Agent *agent, unsigned index)
{
    g_autoptr(GError) error = NULL;

    prctl(PR_SET_PDEATHSIG, SIGTERM);
    for (unsigned i = 0; i < G_N_ELEMENTS(agent->fds); i++) {
        if (i != index && agent->fds[i].fd >= 0) {
            close(agent->fds[i].fd);
        }
    }
    if (!agent_serve(agent->fds[index].fd, agent_services, agent->consent_path,
                     &error)) {
        g_message("a session has ended: %s", error->message);
    }
    _exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
}

static void start_session(Agent *agent, unsigned index)
{
    pid_t child = fork();

    if (!child) {
        run_child(agent, index);
    }
    if (child < 0) {
        g_message("cannot start a session: %s", g_strerror(errno));
    }
    agent->children[index] = MAX(child, 0);
    close(agent->fds[index].fd);
    agent->fds[index].fd = -1;
}

static void reap(Agent *agent, int options)
{
    for (unsigned i = 0; i < STREAMS; i++) {
        int status;

        if (agent->children[i] &&
            waitpid(agent->children[i], &status, options) > 0) {
            agent->children[i] = 0;
            if (WIFSIGNALED(status)) {
                sweep();
            }
        }
    }
}

static int catch_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static bool told_to_exit(int signals)
{
    struct signalfd_siginfo info;

    return read(signals, &info, sizeof(info)) > 0 && info.ssi_signo != SIGCHLD;
}

static void serve(const char *consent_path)
{
    Agent agent = { consent_path };

    for (unsigned i = 0; i < STREAMS; i++) {
        agent.fds[i] = (struct pollfd) { -1, POLLIN };
    }
    agent.fds[STREAMS] = (struct pollfd) { catch_signals(), POLLIN };
    sweep();

    while (!told_to_exit(agent.fds[STREAMS].fd)) {
        reap(&agent, WNOHANG);
        open_streams(&agent);
        TEMP_FAILURE_RETRY(poll(agent.fds, STREAMS + 1,
                                agent.open_error ? RETRY_MS : -1));
        for (unsigned i = 0; i < STREAMS; i++) {
            if (agent.fds[i].revents) {
                start_session(&agent, i);
            }
        }
    }
    for (unsigned i = 0; i < STREAMS; i++) {
        if (agent.children[i]) {
            kill(agent.children[i], SIGTERM);
        }
    }
    reap(&agent, 0);
}

static bool check_consent(const char *path, bool verbose)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) sections = consent_load(path, agent_services, &error);

    if (!sections) {
        g_message("%s", error->message);
        return false;
    }
    if (access(path, F_OK)) {
        g_message("%s does not exist, so nothing is allowed", path);
    }
    for (unsigned i = 0; verbose && agent_services[i]; i++) {
        printf("%s: %s\n", agent_services[i]->consent.word,
               consent_find(sections, agent_services[i]) ? "allowed"
                                                         : "refused");
    }
    return true;
}

int main(int argc, char **argv)
{
    g_autofree char *path = NULL;
    gboolean check = FALSE, version = FALSE;
    const GOptionEntry options[] = {
        { "config", 'c', 0, G_OPTION_ARG_FILENAME, &path,
          "What the host may ask for; the default is " CONSENT_PATH, "FILE" },
        { "check", 0, 0, G_OPTION_ARG_NONE, &check,
          "Check that file, say what it allows, and exit" },
        { "version", 0, 0, G_OPTION_ARG_NONE, &version, "Show the version" },
        { NULL }
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_autoptr(GError) error = NULL;
    bool is_sound;

    g_log_set_default_handler(log_line, NULL);
    g_option_context_set_summary(context, "Let the host trace and profile this "
                                 "guest, as far as its admin allows");
    g_option_context_add_main_entries(context, options, NULL);
    if (!g_option_context_parse(context, &argc, &argv, &error) || argc > 1) {
        g_message("%s; see --help",
                  error ? error->message : "too many arguments");
        return EXIT_USAGE;
    }
    if (version) {
        puts("virtio-perf-agent " VPERF_VERSION);
        return EXIT_SUCCESS;
    }
    is_sound = check_consent(path ?: CONSENT_PATH, check);
    if (check) {
        return is_sound ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    /* Each session reads the file anew, so a mistake can be mended later. */
    serve(path ?: CONSENT_PATH);
    return EXIT_SUCCESS;
}
