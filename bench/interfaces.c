/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Does one thing COUNT times, and prints each time's nanoseconds on a line. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/base.h"
#include "guests/guests.h"
#include "perf/perf.h"

#define CAPABILITIES "{\"execute\": \"qmp_capabilities\"}"
/* From here on, each code is an event of its own that needs no other. */
#define FIRST_RAW_CODE 0x40
#define PAUSE_SECONDS 2

static uint64_t started;

static void start_clock(void)
{
    started = vperf_monotonic_time();
}

static void stop_clock(void)
{
    printf("%" PRIu64 "\n", vperf_monotonic_time() - started);
}

static GPid spawn(char **command, int *input, int *output)
{
    g_autoptr(GError) error = NULL;
    GPid child;

    /* These flags let GLib use posix_spawn(). */
    if (!g_spawn_async_with_pipes(NULL, command, NULL,
                                  G_SPAWN_SEARCH_PATH |
                                  G_SPAWN_DO_NOT_REAP_CHILD |
                                  G_SPAWN_LEAVE_DESCRIPTORS_OPEN |
                                  G_SPAWN_CLOEXEC_PIPES |
                                  (output ? 0 : G_SPAWN_STDOUT_TO_DEV_NULL),
                                  NULL, NULL, &child, input, output, NULL,
                                  &error)) {
        errx(EXIT_FAILURE, "%s", error->message);
    }
    return child;
}

static void run_command(unsigned turn, char **command)
{
    int status;

    /* Lets the last run's events close, and the limit on requests recover. */
    sleep(PAUSE_SECONDS);
    start_clock();
    if (waitpid(spawn(command, NULL, NULL), &status, 0) < 0 || status) {
        errx(EXIT_FAILURE, "%s failed", command[0]);
    }
    stop_clock();
}

static FILE *open_replies(int fd)
{
    FILE *replies = fd < 0 ? NULL : fdopen(fd, "r");

    if (!replies) {
        err(EXIT_FAILURE, "cannot listen to QEMU");
    }
    return replies;
}

static void execute(int requests, FILE *replies, const char *request)
{
    g_autofree char *line = NULL;
    size_t size = 0;

    dprintf(requests, "%s\n", request);
    do {
        if (getline(&line, &size, replies) < 0 ||
            g_str_has_prefix(line, "{\"error\"")) {
            errx(EXIT_FAILURE, "QEMU failed: %s", line ?: "");
        }
    } while (!g_str_has_prefix(line, "{\"return\""));
}

static void start_qemu(unsigned turn, char **command)
{
    int input, output;
    FILE *replies;
    GPid qemu;

    start_clock();
    qemu = spawn(command, &input, &output);
    replies = open_replies(output);
    execute(input, replies, CAPABILITIES);
    stop_clock();

    kill(qemu, SIGKILL);
    waitpid(qemu, NULL, 0);
    fclose(replies);
    close(input);
}

static void send_qmp(unsigned turn, char **words)
{
    struct sockaddr_un address = { AF_UNIX };
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    FILE *replies = open_replies(fd);

    g_strlcpy(address.sun_path, words[0], sizeof(address.sun_path));
    if (connect(fd, (struct sockaddr *)&address, sizeof(address))) {
        err(EXIT_FAILURE, "%s", words[0]);
    }
    execute(fd, replies, CAPABILITIES);
    start_clock();
    execute(fd, replies, words[1]);
    stop_clock();
    fclose(replies);
}

/* The events all differ, and stay open. */
static void open_event(unsigned turn, char **words)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_RAW,
        .config = FIRST_RAW_CODE + turn,
        .disabled = 1,
    };

    start_clock();
    if (vperf_perf_event_open(&attr, 0, -1, -1) < 0) {
        err(EXIT_FAILURE, "perf_event_open");
    }
    stop_clock();
}

/* The agent's refusal of an unknown service leaves out any service's work. */
static void greet_agent(unsigned turn, char **names)
{
    g_auto(Guests) guests = {};
    g_autoptr(GPtrArray) chosen = NULL;
    g_autoptr(AgentClient) client = NULL;
    g_autoptr(GError) error = NULL;
    bool found;

    guests_find(&guests);
    chosen = guests_select(&guests, names, &found);
    if (!found) {
        exit(EXIT_FAILURE);
    }
    start_clock();
    client = agent_client_start(chosen->pdata[0], "nothing", NULL, &error);
    if (client && agent_client_await(client, &error)) {
        errx(EXIT_FAILURE, "the agent accepted an unknown service");
    }
    stop_clock();
    if (!strstr(error->message, "no service")) {
        errx(EXIT_FAILURE, "%s", error->message);
    }
}

static const struct {
    const char *name;
    const char *operands;
    int needed;
    void (*turn)(unsigned turn, char **words);
    bool stays;
} modes[] = {
    { "run", "CMD...", 1, run_command },
    { "start", "QEMU... -qmp stdio", 1, start_qemu },
    { "qmp", "SOCKET REQUEST", 2, send_qmp },
    { "open", "", 0, open_event },
    { "hold", "", 0, open_event, true },
    { "agent", "GUEST", 1, greet_agent },
};

int main(int argc, char **argv)
{
    for (unsigned i = 0; i < G_N_ELEMENTS(modes); i++) {
        if (argc < 3 + modes[i].needed || strcmp(argv[1], modes[i].name)) {
            continue;
        }
        for (unsigned turn = 0; turn < strtoul(argv[2], NULL, 10); turn++) {
            modes[i].turn(turn, argv + 3);
        }
        if (modes[i].stays) {
            puts("holding");
            fflush(stdout);
            pause();
        }
        return EXIT_SUCCESS;
    }
    for (unsigned i = 0; i < G_N_ELEMENTS(modes); i++) {
        fprintf(stderr, "%s %s COUNT %s\n", argv[0], modes[i].name,
                modes[i].operands);
    }
    return 2;
}
