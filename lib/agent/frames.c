/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "agent.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define BUFFER_SIZE (sizeof(VPerfFrameHeader) + VPERF_FRAME_MAX_SIZE)

bool vperf_frame_get(const VPerfFrame *frame, void *payload, size_t size,
                     GError **error)
{
    if (frame->size != size) {
        return vperf_fail_plain(error, "a frame of type %u has %u bytes, not "
                                "%zu", frame->type, frame->size, size);
    }
    memcpy(payload, frame->data, size);
    return true;
}

ssize_t vperf_frame_reader_fill(VPerfFrameReader *reader, int fd,
                                VPerfReadFunc *read_some)
{
    ssize_t size;

    if (!reader->buffer) {
        reader->buffer = g_malloc(BUFFER_SIZE);
    }
    if (reader->start) {
        reader->end -= reader->start;
        memmove(reader->buffer, reader->buffer + reader->start, reader->end);
        reader->start = 0;
    }
    size = TEMP_FAILURE_RETRY(read_some(fd, reader->buffer + reader->end,
                                        BUFFER_SIZE - reader->end));
    reader->end += MAX(size, 0);
    return size;
}

bool vperf_frame_reader_next(VPerfFrameReader *reader, VPerfFrame *frame,
                             GError **error)
{
    size_t held = reader->end - reader->start;
    VPerfFrameHeader header;

    if (held < sizeof(header)) {
        return false;
    }
    memcpy(&header, reader->buffer + reader->start, sizeof(header));
    if (header.size > VPERF_FRAME_MAX_SIZE) {
        return vperf_fail_plain(error, "a frame claims %u bytes, and the limit "
                                "is %d", header.size, VPERF_FRAME_MAX_SIZE);
    }
    if (held - sizeof(header) < header.size) {
        return false;
    }
    *frame = (VPerfFrame) {
        .type = header.type,
        .channel = header.channel,
        .size = header.size,
        .data = reader->buffer + reader->start + sizeof(header),
    };
    reader->start += sizeof(header) + header.size;
    return true;
}

void vperf_frame_reader_clear(VPerfFrameReader *reader)
{
    g_free(reader->buffer);
    *reader = (VPerfFrameReader) { 0 };
}
