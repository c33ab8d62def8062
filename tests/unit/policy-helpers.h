/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the tests of policies share. */
#ifndef VPERF_TEST_POLICY_HELPERS_H
#define VPERF_TEST_POLICY_HELPERS_H

#include <string.h>
#include <sys/mman.h>

#include "policy/policy.h"

#define INTEL "GenuineIntel-6-8F"
#define AMD "AuthenticAMD-25-1"
#define ARM "0x00000000410fd0c0"

static inline void assert_contains(const char *text, const char *part)
{
    if (!text || !strstr(text, part)) {
        g_error("<%s> lacks <%s>", text, part);
    }
}

static inline VPerfPolicy *parse(const char *text)
{
    g_autoptr(GError) error = NULL;
    VPerfPolicy *policy = vperf_policy_parse("/p.conf", text, strlen(text),
                                             INTEL, &error);

    g_assert_no_error(error);
    return policy;
}

static inline void assert_refused(const char *text, unsigned line,
                                  const char *cause)
{
    g_autofree char *place = g_strdup_printf("/p.conf:%u: ", line);
    g_autoptr(GError) error = NULL;

    g_assert_null(vperf_policy_parse("/p.conf", text, strlen(text), INTEL,
                                     &error));
    assert_contains(error->message, place);
    assert_contains(error->message, cause);
}

static inline VPerfEvent in_guest(VPerfEvent event)
{
    event.flags = vperf_event_needs_slot(&event) ? VIRTIO_PERF_EVENT_USER : 0;
    return event;
}

static inline VPerfEvent named(const char *name)
{
    VPerfEvent event;

    g_assert_true(vperf_event_from_name(name, &event));
    return in_guest(event);
}

static inline VPerfEvent raw(uint64_t config)
{
    return in_guest((VPerfEvent) { VIRTIO_PERF_TYPE_RAW, 0, config });
}

static inline bool allows_for(const VPerfPolicy *policy, VPerfEvent event,
                              const char *host, const char *guest)
{
    g_auto(VPerfDenial) denial = { 0 };
    VPerfModels models = { host, guest };

    if (vperf_policy_allows(policy, &event, &models, &denial)) {
        return true;
    }
    g_assert_cmpuint(strlen(denial.for_guest), <, VPERF_DENIAL_GUEST_SIZE);
    g_assert_null(strstr(denial.for_guest, "/p.conf"));
    return false;
}

static inline bool allows(const VPerfPolicy *policy, const char *name)
{
    return allows_for(policy, named(name), INTEL, INTEL);
}

static inline void assert_denial(const VPerfPolicy *policy, VPerfEvent event,
                                 const char *for_operator,
                                 const char *for_guest)
{
    g_auto(VPerfDenial) denial = { 0 };
    VPerfModels models = { INTEL, INTEL };

    g_assert_false(vperf_policy_allows(policy, &event, &models, &denial));
    assert_contains(denial.for_operator, for_operator);
    assert_contains(denial.for_guest, for_guest);
}

/* A path with the text behind it, for as long as this process lasts. */
static inline char *policy_file(const char *text)
{
    int fd = memfd_create("policy", MFD_CLOEXEC);

    g_assert_cmpint(write(fd, text, strlen(text)), ==, strlen(text));
    return g_strdup_printf("/proc/self/fd/%d", fd);
}

#endif
