/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Saving a session. It changes nothing, since the migration may yet fail. */
#include "session-private.h"

static void save_meter(const VPerfMeter *meter,
                       const struct virtio_perf_reading *shown,
                       VPerfSavedMeter *saved)
{
    struct virtio_perf_reading now = *shown;

    if (meter) {
        vperf_meter_read(meter, &now);
        saved->lost = meter->lost;
    }
    if (meter && meter->period) {
        saved->deadline = meter->deadline;
        saved->period = meter->period;
        saved->flags = meter->may_batch ? VIRTIO_PERF_PERIOD_BATCH : 0;
        saved->waiting = vperf_ring_count(meter->ring, PERF_RECORD_SAMPLE);
    }
    saved->shown = *shown;
    saved->total = (VPerfCount) {
        .value = MAX(now.value, shown->value),
        .time_enabled = MAX(now.time_enabled, shown->time_enabled),
        .time_running = MAX(now.time_running, shown->time_running),
    };
}

static void save_vcpu(VPerfSession *session, unsigned vcpu, VPerfSaved *saved)
{
    const VPerfVcpu *it = &session->vcpus[vcpu];
    const struct virtio_perf_page *page = &session->pages[vcpu].guest;

    *vperf_saved_vcpu(saved, vcpu) = (VPerfSavedVcpu) {
        .pair = it->pair >= 0 ? (uint32_t)it->pair : VPERF_SAVED_NO_PAIR,
        .sequence = page->sequence,
        .nmi_count = page->nmi_count,
        .nmi_sample = page->nmi_sample,
        .armed = it->armed,
        .batch_head = page->batch_head,
        .batch_time = page->batch_time,
        .batch = *vperf_session_batch(session, vcpu),
    };
    for (uint64_t open = session->open; open;) {
        unsigned counter = vperf_take_counter(&open);

        save_meter(it->meters[counter], &page->readings[counter],
                   vperf_saved_meter(saved, vcpu, counter));
    }
}

VPerfSaved *vperf_session_save(VPerfSession *session, size_t *size)
{
    VPERF_LOCK_GUARD(&session->slow_lock);
    VPERF_LOCK_GUARD(&session->lock);
    unsigned vcpus = session->config.max_vcpus;
    VPerfSaved *saved = vperf_saved_new(vcpus, session->open);

    saved->throttled_requests = session->totals.throttled_requests;
    g_strlcpy(saved->model, session->host.model, sizeof(saved->model));
    for (unsigned vcpu = 0; vcpu < vcpus; vcpu++) {
        vperf_session_tally_batch(session, vcpu);
    }
    for (uint64_t open = session->open; open;) {
        unsigned counter = vperf_take_counter(&open);
        const VPerfCounterStatus *status = &session->counters[counter];

        *vperf_saved_counter(saved, counter) = (VPerfSavedCounter) {
            .event = status->event,
            .samples = status->samples,
            .lost_samples = status->lost_samples,
            .stopped = status->stopped,
        };
    }
    for (unsigned vcpu = 0; vcpu < vcpus; vcpu++) {
        save_vcpu(session, vcpu, saved);
    }
    *size = vperf_saved_size(vcpus, session->open);
    vperf_saved_seal(saved, *size);
    return saved;
}
