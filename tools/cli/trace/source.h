/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One traced machine. This is where its frames are checked, so that an output
 * sees only whole pages, known CPUs and text without control characters.
 */
#ifndef VPERF_CLI_TRACE_SOURCE_H
#define VPERF_CLI_TRACE_SOURCE_H

#include "format.h"
#include "ftrace/ftrace.h"
#include "timeline.h"

#define TRACE_MAX_CPUS 4096

typedef struct TraceOutput TraceOutput;
typedef struct TraceNames TraceNames;

typedef struct TraceSource {
    char *name;             /* fit for a terminal and for a file's name */
    bool is_host;
    pid_t pid;              /* a guest's QEMU */
    GArray *vcpu_threads;   /* of pid_t, by vCPU; may be empty */
    uint64_t max_size;      /* of its pages */
    TraceOutput *output;
    void *output_data;

    /* These are whole once it has started. */
    TraceMachine machine;
    GHashTable *formats;    /* of TraceFormat, by ID */
    GString *symbols;
    GString *strings;
    size_t formats_size;
    bool has_started;

    GHashTable *tasks;      /* names, by pid */
    TraceNames *names;      /* decode.c's index of the symbols and strings */
    GString *value;         /* its room for the text of a field */
    Timeline timeline;
    uint64_t progress_ns;   /* on the host's clock; UINT64_MAX at its end */
    uint64_t size;
    bool is_full;

    uint64_t delivered;
    uint64_t lost_by_pages;
    uint64_t lost_by_report;
    uint64_t discarded;     /* they came, but the output had no room */
} TraceSource;

TraceSource *trace_source_new(const char *name, bool is_host,
                              uint64_t max_size);
void trace_source_free(TraceSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TraceSource, trace_source_free)

/* An AgentFrameFunc. The output's failures are the output's to report. */
bool trace_source_take(void *source, const VPerfFrame *frame, GError **error);

/* As in "1000 events, 0 lost, clock within 2.500 us of the host's". */
char *trace_source_summary(const TraceSource *source);

#endif
