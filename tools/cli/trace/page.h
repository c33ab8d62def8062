/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A page of ftrace's ring buffer, from a 64-bit kernel. libtraceevent's reader
 * believes every length that it finds, so it will not do for a guest's pages.
 */
#ifndef VPERF_CLI_TRACE_PAGE_H
#define VPERF_CLI_TRACE_PAGE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TRACE_PAGE_HEADER_SIZE 16

typedef struct TraceEvent {
    uint64_t time_ns;
    const uint8_t *data;    /* has at least the common fields */
    size_t size;
} TraceEvent;

typedef struct TracePage {
    const uint8_t *next;
    const uint8_t *end;
    uint64_t time_ns;
    bool follows_gap;
    uint64_t lost;          /* in that gap; 0 if the page does not say */
    bool is_malformed;      /* as far as it has been read */
} TracePage;

void trace_page_open(TracePage *page, const uint8_t *data, size_t page_size);
bool trace_page_next(TracePage *page, TraceEvent *event);

/* A little-endian number of at most 8 bytes. */
static inline uint64_t trace_number(const uint8_t *data, size_t size)
{
    uint64_t number = 0;

    memcpy(&number, data, size);
    return number;
}

static inline unsigned trace_event_id(const TraceEvent *event)
{
    return trace_number(event->data, 2);
}

static inline uint32_t trace_event_pid(const TraceEvent *event)
{
    return trace_number(event->data + 4, 4);
}

#endif
