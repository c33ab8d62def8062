/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The input is read as a recording, and as an agent's frames: each is a byte
 * for its type, one for its size, and its payload.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "profile/joiner.h"

#define SAMPLES 8

static Profile *read_bytes(const uint8_t *data, size_t size)
{
    int fd = memfd_create("recording", 0);

    g_assert_cmpint(pwrite(fd, data, size, 0), ==, size);
    return profile_read(fd, NULL);
}

static void listen_to_agent(Joiner *joiner, const uint8_t *data, size_t size)
{
    while (size >= 2) {
        VPerfFrame frame = {
            .type = VPERF_FRAME_SERVICE + data[0] % 3,
            .size = MIN(data[1], size - 2),
            .data = data + 2,
        };

        if (!joiner_take_frame(joiner, &frame, NULL) ||
            !joiner_join(joiner, 0, NULL)) {
            return;
        }
        data += 2 + frame.size;
        size -= 2 + frame.size;
    }
}

/* Whatever an agent says, the recording is readable and has each sample. */
static void fuzz_agent(const uint8_t *data, size_t size)
{
    static const ProfileHead head = { "cycles", "count", 1 };
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(ProfileWriter) writer = profile_writer_new(&head, bytes);
    g_autoptr(Profile) profile = NULL;
    Joiner *joiner = joiner_new(writer, 1, 0);
    HostSample sample = {
        .labels[LABEL_CONTEXT] = profile_text(writer, context_names[0]),
        .depth = HOST_MAX_DEPTH,
    };

    for (unsigned i = 0; i < HOST_MAX_DEPTH; i++) {
        sample.stack[i] = profile_frame(writer, CONTEXT_HOST_USER, "host", "");
    }
    for (sample.time = 1; sample.time <= SAMPLES; sample.time++) {
        sample.in_guest = sample.time % 3;
        joiner_hold(joiner, sample.time % 2, &sample);
    }
    listen_to_agent(joiner, data, size);
    joiner_finish(joiner);
    profile = read_bytes(bytes->data, bytes->len);
    g_assert_nonnull(profile);
    g_assert_cmpuint(profile_count(profile), ==, SAMPLES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Profile *profile = read_bytes(data, size);

    g_clear_pointer(&profile, profile_free);
    fuzz_agent(data, size);
    return 0;
}
