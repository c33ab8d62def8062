/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The input is all that a guest's agent sends to virtio-perf trace. Each output
 * gets it, and what they write must be printable text, or JSON.
 */
#include <glib/gstdio.h>
#include <json-glib/json-glib.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/common.h"
#include "fuzz.h"
#include "guests/guests.h"
#include "trace/output.h"

/* Small enough for an input to reach. */
#define MAX_SIZE (3 * 4096)

typedef enum Kind { KIND_DAT, KIND_PERFETTO, KIND_LIVE, KIND_COUNT } Kind;

/* There is no guest to ask. */
int guest_ask_for_descriptor(const Guest *guest, const char *request,
                             unsigned seconds, GError **error)
{
    g_assert_not_reached();
}

static void assert_printable(const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    for (char **line = lines; *line; line++) {
        g_autofree char *printable = cli_printable(*line);

        g_assert_cmpstr(printable, ==, *line);
    }
}

static void feed(TraceSource *source, const uint8_t *data, size_t size)
{
    g_autoptr(AgentClient) client = NULL;
    g_autoptr(GError) error = NULL;
    g_autofree char *summary = NULL;
    AgentState state = AGENT_RUNNING;
    int ends[2];

    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    g_assert_cmpint(send(ends[1], data, size, MSG_DONTWAIT), ==, size);
    shutdown(ends[1], SHUT_WR);
    client = agent_client_new(ends[0], 0, "trace", NULL, NULL);
    while (state == AGENT_RUNNING) {
        state = agent_client_receive(client, trace_source_take, source, &error);
    }
    close(ends[1]);
    if (source->output->tick) {
        source->output->tick(source->output);
    }
    source->output->finish(source->output);
    g_assert_no_error(source->output->error);
    g_assert_cmpuint(source->size, <=, MAX_SIZE);
    summary = trace_source_summary(source);
    assert_printable(summary);
    assert_printable(error ? error->message : "");
}

static void assert_json(const char *path)
{
    g_autoptr(JsonParser) parser = json_parser_new();
    g_autoptr(GError) error = NULL;
    g_autofree char *text = NULL;

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    assert_printable(text);
    json_parser_load_from_data(parser, text, -1, &error);
    g_assert_no_error(error);
}

static void try_output(Kind kind, const char *path, const uint8_t *data,
                       size_t size)
{
    g_autoptr(TraceSource) source = trace_source_new("g", false, MAX_SIZE);
    g_autoptr(GPtrArray) sources = g_ptr_array_new();
    g_autofree char *dat_path = trace_dat_path(path, source);
    size_t length;
    char *text;
    FILE *stream = open_memstream(&text, &length);

    g_ptr_array_add(sources, source);
    source->output = kind == KIND_DAT ? trace_dat_new(sources, path) :
                     kind == KIND_LIVE ? trace_live_new(sources, stream) :
                     trace_perfetto_new(sources, path);
    feed(source, data, size);
    trace_output_free(source->output);
    fclose(stream);

    assert_printable(text);
    if (kind == KIND_PERFETTO) {
        assert_json(path);
    }
    free(text);
    g_unlink(dat_path);
    g_unlink(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(directory, "t", NULL);

    for (Kind kind = 0; kind < KIND_COUNT; kind++) {
        try_output(kind, path, data, size);
    }
    /* Nothing else is left behind. */
    g_assert_cmpint(g_rmdir(directory), ==, 0);
    return 0;
}
