/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Writes the same made-up samples as a recording and as a perf.data file, with
 * its kallsyms, so that "virtio-perf report" and "perf report" can be timed.
 */
#include <err.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>

#include "profile/model.h"

#define GUESTS 4
#define CPUS 8
#define FUNCTIONS 4000
#define STACKS 20000
#define DEPTH 16
#define PERIOD 1000003
#define TEXT 0xffffffff81000000
#define FUNCTION_SIZE 256

typedef struct Choice {
    unsigned guest;
    unsigned cpu;
    const unsigned *stack;      /* innermost first */
} Choice;

static unsigned stacks[STACKS][DEPTH];

/* As in a program, stacks share their outer frames. */
static void invent_stacks(GRand *random)
{
    for (unsigned i = 0; i < STACKS; i++) {
        const unsigned *earlier = stacks[g_rand_int_range(random, 0, i ?: 1)];
        unsigned own = i ? g_rand_int_range(random, 1, DEPTH / 2) : DEPTH;

        for (unsigned j = 0; j < DEPTH; j++) {
            stacks[i][j] = j < own ? g_rand_int_range(random, 0, FUNCTIONS)
                                   : earlier[j];
        }
    }
}

/* A few stacks are hot, and most are rare. */
static Choice choose(GRand *random)
{
    double x = g_rand_double(random);
    Choice choice = { .stack = stacks[(unsigned)(x * x * x * STACKS)] };

    choice.guest = g_rand_int_range(random, 0, GUESTS);
    choice.cpu = g_rand_int_range(random, 0, CPUS);
    return choice;
}

static FILE *create(const char *path)
{
    FILE *file = fopen(path, "w");

    if (!file) {
        err(EXIT_FAILURE, "%s", path);
    }
    return file;
}

static void finish(FILE *file)
{
    if (ferror(file) || fclose(file)) {
        err(EXIT_FAILURE, "cannot write");
    }
}

static uint32_t numbered_text(ProfileWriter *writer, const char *prefix,
                              unsigned number)
{
    g_autofree char *text = g_strdup_printf("%s%u", prefix, number);

    return profile_text(writer, text);
}

static void write_recording(FILE *file, GRand *random, uint64_t count)
{
    static const ProfileHead head = { "cycles", "count", PERIOD };
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(ProfileWriter) writer = profile_writer_new(&head, bytes);
    uint32_t frames[FUNCTIONS], guests[GUESTS], cpus[CPUS], stack[DEPTH];
    uint32_t labels[LABEL_COUNT] = {
        [LABEL_VCPU] = profile_text(writer, "0"),
        [LABEL_CONTEXT] = profile_text(writer,
                                       context_names[CONTEXT_GUEST_KERNEL]),
        [LABEL_PROGRAM] = profile_text(writer, "program"),
    };

    for (unsigned i = 0; i < FUNCTIONS; i++) {
        g_autofree char *name = g_strdup_printf("function%u", i);

        frames[i] = profile_frame(writer, CONTEXT_GUEST_KERNEL, name, "kernel");
    }
    for (unsigned i = 0; i < GUESTS; i++) {
        guests[i] = numbered_text(writer, "guest", i);
    }
    for (unsigned i = 0; i < CPUS; i++) {
        cpus[i] = numbered_text(writer, "", i);
    }
    while (count--) {
        Choice choice = choose(random);

        for (unsigned i = 0; i < DEPTH; i++) {
            stack[i] = frames[choice.stack[i]];
        }
        labels[LABEL_GUEST] = guests[choice.guest];
        labels[LABEL_CPU] = cpus[choice.cpu];
        profile_add(writer, labels, stack, DEPTH, 1, PERIOD);
        fwrite(bytes->data, 1, bytes->len, file);
        g_byte_array_set_size(bytes, 0);
    }
}

typedef struct PerfSample {
    struct perf_event_header header;
    uint64_t ip;
    uint32_t pid, tid;
    uint32_t cpu, reserved;
    uint64_t length;
    uint64_t marker;
    uint64_t chain[DEPTH];
} PerfSample;

typedef struct PerfHead {
    char magic[8];
    uint64_t header_size;
    uint64_t attr_size;
    struct { uint64_t offset, size; } attrs, data, event_types;
    uint64_t features[4];

    struct perf_event_attr attr;
    uint64_t ids[2];

    struct {
        struct perf_event_header header;
        uint32_t pid, tid;
        uint64_t start, size, offset;
        char name[24];
    } kernel;
} PerfHead;

static void write_perf_data(FILE *file, GRand *random, uint64_t count)
{
    const size_t attr_size = offsetof(PerfHead, kernel) -
                             offsetof(PerfHead, attr);
    PerfHead head = {
        .magic = { 'P', 'E', 'R', 'F', 'I', 'L', 'E', '2' },
        .header_size = offsetof(PerfHead, attr),
        .attr_size = attr_size,
        .attrs = { offsetof(PerfHead, attr), attr_size },
        .data = { offsetof(PerfHead, kernel),
                  sizeof(head.kernel) + count * sizeof(PerfSample) },
        .attr = {
            .size = sizeof(head.attr),
            .sample_period = PERIOD,
            .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CPU |
                           PERF_SAMPLE_CALLCHAIN,
        },
        .kernel = {
            { PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL, sizeof(head.kernel) },
            -1, 0, TEXT, FUNCTIONS * FUNCTION_SIZE, TEXT,
            "[kernel.kallsyms]_text",
        },
    };
    PerfSample sample = {
        { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL, sizeof(sample) },
        .length = 1 + DEPTH,
        .marker = PERF_CONTEXT_KERNEL,
    };

    fwrite(&head, sizeof(head), 1, file);
    while (count--) {
        Choice choice = choose(random);

        for (unsigned i = 0; i < DEPTH; i++) {
            sample.chain[i] = TEXT + choice.stack[i] * FUNCTION_SIZE + 16;
        }
        sample.ip = sample.chain[0];
        sample.pid = sample.tid = 100 + choice.guest;
        sample.cpu = choice.cpu;
        fwrite(&sample, sizeof(sample), 1, file);
    }
}

static void write_kallsyms(FILE *file, GRand *random, uint64_t count)
{
    fprintf(file, "%lx T _text\n", TEXT);
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        fprintf(file, "%lx T function%u\n", TEXT + i * FUNCTION_SIZE + 8, i);
    }
}

int main(int argc, char **argv)
{
    static void (*const writers[])(FILE *, GRand *, uint64_t) = {
        write_recording, write_perf_data, write_kallsyms,
    };
    guint64 count;

    if ((argc != 3 && argc != 5) ||
        !g_ascii_string_to_unsigned(argv[1], 10, 1, G_MAXUINT, &count, NULL)) {
        errx(EXIT_FAILURE, "usage: COUNT RECORDING [PERF.DATA KALLSYMS]");
    }
    for (int i = 2; i < argc; i++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(1);
        FILE *file = create(argv[i]);

        invent_stacks(random);
        writers[i - 2](file, random, count);
        finish(file);
    }
    return EXIT_SUCCESS;
}
