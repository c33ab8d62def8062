/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The profile as pprof's own tools store it: merged, and compressed. */
#include <stdio.h>
#include <zlib.h>

#include "report.h"

#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define DEFAULT_MEMORY_LEVEL 8
#define CHUNK_SIZE 65536

static void compress_output(z_stream *stream, GByteArray *output, int flush)
{
    uint8_t chunk[CHUNK_SIZE];

    stream->next_in = output->data;
    stream->avail_in = output->len;
    do {
        stream->next_out = chunk;
        stream->avail_out = sizeof(chunk);
        deflate(stream, flush);
        fwrite(chunk, 1, sizeof(chunk) - stream->avail_out, stdout);
    } while (!stream->avail_out);
    g_byte_array_set_size(output, 0);
}

static void add_sample(ProfileWriter *writer, GHashTable *ids,
                       const Sample *sample)
{
    uint32_t labels[LABEL_COUNT], stack[PROFILE_MAX_DEPTH];

    for (Label label = 0; label < LABEL_COUNT; label++) {
        labels[label] = profile_text(writer, sample->labels[label]);
    }
    for (unsigned i = 0; i < sample->depth; i++) {
        const Frame *frame = sample->stack[i];

        stack[i] = GPOINTER_TO_UINT(g_hash_table_lookup(ids, frame));
        if (!stack[i]) {
            stack[i] = profile_frame(writer, frame->context, frame->name,
                                     frame->object);
            g_hash_table_insert(ids, (void *)frame, GUINT_TO_POINTER(stack[i]));
        }
    }
    profile_add(writer, labels, stack, sample->depth, sample->count,
                sample->events);
}

void report_pprof(const Profile *profile)
{
    g_autoptr(GByteArray) output = g_byte_array_new();
    g_autoptr(ProfileWriter) writer = profile_writer_new(&profile->head,
                                                         output);
    g_autoptr(GHashTable) ids = g_hash_table_new(NULL, NULL);
    z_stream stream = { 0 };

    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                     DEFAULT_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK) {
        g_error("out of memory");
    }
    profile_set_duration(writer, profile->duration);
    for (unsigned i = 0; i < profile->notes->len; i++) {
        profile_note(writer, profile->notes->pdata[i]);
    }
    for (unsigned i = 0; i < profile->samples->len; i++) {
        add_sample(writer, ids, profile->samples->pdata[i]);
        if (output->len >= CHUNK_SIZE) {
            compress_output(&stream, output, Z_NO_FLUSH);
        }
    }
    compress_output(&stream, output, Z_FINISH);
    deflateEnd(&stream);
}
