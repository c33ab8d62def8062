/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keeps a recording within the smallest host-reserve of all guests. Those that
 * are not recorded count too, since each CPU's events take counters from
 * whichever guest runs there.
 */
#include "base/base.h"
#include "recording.h"

static void find_limit(Sharing *sharing, const Guests *guests)
{
    const Guest *owner = NULL;

    sharing->limit = reserve_smallest(guests->answered, &owner);
    g_clear_pointer(&sharing->limit_text, g_free);
    if (owner) {
        g_autofree char *label = guest_label(owner);

        sharing->limit_text = g_strdup_printf("the host-reserve is %u (%s)",
                                              sharing->limit, label);
    }
}

/* Says why the event does not fit. The caller adds the way out. */
static char *describe_shortage(const Sharing *sharing, const char *event)
{
    bool fits_passive = sharing->limit >= SAMPLER_CPU_COUNTERS;

    return g_strdup_printf("\"%s\" needs %d hardware counters on each CPU%s, "
                           "and %s", event,
                           fits_passive ? SAMPLER_FOLLOWING_COUNTERS
                                        : SAMPLER_CPU_COUNTERS,
                           fits_passive ? " for an active guest" : "",
                           sharing->limit_text);
}

/* The clock needs no counter, so guests can stay active under any reserve. */
static bool prefers_clock(const Recording *recording)
{
    const RecordingOptions *options = recording->options;

    return !options->sampler.event &&
           recording->sharing.limit < (options->passive ?
                                       SAMPLER_CPU_COUNTERS :
                                       SAMPLER_FOLLOWING_COUNTERS);
}

Sampler *sharing_new_sampler(Recording *recording, GError **error)
{
    SamplerOptions options = recording->options->sampler;
    Sharing *sharing = &recording->sharing;
    g_autoptr(Sampler) sampler = NULL;
    g_autofree char *shortage = NULL;

    find_limit(sharing, &recording->first_guests);
    if (prefers_clock(recording)) {
        options.event = SAMPLER_CLOCK;
    }
    sampler = sampler_new(&options, error);
    if (!sampler || sampler_is_clock(sampler) ||
        sharing->limit >= SAMPLER_CPU_COUNTERS) {
        return g_steal_pointer(&sampler);
    }
    shortage = describe_shortage(sharing, sampler_head(sampler).event);
    vperf_fail(error, 0, "%s; raise it, or give -e " SAMPLER_CLOCK, shortage);
    return NULL;
}

void sharing_note_event(Recording *recording)
{
    if (prefers_clock(recording)) {
        g_autofree char *shortage = describe_shortage(&recording->sharing,
                                                      "cycles");

        profile_warn(recording->writer,
                     "the event is " SAMPLER_CLOCK ", since %s", shortage);
    }
}

void sharing_update(Recording *recording, const Guests *guests)
{
    Sharing *sharing = &recording->sharing;
    bool did_fit = sharing->limit >= SAMPLER_CPU_COUNTERS;
    g_autofree char *shortage = NULL;

    if (sampler_is_clock(recording->sampler)) {
        return;
    }
    find_limit(sharing, guests);
    g_clear_pointer(&sharing->passive_reason, g_free);
    if (sharing->limit < SAMPLER_FOLLOWING_COUNTERS) {
        shortage = describe_shortage(sharing, recording->head.event);
        sharing->passive_reason =
            g_strconcat(shortage, "; raise it, or give -e " SAMPLER_CLOCK, NULL);
    }
    /* A recording has one event, so it is too late to change to the clock. */
    if (did_fit && sharing->limit < SAMPLER_CPU_COUNTERS) {
        profile_warn(recording->writer, "sampling is paused from here on: %s",
                     sharing->passive_reason);
    } else if (!did_fit && sharing->limit >= SAMPLER_CPU_COUNTERS) {
        profile_warn(recording->writer, "sampling goes on from here");
    }
}

void sharing_take_turn(Recording *recording)
{
    Sharing *sharing = &recording->sharing;
    bool fits = sharing->limit >= SAMPLER_CPU_COUNTERS;
    int64_t now = g_get_monotonic_time();
    bool is_shared;

    if (sampler_is_clock(recording->sampler)) {
        return;
    }
    if (!fits || sharing->limit == RESERVE_NONE) {
        sampler_pause(recording->sampler, !fits);
        g_clear_pointer(&sharing->reserve, reserve_leave);
        return;
    }
    if (!sharing->reserve) {
        sharing->reserve = reserve_join();
    } else if (now < sharing->turn_end) {
        return;
    }
    sharing->turn_end = now + RESERVE_TURN_MS * G_TIME_SPAN_MILLISECOND;
    is_shared = reserve_is_shared(sharing->reserve);
    if (is_shared) {
        sampler_pause(recording->sampler, true);
    }
    sampler_pause(recording->sampler,
                  !reserve_take_turn(sharing->reserve, is_shared));
}

int sharing_timeout(const Sharing *sharing, int milliseconds)
{
    int64_t left = sharing->turn_end - g_get_monotonic_time();

    left = left / G_TIME_SPAN_MILLISECOND + 1;
    return sharing->reserve ? (int)CLAMP(left, 0, milliseconds) : milliseconds;
}

void sharing_clear(Sharing *sharing)
{
    g_clear_pointer(&sharing->reserve, reserve_leave);
    g_clear_pointer(&sharing->limit_text, g_free);
    g_clear_pointer(&sharing->passive_reason, g_free);
}
