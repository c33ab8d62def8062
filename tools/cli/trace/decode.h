/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Events as printable text. */
#ifndef VPERF_CLI_TRACE_DECODE_H
#define VPERF_CLI_TRACE_DECODE_H

#include "source.h"

/* NULL if the machine has not described the event. */
const TraceFormat *trace_event_format(const TraceSource *source,
                                      const TraceEvent *event);

const char *trace_event_task(const TraceSource *source,
                             const TraceEvent *event);

/* A number is decimal, and small enough for a double to hold. */
typedef void TraceFieldFunc(void *opaque, const char *name, const char *value,
                            bool is_number);

/* Leaves out the fields past a few KiB of text. */
void trace_event_fields(TraceSource *source, const TraceEvent *event,
                        TraceFieldFunc *on_field, void *opaque);

void trace_names_free(TraceNames *names);

#endif
