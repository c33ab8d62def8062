/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf record */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/common.h"
#include "base/base.h"
#include "profile.h"
#include "recording.h"

#define SAVE_NANOSECONDS 250000000

typedef struct Output {
    const char *path;
    int fd;
    off_t size;
    bool failed;
} Output;

static bool open_output(Output *output, const char *path)
{
    /* It tells what every guest was doing. */
    *output = (Output) {
        .path = path,
        .fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600),
    };
    if (output->fd < 0) {
        cli_error("cannot write %s: %s", path, g_strerror(errno));
    }
    return output->fd >= 0;
}

static bool write_all(int fd, const uint8_t *data, size_t size)
{
    for (ssize_t done; size; data += done, size -= done) {
        done = write(fd, data, size);
        if (done < 0) {
            return false;
        }
    }
    return true;
}

/* The file is a whole profile after each call, also after one that fails. */
static void save(Output *output, Recording *recording, uint64_t duration)
{
    GByteArray *bytes = recording->output;

    profile_set_duration(recording->writer, duration);
    if (!output->failed && !write_all(output->fd, bytes->data, bytes->len)) {
        const char *cause = g_strerror(errno);

        output->failed = true;
        cli_error("cannot write %s: %s%s", output->path, cause,
                  !ftruncate(output->fd, output->size) && output->size ?
                  "; it holds the recording up to here" : "");
    }
    output->size += bytes->len;
    g_byte_array_set_size(bytes, 0);
}

static void announce(const Recording *recording, bool has_command)
{
    unsigned guests = recording->subjects->len, active = 0;

    for (unsigned i = 0; i < guests; i++) {
        active += ((Subject *)recording->subjects->pdata[i])->is_active;
    }
    cli_error("recording %s of %u guest%s, %u active%s", recording->head.event,
              guests, guests == 1 ? "" : "s", active,
              has_command ? "" : "; Ctrl-C ends it");
}

static void finish(Recording *recording, Output *output, uint64_t duration)
{
    g_autoptr(GPtrArray) shortfalls = sampler_shortfalls(recording->sampler);

    recording_collect(recording);
    save(output, recording, duration);
    recording_stop_agents(recording);
    for (unsigned i = 0; i < shortfalls->len; i++) {
        profile_warn(recording->writer, "%s", (char *)shortfalls->pdata[i]);
    }
    profile_set_unfinished(recording->writer, false);
    save(output, recording, duration);
    if (close(output->fd) && !output->failed) {
        cli_error("cannot write %s: %s", output->path, g_strerror(errno));
        output->failed = true;
    }
    if (!output->failed) {
        cli_error("wrote %" PRIu64 " samples to %s", recording->samples,
                  output->path);
    }
}

static int record(Recording *recording, Output *output, char **command)
{
    bool until_guests_go = *recording->options->guests && !command;
    bool running;
    uint64_t start, now, saved_at = 0;
    Run run;

    profile_set_unfinished(recording->writer, true);
    save(output, recording, 0);
    if (!output->failed) {
        recording_ask_guests(recording);
    }
    run_init(&run);
    start = vperf_monotonic_time();
    recording_start(recording);
    announce(recording, command);
    running = !output->failed && run_start(&run, command);

    while (running) {
        if (recording_wait(recording, run.signals) && run_is_over(&run)) {
            break;
        }
        recording_collect(recording);
        while (g_main_context_iteration(NULL, false)) {
            /* It asks the devices, in a thread: so not before run_init(). */
        }
        sharing_take_turn(recording);
        /* An agent can wake us as often as it likes. */
        now = vperf_monotonic_time();
        if (now - saved_at >= SAVE_NANOSECONDS) {
            save(output, recording, now - start);
            saved_at = now;
        }
        running = !output->failed &&
                  (recording->subjects->len || !until_guests_go);
    }
    recording_stop(recording);
    finish(recording, output, vperf_monotonic_time() - start);
    return run_finish(&run) ?: output->failed;
}

static void guest_kernel_clear(void *opaque)
{
    GuestKernel *kernel = opaque;

    g_free(kernel->guest);
    symtab_free(kernel->symtab);
}

/* Each is [GUEST=]FILE. */
static bool read_kernels(char **words, GArray *kernels)
{
    g_array_set_clear_func(kernels, guest_kernel_clear);
    for (; words && *words; words++) {
        const char *equals = access(*words, F_OK) ? strrchr(*words, '=') : NULL;
        GuestKernel kernel = {
            .guest = equals ? g_strndup(*words, equals - *words) : NULL,
            .symtab = symtab_new(SYMTAB_KERNEL, true),
        };
        g_autoptr(GError) error = NULL;

        g_array_append_val(kernels, kernel);
        if (!symtab_read_kallsyms(kernel.symtab, equals ? equals + 1 : *words,
                                  &error)) {
            cli_error("%s", error->message);
            return false;
        }
    }
    return true;
}

/* They start at -1, which stands for not given. */
static void check_rate(SamplerOptions *options)
{
    if (options->period != -1 && options->frequency != -1) {
        cli_usage_error("give only one of -c and -F");
    }
    if (!options->period || options->period < -1) {
        cli_usage_error("-c takes a number above 0");
    }
    if (!options->frequency || options->frequency < -1 ||
        options->frequency > SAMPLER_MAX_FREQUENCY) {
        cli_usage_error("-F takes a number from 1 to "
                        G_STRINGIFY(SAMPLER_MAX_FREQUENCY));
    }
    options->period = MAX(options->period, 0);
    options->frequency = MAX(options->frequency, 0);
}

int cli_record(int argc, char **argv)
{
    g_autoptr(GArray) kernels = g_array_new(false, false, sizeof(GuestKernel));
    RecordingOptions chosen = {
        .sampler = { .period = -1, .frequency = -1 },
        .kernels = kernels,
    };
    g_auto(GStrv) events = NULL;
    g_auto(GStrv) kallsyms = NULL;
    g_autofree char *path = NULL;
    const GOptionEntry options[] = {
        { "call-graph", 'g', 0, G_OPTION_ARG_NONE, &chosen.sampler.call_graph,
          "Record callers too" },
        { "event", 'e', 0, G_OPTION_ARG_STRING_ARRAY, &events,
          "What to sample (cycles, or else cpu-clock)", "EVENT" },
        { "frequency", 'F', 0, G_OPTION_ARG_INT, &chosen.sampler.frequency,
          "Samples a second on a busy CPU (about "
          G_STRINGIFY(SAMPLER_DEFAULT_FREQUENCY) ")", "HZ" },
        { "period", 'c', 0, G_OPTION_ARG_INT64, &chosen.sampler.period,
          "Events for each sample", "N" },
        { "output", 'o', 0, G_OPTION_ARG_FILENAME, &path,
          "Where to write (" PROFILE_DEFAULT_FILE ")", "FILE" },
        { "kallsyms", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &kallsyms,
          "Passive guests' kernel symbols; as GUEST=FILE, one guest's",
          "FILE" },
        { "passive", 0, 0, G_OPTION_ARG_NONE, &chosen.passive,
          "Ask no guest's agent" },
        { "host-tasks", 'a', 0, G_OPTION_ARG_NONE, &chosen.host_tasks,
          "Record the host's other tasks too" },
        { NULL }
    };
    g_autoptr(Recording) recording = NULL;
    char **command = run_take_command(&argc, argv);
    Output output;

    cli_parse(&argc, &argv, options, 0, G_MAXINT);
    check_rate(&chosen.sampler);
    if (events && (events[1] || (strchr(*events, ',') &&
                                 !strchr(*events, '/')))) {
        cli_usage_error("a recording has one event");
    }
    if (!g_strcmp0(path, "-")) {
        cli_usage_error("a recording does not go to stdout; give -o FILE");
    }
    chosen.sampler.event = events ? *events : NULL;
    chosen.sampler.guest_addresses = kallsyms;
    chosen.guests = argv + 1;

    recording = read_kernels(kallsyms, kernels) ? recording_new(&chosen) : NULL;
    if (!recording || !open_output(&output, path ?: PROFILE_DEFAULT_FILE)) {
        return EXIT_FAILURE;
    }
    return record(recording, &output, command);
}
