/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf trace */
#include <stdlib.h>
#include <sys/stat.h>

#include "../common/common.h"
#include "../guests/guests.h"
#include "links.h"
#include "trace.h"

#define DEFAULT_MAX_SIZE_MIB 4096
/* How long a guest may keep events back, if we need them as they come. */
#define PROMPT_INTERVAL "interval-ms=200"

typedef struct Options {
    GPtrArray *guest_fields;
    GPtrArray *host_fields;
    GPtrArray *filterable;  /* the list that ends with the latest event */
    char *path;
    gboolean perfetto;
    gboolean live;
    int buffer_kb;
    int max_size_mib;
} Options;

/* GOption gives its callbacks no data of ours without a group. */
static Options options = { .max_size_mib = DEFAULT_MAX_SIZE_MIB };

static void add_field(GPtrArray *fields, const char *key, const char *value)
{
    g_ptr_array_add(fields, g_strconcat(key, "=", value, NULL));
}

static gboolean add_event(const char *option, const char *value, void *unused,
                          GError **error)
{
    options.filterable = g_str_equal(option, "--host-event")
                         ? options.host_fields : options.guest_fields;
    add_field(options.filterable, "event", value);
    return true;
}

static gboolean add_filter(const char *option, const char *value, void *unused,
                           GError **error)
{
    if (!options.filterable) {
        return vperf_fail_plain(error, "each %s must follow an event of its "
                                "own", option);
    }
    add_field(g_steal_pointer(&options.filterable), "filter", value);
    return true;
}

static gboolean add_function(const char *option, const char *value,
                             void *unused, GError **error)
{
    options.filterable = NULL;
    add_field(options.guest_fields, "function", value);
    return true;
}

static void parse_options(int *argc, char ***argv)
{
    const GOptionEntry entries[] = {
        { "event", 'e', 0, G_OPTION_ARG_CALLBACK, add_event,
          "A guest event, such as sched:sched_switch, sched or irq:*_entry",
          "EVENT" },
        { "host-event", 0, 0, G_OPTION_ARG_CALLBACK, add_event,
          "A host event, such as kvm:kvm_exit; needs root", "EVENT" },
        { "filter", 'f', 0, G_OPTION_ARG_CALLBACK, add_filter,
          "A filter for the event before it, such as 'prev_pid == 1'",
          "FILTER" },
        { "function", 'l', 0, G_OPTION_ARG_CALLBACK, add_function,
          "Trace the guest kernel's functions that match", "PATTERN" },
        { "output", 'o', 0, G_OPTION_ARG_FILENAME, &options.path,
          "The host's file, after which the guests' are named (trace.dat)",
          "FILE" },
        { "perfetto", 0, 0, G_OPTION_ARG_NONE, &options.perfetto,
          "Write one file that Perfetto opens (trace.json)" },
        { "live", 0, 0, G_OPTION_ARG_NONE, &options.live,
          "Print the events as they come, and write no file" },
        { "buffer-kb", 'b', 0, G_OPTION_ARG_INT, &options.buffer_kb,
          "The size of each CPU's ring buffer (4096)", "KIB" },
        { "max-size", 0, 0, G_OPTION_ARG_INT, &options.max_size_mib,
          "Stop a machine that has sent this much; 0 for never (4096)", "MIB" },
        { NULL }
    };
    struct stat status;

    options.guest_fields = g_ptr_array_new_with_free_func(g_free);
    options.host_fields = g_ptr_array_new_with_free_func(g_free);
    cli_parse(argc, argv, entries, 1, G_MAXINT);
    if (!options.guest_fields->len && !options.host_fields->len) {
        cli_usage_error("give an event, as in -e sched:sched_switch");
    }
    if (options.live && (options.path || options.perfetto)) {
        cli_usage_error("--live writes no file, so it takes neither -o nor "
                        "--perfetto");
    }
    if (options.buffer_kb < 0 || options.max_size_mib < 0) {
        cli_usage_error("a size cannot be negative");
    }
    if (options.path && (!*options.path || g_str_equal(options.path, "-") ||
                         (!stat(options.path, &status) &&
                          !S_ISREG(status.st_mode)))) {
        cli_usage_error("-o needs the name of a regular file; to print the "
                        "events, use --live");
    }
    if (!options.path) {
        options.path = g_strdup(options.perfetto ? "trace.json" : "trace.dat");
    }
}

static const char *const *complete_request(GPtrArray *fields)
{
    if (options.buffer_kb) {
        g_ptr_array_add(fields, g_strdup_printf("buffer-kb=%d",
                                                options.buffer_kb));
    }
    if (options.live || options.perfetto) {
        g_ptr_array_add(fields, g_strdup(PROMPT_INTERVAL));
    }
    g_ptr_array_add(fields, NULL);
    return (const char *const *)fields->pdata;
}

static void connect_all(Links *links, const GPtrArray *guests)
{
    uint64_t max_size = options.max_size_mib && !options.live
                        ? (uint64_t)options.max_size_mib << 20 : UINT64_MAX;
    const char *const *fields = complete_request(options.guest_fields);

    links_add_host(links, options.host_fields->len
                   ? complete_request(options.host_fields) : NULL, max_size);
    for (unsigned i = 0; i < guests->len; i++) {
        links_add_guest(links, guests->pdata[i], fields, max_size);
    }
    links_await(links);
}

static void note_vcpu_threads(void *opaque, Vm *vm)
{
    const GPtrArray *sources = opaque;

    for (unsigned i = 0; i < sources->len; i++) {
        const TraceSource *source = sources->pdata[i];
        GArray *tids = source->vcpu_threads;

        for (unsigned j = 0; source->pid == vm->pid && j < vm->threads->len;
             j++) {
            const VmThread *thread = &g_array_index(vm->threads, VmThread, j);

            if (thread->vcpu >= 0 && thread->vcpu < TRACE_MAX_CPUS) {
                g_array_set_size(tids, MAX(tids->len, thread->vcpu + 1));
                g_array_index(tids, pid_t, thread->vcpu) = thread->tid;
            }
        }
    }
}

/* With them, KernelShark draws a guest's CPU above the thread that runs it. */
static void find_vcpu_threads(GPtrArray *sources)
{
    static const VmsListener listener = { .added = note_vcpu_threads };
    g_autoptr(Vms) vms = vms_new(&listener, sources, NULL);

    if (vms) {
        vms_refresh(vms);
    }
}

static TraceOutput *create_output(GPtrArray *sources)
{
    if (options.live) {
        return trace_live_new(sources, stdout);
    }
    if (options.perfetto) {
        return trace_perfetto_new(sources, options.path);
    }
    find_vcpu_threads(sources);
    return trace_dat_new(sources, options.path);
}

static void summarize(const GPtrArray *sources)
{
    for (unsigned i = 0; i < sources->len; i++) {
        const TraceSource *source = sources->pdata[i];
        g_autofree char *summary = NULL;

        if (source->has_started &&
            (!source->is_host || options.host_fields->len)) {
            summary = trace_source_summary(source);
            cli_error("%s: %s", source->name, summary);
        }
    }
}

static void name_files(const GPtrArray *sources)
{
    g_autoptr(GString) command = g_string_new("trace-cmd report");

    for (unsigned i = 0; i < sources->len; i++) {
        const TraceSource *source = sources->pdata[i];
        g_autofree char *path = trace_dat_path(options.path, source);

        if (source->has_started && g_file_test(path, G_FILE_TEST_IS_REGULAR)) {
            g_string_append_printf(command, " -i %s", path);
        }
    }
    if (options.perfetto && g_file_test(options.path, G_FILE_TEST_IS_REGULAR)) {
        cli_error("open %s in Perfetto", options.path);
    } else if (!options.perfetto && strstr(command->str, " -i ")) {
        cli_error("read it with: %s", command->str);
    }
}

static int record(Links *links, char **command)
{
    TraceOutput *output;
    Run run;
    int status;

    run_init(&run);
    output = create_output(links->sources);
    links_record(links, output, &run, command);
    output->finish(output);
    /* A reader that has seen enough, as head does, is no failure. */
    if (output->error &&
        !g_error_matches(output->error, G_FILE_ERROR, G_FILE_ERROR_PIPE)) {
        cli_error("%s; the trace stops there", output->error->message);
        links->failed = true;
    }
    summarize(links->sources);
    if (!options.live) {
        name_files(links->sources);
    }
    trace_output_free(output);
    status = run_finish(&run);
    return status ?: links->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int cli_trace(int argc, char **argv)
{
    char **command = run_take_command(&argc, argv);
    g_auto(Guests) guests = {};
    g_autoptr(GPtrArray) chosen = NULL;
    g_auto(Links) links = {};
    bool complete;

    parse_options(&argc, &argv);
    guests_find(&guests);
    chosen = guests_select(&guests, argv + 1, &complete);
    if (!complete) {
        return EXIT_FAILURE;
    }
    connect_all(&links, chosen);
    return links.failed ? EXIT_FAILURE : record(&links, command);
}
