/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <stdlib.h>

#include "timeline.h"

#define MAX_POINTS 8192
/* 36 years. No sum or difference of a few such times overflows. */
#define MAX_TIME_NS (INT64_C(1) << 60)
/* NTP slews each clock by at most 500 ppm, so more is a jump: a pause, say. */
#define MAX_DRIFT_DIVISOR 1000

static int64_t interpolate(const TimelinePoint *before,
                           const TimelinePoint *after, int64_t guest_ns)
{
    double share = (double)(guest_ns - before->guest_ns) /
                   (double)(after->guest_ns - before->guest_ns);

    return before->offset_ns +
           (int64_t)(share * (double)(after->offset_ns - before->offset_ns));
}

void timeline_thin(Timeline *timeline, unsigned limit)
{
    TimelinePoint *points = timeline->points;
    unsigned last = timeline->count - 1, kept = 1, stride;
    uint64_t worst = 0;

    if (timeline->count <= limit) {
        return;
    }
    stride = (last + limit - 2) / (limit - 1);
    for (unsigned from = 0; from < last; from += stride) {
        unsigned to = MIN(from + stride, last);

        for (unsigned i = from + 1; i < to; i++) {
            uint64_t miss = llabs(points[i].offset_ns -
                                  interpolate(&points[kept - 1], &points[to],
                                              points[i].guest_ns));

            worst = MAX(worst, miss);
        }
        points[kept++] = points[to];
    }
    timeline->count = kept;
    timeline->thinning_error_ns += worst;
}

bool timeline_add(Timeline *timeline, const VPerfClockFrame *sample,
                  GError **error)
{
    TimelinePoint point = {
        .guest_ns = (int64_t)sample->guest_ns,
        .offset_ns = (int64_t)(sample->host_ns - sample->guest_ns),
    };
    const TimelinePoint *last =
        timeline->count ? &timeline->points[timeline->count - 1] : NULL;

    if (MAX(MAX(sample->guest_ns, sample->host_ns), sample->error_ns) >
        MAX_TIME_NS || (last && point.guest_ns < last->guest_ns)) {
        return vperf_fail_plain(error, "its clock is out of range, or has gone "
                                "back");
    }
    if (last && point.guest_ns == last->guest_ns) {
        return true;
    }
    timeline->sample_error_ns = MAX(timeline->sample_error_ns,
                                    sample->error_ns);
    if (last) {
        uint64_t step = llabs(point.offset_ns - last->offset_ns);
        uint64_t drift = (point.guest_ns - last->guest_ns) / MAX_DRIFT_DIVISOR;

        timeline->step_ns = MAX(timeline->step_ns, step);
        if (step > drift + 2 * timeline->sample_error_ns) {
            timeline->jump_ns = MAX(timeline->jump_ns, step);
        }
    } else {
        timeline->points = g_new0(TimelinePoint, MAX_POINTS);
    }
    if (timeline->count == MAX_POINTS) {
        timeline_thin(timeline, MAX_POINTS / 2 + 1);
    }
    timeline->points[timeline->count++] = point;
    return true;
}

void timeline_clear(Timeline *timeline)
{
    g_free(timeline->points);
    *timeline = (Timeline) { 0 };
}

uint64_t timeline_convert(const Timeline *timeline, uint64_t guest_ns)
{
    const TimelinePoint *low = timeline->points, *high;

    if (!timeline->count) {
        return guest_ns;
    }
    high = low + timeline->count - 1;
    if (guest_ns <= low->guest_ns) {
        return guest_ns + low->offset_ns;
    }
    if (guest_ns >= high->guest_ns) {
        return guest_ns + high->offset_ns;
    }
    while (high - low > 1) {
        const TimelinePoint *middle = low + (high - low) / 2;

        if (guest_ns < middle->guest_ns) {
            high = middle;
        } else {
            low = middle;
        }
    }
    return guest_ns + interpolate(low, high, (int64_t)guest_ns);
}

uint64_t timeline_error_ns(const Timeline *timeline, bool as_they_came)
{
    return timeline->sample_error_ns + timeline->thinning_error_ns +
           (as_they_came ? timeline->step_ns : timeline->jump_ns);
}
