/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Picks an event for each role on this CPU, and reads -e. */
#include <glob.h>
#include <string.h>

#include "../common/common.h"
#include "events.h"

#define GUEST_MODES (VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL)

/* Haswell to Granite Rapids, but for Ice Lake servers and hybrid CPUs. */
#define INTEL_CORE "^GenuineIntel-6-(3[CDF]|4[567EF]|5[56E]|7[DE]|8[C-F]|9E|" \
                   "A[567DE]|CF)$"
#define AMD_ZEN "^AuthenticAMD-2[356]-"
#define AMD_ZEN_2 "^AuthenticAMD-23-[3-9A-F].$"
#define AMD_ZEN_3_TO_5 "^AuthenticAMD-2[56]-"
#define ARM64 "^0x"

typedef struct Default {
    Role role;
    const char *name;
    const char *models;     /* a regular expression; NULL for any */
    uint64_t code;          /* if the name is a vendor's */
} Default;

/*
 * The first that fits is taken. perf's cache-references and cache-misses mean
 * another level on each vendor's CPUs, so they stand for none in general.
 */
static const Default defaults[] = {
    { ROLE_CYCLES, "cycles" },
    { ROLE_INSTRUCTIONS, "instructions" },
    { ROLE_L1D_ACCESSES, "L1-dcache-loads" },
    { ROLE_L1D_MISSES, "L1-dcache-load-misses" },
    { ROLE_L1I_ACCESSES, "L1-icache-loads" },
    { ROLE_L1I_MISSES, "L1-icache-load-misses" },
    { ROLE_L2_ACCESSES, "l2_rqsts.references", INTEL_CORE, 0xff24 },
    { ROLE_L2_ACCESSES, "cache-references", AMD_ZEN },
    { ROLE_L2_ACCESSES, "l2d_cache", ARM64, 0x16 },
    { ROLE_L2_MISSES, "l2_rqsts.miss", INTEL_CORE, 0x3f24 },
    { ROLE_L2_MISSES, "cache-misses", AMD_ZEN },
    { ROLE_L2_MISSES, "l2d_cache_refill", ARM64, 0x17 },
    { ROLE_LLC_ACCESSES, "LLC-loads" },
    { ROLE_LLC_MISSES, "LLC-load-misses" },
    { ROLE_MEMORY_READS, "ls_refills_from_sys.dram", AMD_ZEN_2, 0x4843 },
    { ROLE_MEMORY_READS, "ls_any_fills_from_sys.dram_io", AMD_ZEN_3_TO_5,
      0x4844 },
    { ROLE_MEMORY_READS, "LLC-load-misses" },
    { ROLE_MEMORY_WRITES, "LLC-store-misses" },
};

static const char *const role_names[ROLES] = {
    "cycles", "instructions", "l1d-accesses", "l1d-misses", "l1i-accesses",
    "l1i-misses", "l2-accesses", "l2-misses", "llc-accesses", "llc-misses",
    "memory-reads", "memory-writes",
};

const char *role_name(Role role)
{
    return role_names[role];
}

/* An arm64 PMU opens any raw code, and reads 0 for those that it lacks. */
static bool pmu_lists(const char *name)
{
    g_autofree char *pattern =
        g_strconcat("/sys/bus/event_source/devices/arm*/events/", name, NULL);
    glob_t found;

    if (glob(pattern, GLOB_NOSORT, NULL, &found)) {
        return false;
    }
    globfree(&found);
    return true;
}

static const Default *find_default(const VPerfHost *host, Role role,
                                   VPerfEvent *event)
{
    for (unsigned i = 0; i < G_N_ELEMENTS(defaults); i++) {
        const Default *entry = &defaults[i];

        if (entry->role != role ||
            (entry->models &&
             !g_regex_match_simple(entry->models, host->model, 0, 0)) ||
            (!g_strcmp0(entry->models, ARM64) && !pmu_lists(entry->name))) {
            continue;
        }
        if (entry->code) {
            *event = (VPerfEvent) { VIRTIO_PERF_TYPE_RAW, 0, entry->code };
        } else {
            vperf_event_from_name(entry->name, event);
        }
        event->flags = GUEST_MODES;
        return entry;
    }
    return NULL;
}

static int find_event(const Events *events, const VPerfEvent *event)
{
    for (unsigned i = 0; i < events->count; i++) {
        if (!memcmp(&events->list[i].event, event, sizeof(*event))) {
            return i;
        }
    }
    return NO_EVENT;
}

static int add_event(Events *events, const VPerfEvent *event, const char *name,
                     GError **error)
{
    int index = find_event(events, event);

    if (index != NO_EVENT) {
        return index;
    }
    if (events->count == TALLY_MAX_EVENTS) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                    "\"%s\" is one event too many; choose at most %d", name,
                    TALLY_MAX_EVENTS);
        return NO_EVENT;
    }
    events->list[events->count] = (Event) { *event, g_strdup(name) };
    return events->count++;
}

/* The modes at the end of "cycles:u" or "cpu/event=0x3c/k"; or NULL. */
static const char *find_modes(const char *text)
{
    const char *mark = strrchr(text, '/') ?: strrchr(text, ':');

    return mark && mark[1] && !mark[1 + strspn(mark + 1, "ukh")] ? mark + 1
                                                                 : NULL;
}

static bool parse_event(const VPerfHost *host, const char *text,
                        VPerfEvent *event, GError **error)
{
    const char *modes = find_modes(text);
    g_autofree char *bare = modes ? g_strndup(text, modes - text)
                                  : g_strdup(text);
    const char *problem = NULL;

    if (!cli_parse_event(bare, host->model, true, event, error)) {
        return false;
    }
    if (modes) {
        event->flags = (strchr(modes, 'u') ? VIRTIO_PERF_EVENT_USER : 0) |
                       (strchr(modes, 'k') ? VIRTIO_PERF_EVENT_KERNEL : 0) |
                       (strchr(modes, 'h') ? VIRTIO_PERF_EVENT_HOST :
                        event->flags & VIRTIO_PERF_EVENT_HOST);
    }
    if (!vperf_event_needs_slot(event)) {
        problem = "is no hardware event; time and exits are always shown";
    } else if (!vperf_event_is_valid(event)) {
        problem = "mixes the guest's modes with the hypervisor; list it twice";
    }
    if (problem) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                    "\"%s\" %s", text, problem);
    }
    return !problem;
}

static int find_role(const char *name, GError **error)
{
    g_autoptr(GString) all = g_string_new(NULL);

    for (int role = 0; role < ROLES; role++) {
        if (!g_ascii_strcasecmp(name, role_names[role])) {
            return role;
        }
        g_string_append_printf(all, "%s%s", role ? ", " : "", role_names[role]);
    }
    g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                "\"%s\" is no role of an event; choose from %s", name,
                all->str);
    return -1;
}

static bool choose_one(Events *events, char *text, GError **error)
{
    char *equals = text + strcspn(text, "=/:");
    int role = -1, index;
    VPerfEvent event;

    if (*equals == '=') {
        *equals = '\0';
        role = find_role(text, error);
        if (role < 0) {
            return false;
        }
        text = equals + 1;
    }
    if (!*text) {
        g_set_error_literal(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                            "an event's name is empty; give a list such as "
                            "cycles,instructions");
        return false;
    }
    if (!parse_event(&events->host, text, &event, error)) {
        return false;
    }
    index = add_event(events, &event, text, error);
    if (index == NO_EVENT) {
        return false;
    }
    if (role >= 0) {
        events->roles[role] = index;
    } else {
        events->list[index].listed = true;
        events->only_listed = true;
    }
    return true;
}

/* Commas between slashes belong to the event. */
static bool choose_list(Events *events, const char *list, GError **error)
{
    bool in_terms = false;

    for (const char *end = list; ; end++) {
        in_terms ^= *end == '/';
        if (!*end || (*end == ',' && !in_terms)) {
            g_autofree char *text = g_strndup(list, end - list);

            if (!choose_one(events, g_strstrip(text), error)) {
                return false;
            }
            list = end + 1;
        }
        if (!*end) {
            return true;
        }
    }
}

bool events_choose(Events *events, char *const *choices, GError **error)
{
    for (int role = 0; role < ROLES; role++) {
        events->roles[role] = NO_EVENT;
    }
    for (; choices && *choices; choices++) {
        if (!choose_list(events, *choices, error)) {
            return false;
        }
    }
    for (int role = 0; role < ROLES; role++) {
        VPerfEvent event;
        const Default *entry = find_default(&events->host, role, &event);

        /* At most one event for each role, so there is room. */
        if (entry && events->roles[role] == NO_EVENT) {
            events->roles[role] =
                events->only_listed ? find_event(events, &event) :
                                      add_event(events, &event, entry->name,
                                                NULL);
        }
    }
    return true;
}

void events_clear(Events *events)
{
    while (events->count) {
        g_free(events->list[--events->count].name);
    }
}
