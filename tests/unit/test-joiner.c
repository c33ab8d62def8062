/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The host's samples meet the stacks of an honest guest, and of a liar. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "profile/joiner.h"

#define EPOCH 1000
#define SECOND 1000000000

/* Numbers 1 to 4. */
static const char names[] = "\2app\0\0" "\0main\0app\0" "\0other\0app\0"
                            "\1read\0kernel";
enum { APP = 1, MAIN, OTHER, READ };

typedef struct Fixture {
    GByteArray *bytes;
    ProfileWriter *writer;
    Joiner *joiner;
} Fixture;

static bool send_frame(Fixture *f, uint16_t type, const void *data, size_t size)
{
    return joiner_take_frame(f->joiner, &(VPerfFrame) { type, 0, size, data },
                             NULL);
}

static void set_up(Fixture *f, const void *unused)
{
    f->bytes = g_byte_array_new();
    f->writer = profile_writer_new(&(ProfileHead) { "cycles", "count", 1 },
                                   f->bytes);
    f->joiner = joiner_new(f->writer, 1, EPOCH);
    g_assert_true(send_frame(f, VPERF_FRAME_NAMES, names, sizeof(names)));
}

static void tear_down(Fixture *f, const void *unused)
{
    profile_writer_free(f->writer);
    g_byte_array_unref(f->bytes);
}

static void hold(Fixture *f, unsigned vcpu, uint64_t time, Context context,
                 const char *function)
{
    HostSample sample = {
        .time = EPOCH + time,
        .in_guest = context == CONTEXT_GUEST_USER,
        .labels[LABEL_CONTEXT] = profile_text(f->writer,
                                              context_names[context]),
        .depth = 1,
        .stack = { profile_frame(f->writer, context, function, "") },
    };

    joiner_hold(f->joiner, vcpu, &sample);
}

static bool answer(Fixture *f, VPerfStack head, uint32_t inner, uint32_t outer)
{
    struct { VPerfStack head; uint32_t names[2]; } stack = {
        head, { inner, outer }
    };

    send_frame(f, VPERF_FRAME_STACKS, &stack, sizeof(stack));
    return joiner_join(f->joiner, EPOCH + 100, NULL);
}

/* Each distinct sample, as "program:inner<outer*count". */
static void expect(Fixture *f, uint64_t unjoined, const char *expected)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(Profile) profile = NULL;
    int fd = memfd_create("profile", 0);

    g_assert_cmpuint(joiner_finish(f->joiner), ==, unjoined);
    g_assert_cmpint(pwrite(fd, f->bytes->data, f->bytes->len, 0), ==,
                    f->bytes->len);
    profile = profile_read(fd, NULL);
    for (unsigned i = 0; i < profile->samples->len; i++) {
        const Sample *sample = profile->samples->pdata[i];

        g_string_append(text, sample->labels[LABEL_PROGRAM]);
        for (unsigned j = 0; j < sample->depth; j++) {
            g_string_append_printf(text, "%c%s", j ? '<' : ':',
                                   sample->stack[j]->tagged);
        }
        g_string_append_printf(text, "*%u ", (unsigned)sample->count);
    }
    g_assert_cmpstr(g_strchomp(text->str), ==, expected);
}

static void test_join(Fixture *f, const void *unused)
{
    hold(f, 0, 10, CONTEXT_GUEST_USER, "[user]");
    hold(f, 1, 11, CONTEXT_HOST_USER, "emulate");
    hold(f, 0, 12, CONTEXT_HOST_KERNEL, "read");
    hold(f, 0, 30, CONTEXT_GUEST_USER, "[user]");
    g_assert_true(answer(f, (VPerfStack) { 0, 20, 0, APP, 2 }, READ, MAIN));
    g_assert_true(answer(f, (VPerfStack) { 0, 20, 1, 0, 2 }, OTHER, MAIN));
    g_assert_true(answer(f, (VPerfStack) { 20, 40, 0, APP, 2 }, OTHER, MAIN));
    expect(f, 0, "app:read_[k]<main*1 app:read_[hk]<read_[k]<main*1 "
           ":emulate_[hu]<other<main*1 app:other<main*1");
}

static void test_lost_stack(Fixture *f, const void *unused)
{
    hold(f, 0, 10, CONTEXT_GUEST_USER, "[user]");
    hold(f, 0, 30, CONTEXT_GUEST_USER, "[user]");
    g_assert_true(answer(f, (VPerfStack) { 20, 40, 0, APP, 2 }, OTHER, MAIN));
    expect(f, 1, ":[user]*1 app:other<main*1");
}

static void test_invented_stacks(Fixture *f, const void *unused)
{
    hold(f, 0, 10, CONTEXT_GUEST_USER, "[user]");
    for (unsigned i = 0; i < 1000; i++) {
        g_assert_true(answer(f, (VPerfStack) { 0, SECOND, i % 3, APP, 2 },
                             OTHER, MAIN));
    }
    expect(f, 0, "app:other<main*1");
}

static void test_silence(Fixture *f, const void *unused)
{
    size_t size;

    hold(f, 0, 10, CONTEXT_GUEST_USER, "[user]");
    size = f->bytes->len;
    g_assert_true(joiner_join(f->joiner, SECOND, NULL));
    g_assert_cmpuint(f->bytes->len, ==, size);
    g_assert_true(joiner_join(f->joiner, 6ULL * SECOND, NULL));
    g_assert_cmpuint(f->bytes->len, >, size);

    for (unsigned i = 0; i < 19999; i++) {
        hold(f, 0, 20 + i, CONTEXT_GUEST_USER, "[user]");
    }
    g_assert_false(joiner_join(f->joiner, SECOND, NULL));
    expect(f, 20000, ":[user]*20000");
}

static void test_bad_stacks(void)
{
    static const struct { uint32_t program, inner; uint64_t depth; } lies[] = {
        { APP, MAIN, 0 }, { APP, MAIN, 3 }, { APP, MAIN, 1ULL << 62 },
        { APP, 0, 2 }, { APP, 5, 2 }, { APP, APP, 2 }, { MAIN, MAIN, 2 },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(lies); i++) {
        VPerfStack head = { 0, 20, 0, lies[i].program, lies[i].depth };
        Fixture f;

        set_up(&f, NULL);
        hold(&f, 0, 10, CONTEXT_GUEST_USER, "[user]");
        g_assert_false(answer(&f, head, lies[i].inner, MAIN));
        expect(&f, 1, ":[user]*1");
        tear_down(&f, NULL);
    }
}

static void test_bad_names(Fixture *f, const void *unused)
{
    char lengthy[VPERF_PROFILE_MAX_TEXT + 3] = "";
    unsigned accepted = 0;

    memset(lengthy + 1, 'a', VPERF_PROFILE_MAX_TEXT);
    g_assert_false(send_frame(f, VPERF_FRAME_NAMES, lengthy, sizeof(lengthy)));
    g_assert_false(send_frame(f, VPERF_FRAME_NAMES, "\3host\0", 7));
    g_assert_false(send_frame(f, VPERF_FRAME_NAMES, "\0f\0cut", 6));
    g_assert_false(send_frame(f, VPERF_FRAME_NAMES, "\0\0", 3));
    while (send_frame(f, VPERF_FRAME_NAMES, "\2p\0", 4)) {
        g_assert_cmpuint(++accepted, <, VPERF_PROFILE_MAX_NAMES);
    }
    expect(f, 0, "");
}

static void add(const char *path, void (*test)(Fixture *, const void *))
{
    g_test_add(path, Fixture, NULL, set_up, test, tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("/joiner/join", test_join);
    add("/joiner/lost-stack", test_lost_stack);
    add("/joiner/invented-stacks", test_invented_stacks);
    add("/joiner/silence", test_silence);
    add("/joiner/bad-names", test_bad_names);
    g_test_add_func("/joiner/bad-stacks", test_bad_stacks);
    return g_test_run();
}
