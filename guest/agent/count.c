/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Tells the host what each program counts, by name and nothing else. */
#include <errno.h>
#include <sched.h>
#include <tracefs.h>

#include "count.h"
#include "symbols/symbols.h"

#define GUEST_MODES (VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL)
/* Far more than the common fields of a tracepoint take. */
#define MAX_NAME_OFFSET 64

typedef struct Count {
    CountPlan plan;
    int period_ms;
    /* Both go by CPU number. An offline CPU has NULL and the descriptor -1. */
    GPtrArray *cpus;
    struct pollfd *fds;
    /* The next report. */
    int64_t since;
    VPerfCountReport report;
    VPerfCountProgram programs[VPERF_COUNT_MAX_PROGRAMS];
    GHashTable *by_name;
    GHashTable *by_pid;
} Count;

/* The two are sent as one. */
static_assert(offsetof(Count, programs) ==
                offsetof(Count, report) + sizeof(VPerfCountReport));

static bool parse_event(const char *text, CountPlan *plan, GError **error)
{
    g_auto(GStrv) words = g_strsplit(text, ":", -1);
    guint64 type, flags, config;
    VPerfEvent event;

    if (plan->event_count == VPERF_COUNT_MAX_EVENTS ||
        g_strv_length(words) != 3 ||
        !g_ascii_string_to_unsigned(words[0], 10, 0, G_MAXUINT32, &type,
                                    NULL) ||
        !g_ascii_string_to_unsigned(words[1], 10, 0, G_MAXUINT32, &flags,
                                    NULL) ||
        !g_ascii_string_to_unsigned(words[2], 10, 0, G_MAXUINT64, &config,
                                    NULL)) {
        return vperf_fail_plain(error, "the host's list of events is malformed "
                                "or too long");
    }
    event = (VPerfEvent) { type, flags, config };
    if (!vperf_event_is_valid(&event) || !vperf_event_needs_slot(&event) ||
        event.flags & ~GUEST_MODES) {
        plan->refused_events |= 1ULL << plan->event_count;
    }
    plan->events[plan->event_count++] = event;
    return true;
}

static bool parse_request(Count *count, GStrv request, GError **error)
{
    guint64 period;

    for (char **field = request; *field; field++) {
        if (g_str_has_prefix(*field, "event=") &&
            !parse_event(*field + strlen("event="), &count->plan, error)) {
            return false;
        }
    }
    if (!g_ascii_string_to_unsigned(g_environ_getenv(request, "period") ?: "",
                                    10, VPERF_COUNT_MIN_PERIOD_MS,
                                    VPERF_COUNT_MAX_PERIOD_MS, &period,
                                    error)) {
        g_prefix_error(error, "the host's period: ");
        return false;
    }
    count->period_ms = period;
    return true;
}

static bool find_tracepoint(CountPlan *plan, GError **error)
{
    int size = 0;
    char *format = tracefs_event_file_read(NULL, "sched", "sched_switch",
                                           "format", &size);
    struct tep_handle *parser = tep_alloc();
    struct tep_format_field *name = NULL;
    struct tep_event *event;

    if (format && parser &&
        !tep_parse_format(parser, &event, format, size, "sched")) {
        name = tep_find_field(event, "prev_comm");
        plan->switch_id = event->id;
        plan->name_offset = name ? name->offset : 0;
    }
    tep_free(parser);
    free(format);
    return (name && plan->name_offset <= MAX_NAME_OFFSET) ||
           vperf_fail_plain(error, "the guest has no tracepoint "
                            "sched:sched_switch; mount tracefs there");
}

static VPerfCountProgram *program_called(Count *count, const char *name)
{
    VPerfCountProgram *program = g_hash_table_lookup(count->by_name, name);
    unsigned known = g_hash_table_size(count->by_name);

    if (program) {
        return program;
    }
    if (known == VPERF_COUNT_MAX_PROGRAMS) {
        return &count->programs[known - 1];
    }
    program = &count->programs[known];
    *program = (VPerfCountProgram) {};
    g_strlcpy(program->name,
              known == VPERF_COUNT_MAX_PROGRAMS - 1 ? VPERF_COUNT_OTHERS : name,
              sizeof(program->name));
    g_hash_table_insert(count->by_name, g_strdup(name), program);
    return program;
}

/* A thread goes by its process's name for as long as that can be found. */
static VPerfCountProgram *find_program(void *opaque, pid_t pid, pid_t tid,
                                       const char *thread_name)
{
    Count *count = opaque;
    VPerfCountProgram *program;

    if (pid == tid) {
        return program_called(count, thread_name);
    }
    program = g_hash_table_lookup(count->by_pid, GINT_TO_POINTER(pid));
    if (!program) {
        g_autofree char *path = g_strdup_printf("/proc/%d/comm", pid);
        g_autofree char *name = NULL;
        size_t size = 0;

        if (!g_file_get_contents(path, &name, &size, NULL) || !size) {
            return program_called(count, thread_name);
        }
        name[size - 1] = '\0';
        program = program_called(count, name);
        g_hash_table_insert(count->by_pid, GINT_TO_POINTER(pid), program);
    }
    return program;
}

/* Opens events on each online CPU that has none, or only stopped ones. */
static bool follow_cpus(Count *count, GError **error)
{
    for (unsigned number = 0; number < count->cpus->len; number++) {
        CountCpu *cpu = count->cpus->pdata[number];

        if (cpu && !count_cpu_has_stopped(cpu)) {
            continue;
        }
        if (cpu) {
            count_cpu_drain(cpu);
            count_cpu_free(cpu);
        }
        cpu = count->cpus->pdata[number] = count_cpu_new(&count->plan, number);
        if (!cpu && errno != ENODEV) {
            return vperf_fail_plain(error, "cannot count on the guest's CPU "
                                    "%u: %s", number, g_strerror(errno));
        }
        count->fds[number] = (struct pollfd) {
            cpu ? count_cpu_fd(cpu) : -1, POLLIN
        };
    }
    return true;
}

static void visit_cpus(Count *count)
{
    cpu_set_t allowed;
    bool restore = !sched_getaffinity(0, sizeof(allowed), &allowed);

    for (unsigned i = 0; i < count->cpus->len; i++) {
        if (count->cpus->pdata[i]) {
            count_cpu_visit(count->cpus->pdata[i]);
        }
    }
    if (restore) {
        sched_setaffinity(0, sizeof(allowed), &allowed);
    }
}

static bool send_report(Count *count, AgentSession *session, GError **error)
{
    bool is_first = !count->since;
    int64_t now;
    size_t programs;

    if (!follow_cpus(count, error)) {
        return false;
    }
    visit_cpus(count);
    now = g_get_monotonic_time();
    programs = is_first ? 0 : g_hash_table_size(count->by_name);
    count->report.duration = is_first ? 0 : (now - count->since) * 1000;
    count->report.refused_events = count->plan.refused_events;
    count->since = now;
    g_hash_table_remove_all(count->by_name);
    g_hash_table_remove_all(count->by_pid);
    return agent_send(session, VPERF_FRAME_COUNT_REPORT, 0, &count->report,
                      sizeof(count->report) +
                      programs * sizeof(VPerfCountProgram), error);
}

static int milliseconds_left(const Count *count)
{
    int64_t passed = (g_get_monotonic_time() - count->since) / 1000;

    return MAX(count->period_ms - passed, 0);
}

static bool serve(Count *count, AgentSession *session, GError **error)
{
    if (!agent_accept(session, error) || !send_report(count, session, error)) {
        return false;
    }
    while (agent_wait(session, count->fds, count->cpus->len,
                      milliseconds_left(count))) {
        for (unsigned i = 0; i < count->cpus->len; i++) {
            if (count->fds[i].revents) {
                count_cpu_drain(count->cpus->pdata[i]);
            }
        }
        if (!milliseconds_left(count) && !send_report(count, session, error)) {
            return false;
        }
    }
    return send_report(count, session, error);
}

static bool run(AgentSession *session, GError **error)
{
    g_autofree Count *count = g_new0(Count, 1);
    g_autoptr(GPtrArray) cpus = g_ptr_array_new_with_free_func(count_cpu_free);
    int possible = rings_possible_cpus();
    g_autofree struct pollfd *fds = g_new0(struct pollfd, possible);
    g_autoptr(GHashTable) by_name =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) by_pid = g_hash_table_new(NULL, NULL);

    g_ptr_array_set_size(cpus, possible);
    count->plan.find_program = find_program;
    count->plan.opaque = count;
    count->cpus = cpus;
    count->fds = fds;
    count->by_name = by_name;
    count->by_pid = by_pid;
    return parse_request(count, session->request, error) &&
           find_tracepoint(&count->plan, error) && follow_cpus(count, error) &&
           serve(count, session, error);
}

const AgentService count_service = {
    .consent = {
        .word = VPERF_COUNT_SERVICE,
        .keys = (const char *const[]) { "allow", NULL },
    },
    .run = run,
};
