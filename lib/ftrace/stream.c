/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The service "trace": moves ring buffer pages to the host, unread. */
#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "../base/base.h"
#include "ftrace.h"
#include "instance.h"

#define DEFAULT_INTERVAL_MS 1000
#define MIN_INTERVAL_MS 50
#define MAX_INTERVAL_MS 60000
#define BATCH_SIZE (256 * 1024)
#define NS_PER_MS 1000000

typedef struct Tracer {
    AgentSession *session;
    TraceInstance instance;
    TraceMachine machine;
    struct pollfd *buffers;     /* by CPU; -1 for one that has none */
    int pipe[2];
    uint8_t *page;
    char *tasks;                /* as last sent */
} Tracer;

static void tracer_clear(Tracer *tracer)
{
    for (unsigned cpu = 0; cpu < tracer->machine.cpus; cpu++) {
        vperf_close(&tracer->buffers[cpu].fd);
    }
    if (tracer->pipe[0] >= 0) {
        close(tracer->pipe[0]);
        close(tracer->pipe[1]);
    }
    trace_instance_clear(&tracer->instance);
    g_free(tracer->buffers);
    g_free(tracer->page);
    g_free(tracer->tasks);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Tracer, tracer_clear)

/* A CPU that has never been online has no buffer yet. */
static bool open_buffers(Tracer *tracer, GError **error)
{
    for (unsigned cpu = 0; cpu < tracer->machine.cpus; cpu++) {
        int *fd = &tracer->buffers[cpu].fd;
        g_autofree char *file = NULL;

        if (*fd >= 0) {
            continue;
        }
        file = g_strdup_printf("per_cpu/cpu%u/trace_pipe_raw", cpu);
        *fd = tracefs_instance_file_open(tracer->instance.tracefs, file,
                                         O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (*fd < 0 && errno != ENOENT && errno != ENODEV) {
            return vperf_fail_plain(error, "cannot open ftrace's %s: %s", file,
                                    g_strerror(errno));
        }
    }
    return true;
}

static bool prepare(Tracer *tracer, GError **error)
{
    tracer->machine = (TraceMachine) { getpagesize(), get_nprocs_conf() };
    tracer->page = g_malloc(tracer->machine.page_size);
    tracer->buffers = g_new(struct pollfd, tracer->machine.cpus);
    for (unsigned cpu = 0; cpu < tracer->machine.cpus; cpu++) {
        tracer->buffers[cpu] = (struct pollfd) { -1, POLLIN };
    }
    if (!open_buffers(tracer, error) ||
        !g_unix_open_pipe(tracer->pipe, FD_CLOEXEC, error)) {
        return false;
    }
    /* A smaller pipe only means smaller batches. */
    fcntl(tracer->pipe[0], F_SETPIPE_SZ, BATCH_SIZE);
    return true;
}

static bool send_format(Tracer *tracer, const char *event, bool *needs_symbols,
                        GError **error)
{
    g_auto(GStrv) parts = g_strsplit(event, ":", 2);
    g_autofree char *format =
        tracefs_event_file_read(tracer->instance.tracefs, parts[0], parts[1],
                                "format", NULL);
    g_autoptr(GString) payload = g_string_new(parts[0]);

    if (!format) {
        return vperf_fail_plain(error, "cannot read the format of %s", event);
    }
    /* The marker's format names its caller, which is always the same. */
    *needs_symbols |= !g_str_equal(event, "ftrace:print") &&
                      g_regex_match_simple("%p[sSfFB]", format, G_REGEX_RAW, 0);
    g_string_append_c(payload, '\0');
    g_string_append(payload, format);
    return agent_send(tracer->session, TRACE_FRAME_FORMAT, 0, payload->str,
                      payload->len, error);
}

/* Takes the descriptor. A kernel need not have the file. */
static bool send_file(Tracer *tracer, uint16_t type, int fd, GError **error)
{
    g_autofree char *piece = g_malloc(BATCH_SIZE);
    size_t size = 0;
    ssize_t more = fd >= 0;
    bool ok = true;

    while (ok && more > 0) {
        more = read(fd, piece + size, BATCH_SIZE - size);
        size += MAX(more, 0);
        if (size && (more <= 0 || size == BATCH_SIZE)) {
            ok = agent_send(tracer->session, type, 0, piece, size, error);
            size = 0;
        }
    }
    vperf_close(&fd);
    return ok;
}

static bool send_description(Tracer *tracer, GError **error)
{
    GHashTable *events = tracer->instance.events;
    bool needs_symbols = false;
    GHashTableIter iter;
    void *event;

    if (!agent_send(tracer->session, TRACE_FRAME_MACHINE, 0, &tracer->machine,
                    sizeof(tracer->machine), error)) {
        return false;
    }
    g_hash_table_add(events, g_strdup("ftrace:print"));
    if (tracer->instance.has_functions) {
        g_hash_table_add(events, g_strdup("ftrace:function"));
    }
    g_hash_table_iter_init(&iter, events);
    while (g_hash_table_iter_next(&iter, &event, NULL)) {
        if (!send_format(tracer, event, &needs_symbols, error)) {
            return false;
        }
    }
    return (!needs_symbols ||
            send_file(tracer, TRACE_FRAME_SYMBOLS,
                      open("/proc/kallsyms", O_RDONLY | O_CLOEXEC), error)) &&
           send_file(tracer, TRACE_FRAME_STRINGS,
                     tracefs_instance_file_open(NULL, "printk_formats",
                                                O_RDONLY | O_CLOEXEC), error);
}

/* Returns the size of the batch, which has only full pages, or -1. */
static ssize_t send_batch(Tracer *tracer, unsigned cpu, GError **error)
{
    ssize_t size = splice(tracer->buffers[cpu].fd, NULL, tracer->pipe[1], NULL,
                          BATCH_SIZE, SPLICE_F_NONBLOCK);

    if (size <= 0) {
        return 0;
    }
    return agent_send_pipe(tracer->session, TRACE_FRAME_PAGES, cpu,
                           tracer->pipe[0], size, error) ? size : -1;
}

/*
 * Sends what a CPU has written, even to the page that it is still filling.
 * Sending may cause events, so this stops at a page that began after the limit.
 */
static bool flush(Tracer *tracer, unsigned cpu, uint64_t limit_ns,
                  GError **error)
{
    size_t size = tracer->machine.page_size;
    uint64_t page_ns = 0;

    while (page_ns <= limit_ns) {
        if (send_batch(tracer, cpu, error) < 0) {
            return false;
        }
        if (read(tracer->buffers[cpu].fd, tracer->page, size) != size) {
            break;
        }
        if (!agent_send(tracer->session, TRACE_FRAME_PAGES, cpu, tracer->page,
                        size, error)) {
            return false;
        }
        memcpy(&page_ns, tracer->page, sizeof(page_ns));
    }
    return true;
}

static uint64_t count_lost(Tracer *tracer, unsigned cpu)
{
    static const char *const labels[] = {
        "\noverrun:", "\ncommit overrun:", "\ndropped events:",
    };
    g_autofree char *file = g_strdup_printf("per_cpu/cpu%u/stats", cpu);
    g_autofree char *stats =
        tracefs_instance_file_read(tracer->instance.tracefs, file, NULL);
    uint64_t lost = 0;

    for (unsigned i = 0; stats && i < G_N_ELEMENTS(labels); i++) {
        const char *line = strstr(stats, labels[i]);

        lost += line ? g_ascii_strtoull(line + strlen(labels[i]), NULL, 10) : 0;
    }
    return lost;
}

static bool send_tasks(Tracer *tracer, GError **error)
{
    char *tasks = tracefs_instance_file_read(NULL, "saved_cmdlines", NULL);
    bool changed = tasks && g_strcmp0(tasks, tracer->tasks);

    g_free(tracer->tasks);
    tracer->tasks = tasks;
    return !changed ||
           agent_send(tracer->session, TRACE_FRAME_TASKS, 0, tasks,
                      MIN(strlen(tasks), VPERF_FRAME_MAX_SIZE), error);
}

static bool send_clock(Tracer *tracer, GError **error)
{
    /* The host that serves itself has only one clock. */
    return !tracer->session->consent ||
           agent_send_clock(tracer->session, error);
}

static bool send_progress(Tracer *tracer, GError **error)
{
    TraceProgress progress = { .time_ns = vperf_monotonic_time() };

    if (!send_clock(tracer, error) || !send_tasks(tracer, error) ||
        !open_buffers(tracer, error)) {
        return false;
    }
    for (unsigned cpu = 0; cpu < tracer->machine.cpus; cpu++) {
        if (!flush(tracer, cpu, progress.time_ns, error)) {
            return false;
        }
        progress.lost += count_lost(tracer, cpu);
    }
    return agent_send(tracer->session, TRACE_FRAME_PROGRESS, 0, &progress,
                      sizeof(progress), error);
}

static bool send_ready_batches(Tracer *tracer, GError **error)
{
    for (unsigned cpu = 0; cpu < tracer->machine.cpus; cpu++) {
        struct pollfd *buffer = &tracer->buffers[cpu];

        if (buffer->revents & POLLERR) {
            close(buffer->fd);
            buffer->fd = -1;
        } else if (buffer->revents && send_batch(tracer, cpu, error) < 0) {
            return false;
        }
    }
    return true;
}

static bool stream(Tracer *tracer, unsigned interval_ms, GError **error)
{
    int64_t due_ms = vperf_monotonic_time() / NS_PER_MS + interval_ms;
    int64_t now_ms = due_ms - interval_ms;

    while (agent_wait(tracer->session, tracer->buffers, tracer->machine.cpus,
                      MAX(due_ms - now_ms, 0))) {
        if (!send_ready_batches(tracer, error)) {
            return false;
        }
        now_ms = vperf_monotonic_time() / NS_PER_MS;
        if (now_ms >= due_ms) {
            due_ms = now_ms + interval_ms;
            if (!send_progress(tracer, error)) {
                return false;
            }
        }
    }
    tracefs_trace_off(tracer->instance.tracefs);
    return send_progress(tracer, error);
}

static bool run(AgentSession *session, GError **error)
{
    g_auto(Tracer) tracer = { .session = session, .pipe = { -1, -1 } };
    unsigned interval_ms = DEFAULT_INTERVAL_MS;

    return trace_request_number(session, "interval-ms", MIN_INTERVAL_MS,
                                MAX_INTERVAL_MS, &interval_ms, error) &&
           trace_instance_create(&tracer.instance, session, error) &&
           prepare(&tracer, error) &&
           agent_accept(session, error) &&
           send_description(&tracer, error) &&
           send_clock(&tracer, error) &&
           (!tracefs_trace_on(tracer.instance.tracefs) ||
            vperf_fail_plain(error, "cannot turn tracing on")) &&
           agent_send(session, TRACE_FRAME_STARTED, 0, NULL, 0, error) &&
           stream(&tracer, interval_ms, error);
}

const AgentService trace_service = {
    .consent = {
        .word = "trace",
        .keys = (const char *const[]) {
            "allow", "events", "deny-events", "functions", "max-buffer-kb", NULL
        },
        .parse = trace_check_consent,
    },
    .run = run,
    .sweep = trace_instances_sweep,
};
