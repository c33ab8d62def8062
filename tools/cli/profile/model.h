/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A recording is a pprof profile. Its frames are names, never addresses, and
 * each name says whose code it is.
 */
#ifndef VPERF_PROFILE_MODEL_H
#define VPERF_PROFILE_MODEL_H

#include <glib.h>
#include <stdint.h>

#define PROFILE_DEFAULT_FILE "virtio-perf.pb"
#define PROFILE_MAX_DEPTH 512
/* Stands where a guest's name would, for the host's own tasks. */
#define PROFILE_HOST "[host]"

typedef enum Context {
    CONTEXT_GUEST_USER,
    CONTEXT_GUEST_KERNEL,
    CONTEXT_HOST_KERNEL,
    CONTEXT_HOST_USER,
    /* No sample has these. They are the frames that are not functions. */
    CONTEXT_EXIT,
    CONTEXT_HEADING,
    CONTEXT_COUNT,
} Context;

#define SAMPLE_CONTEXTS CONTEXT_EXIT

typedef enum Label {
    LABEL_GUEST,
    LABEL_VCPU,
    LABEL_CPU,
    LABEL_CONTEXT,
    LABEL_PROGRAM,
    LABEL_COUNT,
} Label;

extern const char *const context_names[CONTEXT_COUNT];
extern const char *const label_names[LABEL_COUNT];

/* A name with its context's suffix, which no other name can pass for. */
char *profile_tag(const char *name, Context context);
/* The reverse: returns the length of the name. */
size_t profile_untag(const char *tagged, Context *context);

/* Keyed anew in each process, so that a guest cannot choose collisions. */
guint profile_hash(const void *data, size_t size);
guint profile_hash_text(const void *text);

typedef struct ProfileHead {
    const char *event;
    const char *unit;
    uint64_t period;
    uint64_t start;     /* nanoseconds since 1970 */
} ProfileHead;

/*
 * Writing. Each thing is defined before its first use, so the output is a whole
 * profile after every call.
 */
typedef struct ProfileWriter ProfileWriter;

/* Appends to output, which the caller may empty at any time. */
ProfileWriter *profile_writer_new(const ProfileHead *head, GByteArray *output);
void profile_writer_free(ProfileWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProfileWriter, profile_writer_free)

/* These take any bytes, and return the same number for the same arguments. */
uint32_t profile_text(ProfileWriter *writer, const char *text);
uint32_t profile_frame(ProfileWriter *writer, Context context, const char *name,
                       const char *object);
uint32_t profile_number(ProfileWriter *writer, int number);

/* Labels are texts, or 0 for none. The stack starts at the innermost frame. */
void profile_add(ProfileWriter *writer, const uint32_t labels[LABEL_COUNT],
                 const uint32_t *stack, unsigned depth, uint64_t count,
                 uint64_t events);
void profile_note(ProfileWriter *writer, const char *text);
/* Makes a note, and says it on stderr too. */
void profile_warn(ProfileWriter *writer, const char *format, ...)
    G_GNUC_PRINTF(2, 3);
void profile_set_duration(ProfileWriter *writer, uint64_t nanoseconds);
void profile_set_unfinished(ProfileWriter *writer, bool is_unfinished);

/* Reading. All texts are printable, and equal texts have one address. */
typedef struct Frame {
    const char *tagged;
    const char *name;
    const char *object;
    Context context;
} Frame;

typedef struct Sample {
    const char *labels[LABEL_COUNT];    /* "" for none */
    Context context;
    uint64_t count;
    uint64_t events;
    unsigned depth;                     /* at least 1 */
    const Frame *stack[];
} Sample;

typedef struct Profile {
    ProfileHead head;
    uint64_t duration;
    bool cut_short;         /* the file ends in the middle of a field */
    bool is_unfinished;     /* its writer has not come to its end */
    GPtrArray *notes;
    GPtrArray *samples;     /* those that are alike have become one */
    GHashTable *texts;
    GPtrArray *frames;
} Profile;

/* Reads to the end, with or without gzip, and closes the descriptor. */
Profile *profile_read(int fd, GError **error);
void profile_free(Profile *profile);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Profile, profile_free)

uint64_t profile_count(const Profile *profile);
/* "1234 samples in 1.23 s, one for every 1000 cycles" */
char *profile_summary(const Profile *profile);
const char *sample_guest(const Sample *sample);

#endif
