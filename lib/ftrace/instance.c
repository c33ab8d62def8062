/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "ftrace.h"
#include "instance.h"

/* Then the pid of the session. */
#define INSTANCE_PREFIX "virtio-perf-"

#define DRIVER_SYSTEM "virtio_perf"

#define DEFAULT_BUFFER_KB 4096
#define MIN_BUFFER_KB 8
#define MAX_BUFFER_KB (1024 * 1024)
/* Without the admin's word, a session's buffers take at most 1/16 of RAM. */
#define MEMORY_SHARE 16
/* Leaves most of the buffer for the time that the agent takes to wake up. */
#define WAKE_UP_PERCENT "12"

/* No more than a name or a glob: never a path, nor a command for ftrace. */
#define EVENT_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-*?"
#define FUNCTION_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.*?"

static bool consists_of(const char *text, const char *characters)
{
    return *text && !text[strspn(text, characters)];
}

static bool buffer_limit(const VPerfSection *consent, unsigned *limit_kb,
                         GError **error)
{
    const VPerfEntry *entry = vperf_section_get(consent, "max-buffer-kb");
    struct sysinfo memory;
    guint64 kb = MIN_BUFFER_KB;

    if (entry && !g_ascii_string_to_unsigned(entry->value, 10, MIN_BUFFER_KB,
                                             MAX_BUFFER_KB, &kb, NULL)) {
        return vperf_config_fail(error, entry->line, "\"%s\" must be a number "
                                 "from %d to %d", entry->key, MIN_BUFFER_KB,
                                 MAX_BUFFER_KB);
    }
    if (!entry && !sysinfo(&memory)) {
        kb = (guint64)memory.totalram * memory.mem_unit / 1024 / MEMORY_SHARE /
             get_nprocs_conf();
    }
    *limit_kb = CLAMP(kb, MIN_BUFFER_KB, MAX_BUFFER_KB);
    return true;
}

bool trace_check_consent(VPerfPolicy *unused, const VPerfSection *section,
                         GError **error)
{
    static const char *const lists[] = { "events", "deny-events", "functions" };
    unsigned limit_kb;

    for (unsigned i = 0; i < G_N_ELEMENTS(lists); i++) {
        const VPerfEntry *entry = vperf_section_get(section, lists[i]);
        g_auto(GStrv) patterns = vperf_entry_list(entry, error);

        if (!patterns) {
            return false;
        }
        /* Such a pattern would match nothing, and so deny nothing. */
        for (char **pattern = patterns; *pattern; pattern++) {
            if (!consists_of(*pattern, EVENT_CHARACTERS ":.")) {
                return vperf_config_fail(error, entry->line, "\"%s\" is not a "
                                         "name or a pattern such as sched:*",
                                         *pattern);
            }
        }
    }
    return buffer_limit(section, &limit_kb, error);
}

/* A pattern with no colon may name an event's system, or the event. */
static bool is_listed(const VPerfSection *consent, const char *key,
                      const char *full_name)
{
    g_auto(GStrv) patterns = vperf_entry_list(vperf_section_get(consent, key),
                                              NULL);
    g_autofree char *name = g_ascii_strdown(full_name, -1);
    g_auto(GStrv) parts = g_strsplit(name, ":", 2);

    for (char **each = patterns; *each; each++) {
        g_autofree char *pattern = g_ascii_strdown(*each, -1);

        if (g_pattern_match_simple(pattern, name) ||
            g_pattern_match_simple(pattern, parts[0]) ||
            (parts[1] && g_pattern_match_simple(pattern, parts[1]))) {
            return true;
        }
    }
    return false;
}

static bool set(TraceInstance *instance, const char *file, const char *value,
                GError **error)
{
    return tracefs_instance_file_write(instance->tracefs, file, value) >= 0 ||
           vperf_fail_plain(error, "cannot set ftrace's %s to %s: %s", file,
                            value, g_strerror(errno));
}

static bool refuse_filter(TraceInstance *instance, const char *event,
                          const char *filter, GError **error)
{
    g_autofree char *log = tracefs_error_last(instance->tracefs);
    const char *cause = log ? g_strrstr(log, "error: ") : NULL;

    cause = cause ? cause + strlen("error: ") : "it is invalid";
    return vperf_fail_plain(error, "the filter \"%s\" does not fit %s: %.*s",
                            filter, event, (int)strcspn(cause, "\n"), cause);
}

static bool enable_event(TraceInstance *instance, const VPerfSection *consent,
                         const char *system, const char *name,
                         const char *filter, GError **error)
{
    g_autofree char *event = g_strconcat(system, ":", name, NULL);

    if (consent && (!is_listed(consent, "events", event) ||
                    is_listed(consent, "deny-events", event))) {
        return vperf_fail_plain(error, "the guest does not allow the event %s; "
                                "its admin lists events under [trace] in the "
                                "agent's file", event);
    }
    if (filter && tracefs_event_file_write(instance->tracefs, system, name,
                                           "filter", filter) < 0) {
        return refuse_filter(instance, event, filter, error);
    }
    if (tracefs_event_file_write(instance->tracefs, system, name, "enable",
                                 "1") < 0) {
        return vperf_fail_plain(error, "cannot enable the event %s: %s", event,
                                g_strerror(errno));
    }
    g_hash_table_add(instance->events, g_steal_pointer(&event));
    return true;
}

/* Far cheaper than libtracefs's search, which visits every event. */
static void find_events(TraceInstance *instance, const char *system,
                        const char *name, glob_t *found)
{
    g_autofree char *file =
        g_strdup_printf("events/%s/%s/enable", system, name);
    char *pattern = tracefs_instance_get_file(instance->tracefs, file);

    if (pattern) {
        glob(pattern, found->gl_pathc ? GLOB_APPEND : 0, NULL, found);
        tracefs_put_tracing_file(pattern);
    }
}

static bool enable_events(TraceInstance *instance, const VPerfSection *consent,
                          const char *pattern, const char *filter,
                          GError **error)
{
    g_auto(GStrv) parts = g_strsplit_set(pattern, ":/", 2);
    bool is_everything = !pattern[strspn(pattern, "*:/")];
    glob_t found = { 0 };
    bool ok;

    if (!parts[0] || !consists_of(parts[0], EVENT_CHARACTERS) ||
        (parts[1] && !consists_of(parts[1], EVENT_CHARACTERS))) {
        return vperf_fail_plain(error, "\"%s\" is not an event; write it as in "
                                "sched:sched_switch, sched or sched:*wak*",
                                pattern);
    }
    find_events(instance, parts[0], parts[1] ?: "*", &found);
    if (!parts[1] && !found.gl_pathc) {
        find_events(instance, "*", parts[0], &found);
    }
    ok = found.gl_pathc ||
         vperf_fail_plain(error, "no event matches \"%s\"; \"trace-cmd list "
                          "-e\" there shows its events", pattern);
    for (size_t i = 0; ok && i < found.gl_pathc; i++) {
        g_auto(GStrv) path = g_strsplit(found.gl_pathv[i], "/", -1);
        unsigned depth = g_strv_length(path);

        /* The host's policy may refuse the driver's events, and so all. */
        if (!is_everything || !g_str_equal(path[depth - 3], DRIVER_SYSTEM)) {
            ok = enable_event(instance, consent, path[depth - 3],
                              path[depth - 2], filter, error);
        }
    }
    globfree(&found);
    return ok;
}

static bool add_functions(TraceInstance *instance, const char *pattern,
                          GError **error)
{
    g_autofree char *line = g_strconcat(pattern, "\n", NULL);

    /* ftrace takes a number for a function's place in its list. */
    if (!consists_of(pattern, FUNCTION_CHARACTERS) ||
        g_ascii_isdigit(*pattern)) {
        return vperf_fail_plain(error, "\"%s\" is not a function; write it as "
                                "in vfs_read or vfs_*", pattern);
    }
    instance->has_functions = true;
    return tracefs_instance_file_append(instance->tracefs, "set_ftrace_filter",
                                        line) >= 0 ||
           vperf_fail_plain(error, "no function that ftrace can trace matches "
                            "\"%s\"", pattern);
}

/* Goes by what the kernel has matched. */
static bool check_functions(TraceInstance *instance,
                            const VPerfSection *consent, GError **error)
{
    const VPerfEntry *entry = vperf_section_get(consent, "functions");
    g_autofree char *list = NULL;
    char *rest;

    /* Reading the list takes a while. */
    if (entry && g_str_equal(entry->value, "*")) {
        return true;
    }
    rest = list = tracefs_instance_file_read(instance->tracefs,
                                             "set_ftrace_filter", NULL);
    if (!list) {
        return vperf_fail_plain(error, "cannot read set_ftrace_filter");
    }
    while (rest && *rest) {
        char *name = strsep(&rest, "\n");

        /* Its module may follow. */
        name[strcspn(name, " ")] = '\0';
        if (*name && !is_listed(consent, "functions", name)) {
            return vperf_fail_plain(error, "the guest does not allow the "
                                    "function %s; its admin lists functions "
                                    "under [trace] in the agent's file", name);
        }
    }
    return true;
}

bool trace_request_number(const AgentSession *session, const char *key,
                          unsigned min, unsigned max, unsigned *number,
                          GError **error)
{
    const char *text = g_environ_getenv(session->request, key);
    guint64 value = *number;

    if (text && !g_ascii_string_to_unsigned(text, 10, min, max, &value, NULL)) {
        return vperf_fail_plain(error, "%s can be %u to %u there, not %s", key,
                                min, max, text);
    }
    *number = value;
    return true;
}

static bool size_buffers(TraceInstance *instance, const AgentSession *session,
                         GError **error)
{
    unsigned limit_kb = MAX_BUFFER_KB, size_kb;
    g_autofree char *text = NULL;

    if (session->consent && !buffer_limit(session->consent, &limit_kb, error)) {
        return false;
    }
    size_kb = MIN(DEFAULT_BUFFER_KB, limit_kb);
    if (!trace_request_number(session, "buffer-kb", MIN_BUFFER_KB, limit_kb,
                              &size_kb, error)) {
        return false;
    }
    text = g_strdup_printf("%u", size_kb);
    return set(instance, "buffer_size_kb", text, error);
}

static const char *value_of(const char *field, const char *prefix)
{
    return field && g_str_has_prefix(field, prefix) ? field + strlen(prefix)
                                                    : NULL;
}

static bool choose(TraceInstance *instance, const AgentSession *session,
                   GError **error)
{
    for (char **field = session->request; *field; field++) {
        const char *event = value_of(*field, "event=");
        const char *function = value_of(*field, "function=");

        if ((event && !enable_events(instance, session->consent, event,
                                     value_of(field[1], "filter="), error)) ||
            (function && !add_functions(instance, function, error))) {
            return false;
        }
    }
    return !instance->has_functions ||
           ((!session->consent ||
             check_functions(instance, session->consent, error)) &&
            set(instance, "current_tracer", "function", error));
}

bool trace_instance_create(TraceInstance *instance, const AgentSession *session,
                           GError **error)
{
    g_autofree char *name = g_strdup_printf(INSTANCE_PREFIX "%d", getpid());

    trace_instances_sweep();
    instance->events = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                             NULL);
    instance->tracefs = tracefs_instance_create(name);
    if (!instance->tracefs) {
        return vperf_fail_plain(error, "cannot create an ftrace instance: %s; "
                                "that takes root, and tracefs",
                                g_strerror(errno));
    }
    /* An instance inherits these, and the host has no consent to stacks. */
    set(instance, "options/stacktrace", "0", NULL);
    set(instance, "options/userstacktrace", "0", NULL);

    /* A full buffer drops its oldest page, and marks the gap. */
    return set(instance, "tracing_on", "0", error) &&
           set(instance, "options/overwrite", "1", error) &&
           set(instance, "trace_clock", TRACE_CLOCK, error) &&
           set(instance, "buffer_percent", WAKE_UP_PERCENT, error) &&
           choose(instance, session, error) &&
           size_buffers(instance, session, error);
}

void trace_instance_clear(TraceInstance *instance)
{
    if (instance->tracefs) {
        /* Removal fails if somebody has a file of it open. */
        tracefs_trace_off(instance->tracefs);
        tracefs_instance_destroy(instance->tracefs);
        g_clear_pointer(&instance->tracefs, tracefs_instance_free);
    }
    g_clear_pointer(&instance->events, g_hash_table_unref);
}

static int remove_if_orphan(const char *name, void *unused)
{
    const char *digits = value_of(name, INSTANCE_PREFIX);
    guint64 pid;

    if (digits &&
        g_ascii_string_to_unsigned(digits, 10, 1, G_MAXINT, &pid, NULL) &&
        (pid == getpid() || (kill(pid, 0) && errno == ESRCH))) {
        struct tracefs_instance *orphan = tracefs_instance_alloc(NULL, name);

        /* This fails if it is in use, as from another pid namespace. */
        tracefs_instance_destroy(orphan);
        tracefs_instance_free(orphan);
    }
    return 0;
}

void trace_instances_sweep(void)
{
    tracefs_instances_walk(remove_if_orphan, NULL);
}
