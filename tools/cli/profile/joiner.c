/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "joiner.h"

#include <stddef.h>
#include <string.h>

#define MAX_WAIT_NANOSECONDS (5 * UINT64_C(1000000000))
/* For each vCPU. One that is sampled too often to run at all gets there. */
#define MAX_HELD 16384

typedef struct Name {
    uint32_t id;            /* a frame, or for a program a text */
    bool is_program;
} Name;

struct Joiner {
    ProfileWriter *writer;
    uint64_t period;
    uint64_t epoch;
    GHashTable *held;       /* by vCPU, a GQueue of HostSample, cut to size */
    GArray *names;
    size_t name_bytes;
    GByteArray *stacks;
    bool is_ready;
    bool overrun;
    uint64_t unjoined;
};

Joiner *joiner_new(ProfileWriter *writer, uint64_t period, uint64_t epoch)
{
    Joiner *joiner = g_new0(Joiner, 1);

    joiner->writer = writer;
    joiner->period = period;
    joiner->epoch = epoch;
    joiner->held = g_hash_table_new_full(NULL, NULL, NULL,
                                         (GDestroyNotify)g_queue_free);
    joiner->names = g_array_new(false, false, sizeof(Name));
    joiner->stacks = g_byte_array_new();
    return joiner;
}

void joiner_hold(Joiner *joiner, unsigned vcpu, const HostSample *sample)
{
    GQueue *queue = g_hash_table_lookup(joiner->held, GUINT_TO_POINTER(vcpu));
    size_t size = offsetof(HostSample, stack) +
                  sample->depth * sizeof(sample->stack[0]);

    if (!queue) {
        queue = g_queue_new();
        g_hash_table_insert(joiner->held, GUINT_TO_POINTER(vcpu), queue);
    }
    g_queue_push_tail(queue, memcpy(g_malloc(size), sample, size));
    joiner->overrun |= queue->length > MAX_HELD;
}

static HostSample *pop_until(GQueue *queue, uint64_t time)
{
    const HostSample *oldest = queue ? g_queue_peek_head(queue) : NULL;

    return oldest && oldest->time <= time ? g_queue_pop_head(queue) : NULL;
}

static void give_up_until(Joiner *joiner, GQueue *queue, uint64_t time)
{
    for (HostSample *sample; (sample = pop_until(queue, time));) {
        profile_add(joiner->writer, sample->labels, sample->stack,
                    sample->depth, 1, joiner->period);
        joiner->unjoined++;
        g_free(sample);
    }
}

static void give_up_all_until(Joiner *joiner, uint64_t time)
{
    GHashTableIter iter;
    void *queue;

    g_hash_table_iter_init(&iter, joiner->held);
    while (g_hash_table_iter_next(&iter, NULL, &queue)) {
        give_up_until(joiner, queue, time);
    }
}

uint64_t joiner_finish(Joiner *joiner)
{
    uint64_t unjoined;

    give_up_all_until(joiner, UINT64_MAX);
    unjoined = joiner->unjoined;
    g_hash_table_unref(joiner->held);
    g_array_unref(joiner->names);
    g_byte_array_unref(joiner->stacks);
    g_free(joiner);
    return unjoined;
}

static const char *take_text(const uint8_t **at, const uint8_t *end)
{
    const uint8_t *text = *at;
    const uint8_t *nul = memchr(text, 0, MIN(end - text,
                                             VPERF_PROFILE_MAX_TEXT));

    *at = nul ? nul + 1 : end;
    return nul ? (const char *)text : NULL;
}

static bool take_names(Joiner *joiner, const VPerfFrame *frame, GError **error)
{
    const uint8_t *end = frame->data + frame->size;

    joiner->name_bytes += frame->size;
    for (const uint8_t *at = frame->data; at < end;) {
        unsigned kind = *at++;
        const char *text = take_text(&at, end);
        const char *object = take_text(&at, end);
        Name name = { .is_program = kind == VPERF_NAME_PROGRAM };

        if (!object || !text || !*text || kind > VPERF_NAME_PROGRAM) {
            return vperf_fail_plain(error, "its agent sent a malformed name");
        }
        if (joiner->names->len == VPERF_PROFILE_MAX_NAMES ||
            joiner->name_bytes > VPERF_PROFILE_MAX_NAME_BYTES) {
            return vperf_fail_plain(error, "its agent sent too many names; "
                                    "record for a shorter time");
        }
        name.id = name.is_program ? profile_text(joiner->writer, text) :
                  profile_frame(joiner->writer, kind == VPERF_NAME_KERNEL ?
                                CONTEXT_GUEST_KERNEL : CONTEXT_GUEST_USER,
                                text, object);
        g_array_append_val(joiner->names, name);
    }
    return true;
}

bool joiner_take_frame(void *opaque, const VPerfFrame *frame, GError **error)
{
    Joiner *joiner = opaque;

    switch (frame->type) {
    case VPERF_FRAME_NAMES:
        joiner->is_ready = true;
        return take_names(joiner, frame, error);
    case VPERF_FRAME_STACKS:
        g_byte_array_append(joiner->stacks, frame->data, frame->size);
        joiner->is_ready = true;
        break;
    }
    return true;
}

bool joiner_is_ready(const Joiner *joiner)
{
    return joiner->is_ready;
}

/* 0 unless the guest has defined such a name. */
static uint32_t name_id(const Joiner *joiner, uint32_t number, bool is_program)
{
    const Name *name;

    if (!number || number > joiner->names->len) {
        return 0;
    }
    name = &g_array_index(joiner->names, Name, number - 1);
    return name->is_program == is_program ? name->id : 0;
}

/* Returns the stack's size, or 0 if it is malformed. */
static size_t join_stack(Joiner *joiner, const uint8_t *data, size_t size)
{
    uint32_t frames[PROFILE_MAX_DEPTH], *guest = frames + HOST_MAX_DEPTH;
    VPerfStack stack = { 0 };
    HostSample *sample;
    uint32_t program;
    GQueue *queue;

    memcpy(&stack, data, MIN(size, sizeof(stack)));
    program = name_id(joiner, stack.program, true);
    if (!stack.depth || stack.depth > VPERF_PROFILE_MAX_DEPTH ||
        size < sizeof(stack) + stack.depth * sizeof(*guest) ||
        (stack.program && !program)) {
        return 0;
    }
    memcpy(guest, data + sizeof(stack), stack.depth * sizeof(*guest));
    for (unsigned i = 0; i < stack.depth; i++) {
        guest[i] = name_id(joiner, guest[i], false);
        if (!guest[i]) {
            return 0;
        }
    }

    /* The guest ran on after those, and the stacks that they had are lost. */
    queue = g_hash_table_lookup(joiner->held, GUINT_TO_POINTER(stack.vcpu));
    give_up_until(joiner, queue, joiner->epoch + stack.after);
    while ((sample = pop_until(queue, joiner->epoch + stack.until))) {
        unsigned above = sample->in_guest ? 0 : sample->depth;

        memcpy(guest - above, sample->stack, above * sizeof(*guest));
        sample->labels[LABEL_PROGRAM] = program;
        profile_add(joiner->writer, sample->labels, guest - above,
                    above + stack.depth, 1, joiner->period);
        g_free(sample);
    }
    return sizeof(stack) + stack.depth * sizeof(*guest);
}

bool joiner_join(Joiner *joiner, uint64_t now, GError **error)
{
    for (size_t done = 0, size; done < joiner->stacks->len; done += size) {
        size = join_stack(joiner, joiner->stacks->data + done,
                          joiner->stacks->len - done);
        if (!size) {
            return vperf_fail_plain(error, "its agent sent a malformed stack");
        }
    }
    g_byte_array_set_size(joiner->stacks, 0);
    if (now > MAX_WAIT_NANOSECONDS) {
        give_up_all_until(joiner, now - MAX_WAIT_NANOSECONDS);
    }
    return !joiner->overrun ||
           vperf_fail_plain(error, "it cannot keep up; sample less often");
}
