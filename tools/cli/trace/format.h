/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An event's format. Only its fields are read: its "print fmt" is a program,
 * and the host runs none of a guest's.
 */
#ifndef VPERF_CLI_TRACE_FORMAT_H
#define VPERF_CLI_TRACE_FORMAT_H

#include <glib.h>

#include "page.h"

typedef enum TracePlace {
    TRACE_PLACE_FIXED,
    TRACE_PLACE_REST,       /* up to the event's end */
    TRACE_PLACE_DYNAMIC,    /* the field has the data's offset and size */
    TRACE_PLACE_RELATIVE,   /* likewise, from the field's end */
} TracePlace;

typedef struct TraceField {
    char *name;
    uint16_t offset;
    uint16_t size;
    TracePlace place;
    uint8_t element_size;   /* 1, 2, 4 or 8 */
    bool is_signed;
    bool is_text;
} TraceField;

/* Names have only letters, digits, "_" and "-". */
typedef struct TraceFormat {
    unsigned id;
    char *system;
    char *name;
    char *text;
    GArray *fields;         /* of TraceField, without the common ones */
} TraceFormat;

TraceFormat *trace_format_parse(const char *system, const char *text,
                                GError **error);
void trace_format_free(void *format);

/* NULL if it does not lie within the event. */
const uint8_t *trace_field_data(const TraceField *field,
                                const TraceEvent *event, size_t *size);

#endif
