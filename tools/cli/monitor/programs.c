/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The stream is read by the clock, not when it is readable, so that a guest
 * that floods it gets no more of our time than one that does not.
 */
#include <inttypes.h>
#include <poll.h>

#include "agent/agent.h"
#include "programs.h"

static_assert(TALLY_MAX_EVENTS == VPERF_COUNT_MAX_EVENTS);

/* Events that do not fit the guest's counters take turns at each report. */
#define REPORTS_PER_INTERVAL 4
#define USUAL_PERIOD_MS 250
#define READS_AT_ONCE 8
/* In one interval; the rest are VPERF_COUNT_OTHERS. */
#define MAX_PROGRAMS 1024

struct Programs {
    const Identity *guest;
    const Events *events;
    unsigned period_ms;
    AgentClient *client;
    unsigned timer;
    bool counting;
    bool stopped;
    char *problem;          /* while there is no client */
    /* Since the last take. */
    GHashTable *rows;       /* by name */
    uint64_t duration;
    uint32_t refused_events;
};

Programs *programs_new(const Identity *guest, const Events *events,
                       unsigned interval_ms)
{
    Programs *programs = g_new0(Programs, 1);

    programs->guest = guest;
    programs->events = events;
    programs->period_ms =
        !interval_ms ? USUAL_PERIOD_MS :
        CLAMP(interval_ms / REPORTS_PER_INTERVAL, VPERF_COUNT_MIN_PERIOD_MS,
              VPERF_COUNT_MAX_PERIOD_MS);
    programs->problem = g_strdup("it has no virtio-perf device that answers");
    programs->rows = g_hash_table_new_full(g_str_hash, g_str_equal, NULL,
                                           row_free);
    return programs;
}

static void hang_up(Programs *programs, const char *problem)
{
    g_clear_pointer(&programs->client, agent_client_free);
    g_clear_handle_id(&programs->timer, g_source_remove);
    g_free(programs->problem);
    programs->problem = problem ? agent_text(problem, strlen(problem)) : NULL;
    programs->counting = false;
}

void programs_free(Programs *programs)
{
    hang_up(programs, NULL);
    g_hash_table_unref(programs->rows);
    g_free(programs);
}

static Row *find_row(Programs *programs, const char *name)
{
    Row *row = g_hash_table_lookup(programs->rows, name);

    if (!row && g_hash_table_size(programs->rows) >= MAX_PROGRAMS) {
        name = VPERF_COUNT_OTHERS;
        row = g_hash_table_lookup(programs->rows, name);
    }
    if (!row) {
        row = row_new(programs->guest);
        row->program = g_strdup(name);
        row->idle = g_str_equal(name, VPERF_COUNT_IDLE);
        g_hash_table_insert(programs->rows, row->program, row);
    }
    return row;
}

static void add_program(Programs *programs, const VPerfCountProgram *program)
{
    g_autofree char *name = agent_text(program->name, sizeof(program->name));
    TallyAccount *used = &find_row(programs, name)->used;

    used->time[TALLY_GUEST_MODE] += program->time;
    for (unsigned i = 0; i < programs->events->count; i++) {
        used->counts[i] += program->counts[i];
        used->counted[i] += program->counted[i];
    }
}

static bool take_frame(void *opaque, const VPerfFrame *frame, GError **error)
{
    Programs *programs = opaque;
    VPerfCountProgram program;
    VPerfCountReport report;
    size_t size = frame->size - sizeof(report);

    if (frame->type != VPERF_FRAME_COUNT_REPORT) {
        return true;
    }
    if (frame->size < sizeof(report) || size % sizeof(program) ||
        size / sizeof(program) > VPERF_COUNT_MAX_PROGRAMS) {
        return vperf_fail_plain(error, "its agent sent a malformed report");
    }
    memcpy(&report, frame->data, sizeof(report));
    programs->counting = true;
    programs->duration += report.duration;
    programs->refused_events = report.refused_events;
    for (size_t at = sizeof(report); at < frame->size; at += sizeof(program)) {
        memcpy(&program, frame->data + at, sizeof(program));
        add_program(programs, &program);
    }
    return true;
}

static bool is_readable(const Programs *programs, int timeout_ms)
{
    struct pollfd fd = { agent_client_fd(programs->client), POLLIN };

    return poll(&fd, 1, timeout_ms) > 0;
}

static gboolean receive(void *opaque)
{
    Programs *programs = opaque;
    g_autoptr(GError) error = NULL;

    for (int i = 0; programs->client && i < READS_AT_ONCE; i++) {
        if (i && !is_readable(programs, 0)) {
            break;
        }
        if (agent_client_receive(programs->client, take_frame, programs,
                                 &error) != AGENT_RUNNING) {
            hang_up(programs, error ? error->message :
                              programs->stopped ? NULL : "its agent has ended");
        }
    }
    return G_SOURCE_CONTINUE;
}

void programs_connect(Programs *programs, const Guest *device)
{
    g_autoptr(GPtrArray) fields = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;
    AgentClient *client;

    if (programs->client) {
        return;
    }
    g_ptr_array_add(fields, g_strdup_printf("period=%u", programs->period_ms));
    for (unsigned i = 0; i < programs->events->count; i++) {
        const Event *event = &programs->events->list[i];

        /* With no modes, the agent does not ask the host for it in vain. */
        g_ptr_array_add(fields,
                        g_strdup_printf("event=%u:%u:%" PRIu64,
                                        event->event.type,
                                        event->refusal ? 0 : event->event.flags,
                                        (uint64_t)event->event.config));
    }
    g_ptr_array_add(fields, NULL);
    client = agent_client_start(device, VPERF_COUNT_SERVICE,
                                (const char *const *)fields->pdata, &error);
    hang_up(programs, client ? NULL : error->message);
    if (client) {
        programs->client = client;
        programs->timer = g_timeout_add(programs->period_ms, receive, programs);
    }
}

void programs_stop(Programs *programs)
{
    programs->stopped = true;
    if (programs->client) {
        agent_client_stop(programs->client);
    }
}

void programs_await(Programs *programs, int64_t deadline)
{
    receive(programs);
    while (programs->client && (programs->stopped || !programs->counting)) {
        int64_t left_ms = (deadline - g_get_monotonic_time()) / 1000;

        if (left_ms <= 0 || !is_readable(programs, left_ms)) {
            return;
        }
        receive(programs);
    }
}

static int busiest_first(const void *a, const void *b)
{
    const Row *first = *(Row *const *)a, *second = *(Row *const *)b;
    uint64_t one = row_cpu_time(first), other = row_cpu_time(second);

    return first->idle - second->idle ?: (one < other) - (one > other) ?:
           strcmp(first->program, second->program);
}

void programs_take(Programs *programs, Row *row)
{
    GHashTableIter iter;
    Row *program;

    receive(programs);
    row->no_programs = g_strdup(programs->problem);
    if (!programs->duration) {
        row->no_programs = row->no_programs ?:
                           g_strdup("its agent has sent nothing in time");
        g_hash_table_remove_all(programs->rows);
        return;
    }
    row->programs = g_ptr_array_new_with_free_func(row_free);
    g_hash_table_iter_init(&iter, programs->rows);
    while (g_hash_table_iter_next(&iter, NULL, (void **)&program)) {
        program->duration = programs->duration;
        program->refused_events = programs->refused_events;
        g_ptr_array_add(row->programs, program);
        g_hash_table_iter_steal(&iter);
    }
    g_ptr_array_sort(row->programs, busiest_first);
    programs->duration = 0;
}
