/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/common.h"
#include "links.h"

#define HOST_NAME "host"
#define TICK_MS 200
/* From accepting to tracing, which includes reading /proc/kallsyms. */
#define START_SECONDS 60

static const char *service_name(void)
{
    return trace_service.consent.word;
}

static void fail(Links *links, const TraceSource *source, const char *message)
{
    cli_error("%s: %s", source->name, message);
    links->failed = true;
}

static void add(Links *links, TraceSource *source, AgentClient *client,
                const GError *error)
{
    if (error) {
        fail(links, source, error->message);
    }
    g_ptr_array_add(links->sources, source);
    g_ptr_array_add(links->clients, client);
}

/* The agent's own code, in a process that outlives us to clean up. */
static AgentClient *start_host_tracer(Links *links, const char *const *fields,
                                      GError **error)
{
    static const AgentService *const services[] = { &trace_service, NULL };
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                   ends)) {
        vperf_fail_plain(error, "cannot trace: %s", g_strerror(errno));
        return NULL;
    }
    links->host_tracer = fork();
    if (!links->host_tracer) {
        setsid();
        close(ends[0]);
        _exit(agent_serve(ends[1], services, NULL, NULL) ? EXIT_SUCCESS
                                                         : EXIT_FAILURE);
    }
    if (links->host_tracer < 0) {
        vperf_fail_plain(error, "cannot trace: %s", g_strerror(errno));
        close(ends[0]);
    }
    close(ends[1]);
    return links->host_tracer < 0 ? NULL :
           agent_client_new(ends[0], 0, service_name(), fields, error);
}

void links_add_host(Links *links, const char *const *fields, uint64_t max_size)
{
    g_autoptr(GError) error = NULL;
    AgentClient *client = fields ? start_host_tracer(links, fields, &error)
                                 : NULL;

    links->sources =
        g_ptr_array_new_with_free_func((GDestroyNotify)trace_source_free);
    links->clients =
        g_ptr_array_new_with_free_func((GDestroyNotify)agent_client_free);
    add(links, trace_source_new(HOST_NAME, true, max_size), client, error);
}

static gboolean have_one_name(const void *a, const void *b)
{
    return g_str_equal(((const TraceSource *)a)->name,
                       ((const TraceSource *)b)->name);
}

void links_add_guest(Links *links, const Guest *guest,
                     const char *const *fields, uint64_t max_size)
{
    const char *name = guest->name && *guest->name ? guest->name : guest->uuid;
    TraceSource *source = trace_source_new(name ?: "guest", false, max_size);
    g_autoptr(GError) error = NULL;
    AgentClient *client = agent_client_start(guest, service_name(), fields,
                                             &error);

    /* The name becomes a file's. */
    while (g_ptr_array_find_with_equal_func(links->sources, source,
                                            have_one_name, NULL)) {
        g_autofree char *taken = source->name;

        source->name = g_strdup_printf("%s-%d", taken, guest->pid);
    }
    source->pid = guest->pid;
    add(links, source, client, error);
}

void links_await(Links *links)
{
    for (unsigned i = 0; i < links->clients->len && !links->failed; i++) {
        AgentClient *client = links->clients->pdata[i];
        g_autoptr(GError) error = NULL;

        if (client && !agent_client_await(client, &error)) {
            fail(links, links->sources->pdata[i], error->message);
        }
    }
}

static void end(Links *links, unsigned index)
{
    TraceSource *source = links->sources->pdata[index];

    g_clear_pointer(&links->clients->pdata[index], agent_client_free);
    source->progress_ns = UINT64_MAX;
}

static void receive(Links *links, unsigned index, bool should_have_started)
{
    TraceSource *source = links->sources->pdata[index];
    AgentClient *client = links->clients->pdata[index];
    g_autoptr(GError) error = NULL;
    bool was_full = source->is_full;
    AgentState state = agent_client_receive(client, trace_source_take, source,
                                            &error);

    if (source->is_full && !was_full) {
        fail(links, source, "its trace has reached --max-size, and stops here");
        agent_client_stop(client);
    }
    if (!error && !source->has_started &&
        (should_have_started || state == AGENT_ENDED)) {
        vperf_fail_plain(&error, "the agent has not started to trace");
    }
    if (error) {
        g_prefix_error(&error, "%s", source->has_started
                       ? "its trace ends early, with an unknown loss: " : "");
        fail(links, source, error->message);
    }
    if (error || state != AGENT_RUNNING) {
        end(links, index);
    }
}

/* The host's file ties the guests' together, so it is there in any case. */
static void start_idle_host(Links *links)
{
    TraceSource *host = links->sources->pdata[0];

    host->machine = (TraceMachine) { getpagesize(), 1 };
    trace_source_take(host, &(VPerfFrame) { TRACE_FRAME_STARTED }, NULL);
    end(links, 0);
}

typedef struct Census {
    unsigned running;
    unsigned running_guests;
    unsigned starting;
} Census;

static Census take_turn(Links *links, bool stopping, bool should_have_started,
                        struct pollfd *fds)
{
    Census census = { 0 };

    for (unsigned i = 0; i < links->clients->len; i++) {
        const TraceSource *source = links->sources->pdata[i];
        AgentClient *client = links->clients->pdata[i];

        if (client && stopping) {
            agent_client_stop(client);
        }
        if (client) {
            receive(links, i, should_have_started);
            client = links->clients->pdata[i];
        }
        fds[i] = (struct pollfd) { client ? agent_client_fd(client) : -1,
                                   POLLIN };
        census.running += !!client;
        census.running_guests += client && !source->is_host;
        census.starting += client && !source->has_started;
    }
    return census;
}

void links_record(Links *links, TraceOutput *output, Run *run, char **command)
{
    gint64 start_by = g_get_monotonic_time() +
                      START_SECONDS * G_TIME_SPAN_SECOND;
    unsigned count = links->clients->len;
    g_autofree struct pollfd *fds = g_new0(struct pollfd, count + 1);
    bool started = false, stopping = false;

    for (unsigned i = 0; i < count; i++) {
        ((TraceSource *)links->sources->pdata[i])->output = output;
    }
    if (!links->clients->pdata[0]) {
        start_idle_host(links);
    }
    for (;;) {
        Census census = take_turn(links, stopping,
                                  g_get_monotonic_time() > start_by, fds);
        bool was_stopping = stopping;

        if (!census.running) {
            return;
        }
        if (output->tick) {
            output->tick(output);
        }
        stopping |= run_is_over(run) || output->error || !census.running_guests;
        if (!stopping && !started && !census.starting) {
            started = true;
            stopping = !run_start(run, command);
            if (!command) {
                cli_error("tracing; press Ctrl-C to stop");
            }
        }
        fds[count] = (struct pollfd) { run->signals, POLLIN };
        poll(fds, count + 1, stopping == was_stopping ? TICK_MS : 0);
    }
}

void links_clear(Links *links)
{
    g_clear_pointer(&links->clients, g_ptr_array_unref);
    g_clear_pointer(&links->sources, g_ptr_array_unref);
    if (links->host_tracer > 0) {
        waitpid(links->host_tracer, NULL, 0);
    }
}
