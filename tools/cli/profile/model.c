/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The names in a recording, and what it adds up to. */
#include <inttypes.h>
#include <string.h>

#include "model.h"

const char *const context_names[CONTEXT_COUNT] = {
    [CONTEXT_GUEST_USER] = "guest-user",
    [CONTEXT_GUEST_KERNEL] = "guest-kernel",
    [CONTEXT_HOST_KERNEL] = "host-kernel",
    [CONTEXT_HOST_USER] = "host-user",
    [CONTEXT_EXIT] = "exit",
    [CONTEXT_HEADING] = "heading",
};

const char *const label_names[LABEL_COUNT] = {
    [LABEL_GUEST] = "guest",
    [LABEL_VCPU] = "vcpu",
    [LABEL_CPU] = "cpu",
    [LABEL_CONTEXT] = "context",
    [LABEL_PROGRAM] = "program",
};

/* pprof and flame graph tools know a function by its name alone. */
static const char *const suffixes[CONTEXT_COUNT] = {
    [CONTEXT_GUEST_KERNEL] = "_[k]",
    [CONTEXT_HOST_KERNEL] = "_[hk]",
    [CONTEXT_HOST_USER] = "_[hu]",
    [CONTEXT_EXIT] = "_[x]",
};

char *profile_tag(const char *name, Context context)
{
    g_auto(GStrv) parts = g_strsplit(name, "_[", -1);
    g_autofree char *harmless = g_strjoinv("_\\x5b", parts);

    return g_strconcat(harmless, suffixes[context], NULL);
}

size_t profile_untag(const char *tagged, Context *context)
{
    for (*context = 0; *context < CONTEXT_COUNT; ++*context) {
        const char *suffix = suffixes[*context];

        if (suffix && g_str_has_suffix(tagged, suffix)) {
            return strlen(tagged) - strlen(suffix);
        }
    }
    *context = CONTEXT_GUEST_USER;
    return strlen(tagged);
}

guint profile_hash(const void *data, size_t size)
{
    static uint64_t key;
    uint64_t hash = size;

    if (!key) {
        key = (uint64_t)g_random_int() << 32 | g_random_int() | 1;
    }
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        unsigned __int128 product;

        if (size - done >= sizeof(word)) {
            memcpy(&word, (const char *)data + done, sizeof(word));
        } else {
            memcpy(&word, (const char *)data + done, size - done);
        }
        product = (unsigned __int128)(hash ^ word ^ key) * key;
        hash = product ^ product >> 64;
    }
    return hash ^ hash >> 32;
}

guint profile_hash_text(const void *text)
{
    return profile_hash(text, strlen(text));
}

uint64_t profile_count(const Profile *profile)
{
    uint64_t count = 0;

    for (unsigned i = 0; i < profile->samples->len; i++) {
        count += ((const Sample *)profile->samples->pdata[i])->count;
    }
    return count;
}

char *profile_summary(const Profile *profile)
{
    const ProfileHead *head = &profile->head;

    return g_strdup_printf("%" PRIu64 " samples in %.2f s, one for every "
                           "%" PRIu64 " %s%s", profile_count(profile),
                           profile->duration / 1e9, head->period,
                           g_str_equal(head->unit, "count") ? "" : "ns of ",
                           head->event);
}

const char *sample_guest(const Sample *sample)
{
    static const char host[] = PROFILE_HOST;

    return *sample->labels[LABEL_GUEST] ? sample->labels[LABEL_GUEST] : host;
}
