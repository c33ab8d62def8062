/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "migration.h"

#include <string.h>

#define CHECKSUM_SIZE 32

G_STATIC_ASSERT(sizeof(VPerfSaved) == 72);
G_STATIC_ASSERT(sizeof(VPerfSavedCounter) == 40);
G_STATIC_ASSERT(sizeof(VPerfSavedVcpu) == 3144);
G_STATIC_ASSERT(sizeof(VPerfSavedReading) == 88);

static size_t vcpu_offset(uint64_t open, unsigned vcpu)
{
    size_t counters = __builtin_popcountll(open);

    return sizeof(VPerfSaved) + counters * sizeof(VPerfSavedCounter) +
           vcpu * (sizeof(VPerfSavedVcpu) +
                   counters * sizeof(VPerfSavedReading));
}

static unsigned rank(const VPerfSaved *saved, unsigned counter)
{
    return __builtin_popcountll(saved->open & (VPERF_BIT(counter) - 1));
}

size_t vperf_saved_size(unsigned max_vcpus, uint64_t open)
{
    return vcpu_offset(open, max_vcpus) + CHECKSUM_SIZE;
}

VPerfSaved *vperf_saved_new(unsigned max_vcpus, uint64_t open)
{
    VPerfSaved *saved = g_malloc0(vperf_saved_size(max_vcpus, open));

    saved->version = VPERF_SAVED_VERSION;
    saved->max_vcpus = max_vcpus;
    saved->open = open;
    return saved;
}

VPerfSavedCounter *vperf_saved_counter(const VPerfSaved *saved,
                                       unsigned counter)
{
    return (VPerfSavedCounter *)(saved + 1) + rank(saved, counter);
}

VPerfSavedVcpu *vperf_saved_vcpu(const VPerfSaved *saved, unsigned vcpu)
{
    return (void *)((char *)saved + vcpu_offset(saved->open, vcpu));
}

VPerfSavedReading *vperf_saved_reading(const VPerfSaved *saved, unsigned vcpu,
                                       unsigned counter)
{
    return (VPerfSavedReading *)(vperf_saved_vcpu(saved, vcpu) + 1) +
           rank(saved, counter);
}

static void digest(const VPerfSaved *saved, size_t size, uint8_t *sum)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    gsize length = CHECKSUM_SIZE;

    g_checksum_update(checksum, (const guchar *)saved, size - CHECKSUM_SIZE);
    g_checksum_get_digest(checksum, sum, &length);
}

void vperf_saved_seal(VPerfSaved *saved, size_t size)
{
    digest(saved, size, (uint8_t *)saved + size - CHECKSUM_SIZE);
}

static bool is_sealed(const VPerfSaved *saved, size_t size)
{
    uint8_t sum[CHECKSUM_SIZE];

    digest(saved, size, sum);
    return !memcmp(sum, (const char *)saved + size - sizeof(sum), sizeof(sum));
}

static bool is_model(const char *model)
{
    size_t length = 0;

    while (length < VIRTIO_PERF_MODEL_SIZE && g_ascii_isprint(model[length])) {
        length++;
    }
    return length < VIRTIO_PERF_MODEL_SIZE && !model[length];
}

static const char *reading_flaw(const VPerfSavedReading *it,
                                const VPerfSavedCounter *counter, bool armed)
{
    bool is_open = it->shown.state == VIRTIO_PERF_STATE_OPEN;

    if (it->shown.state > VIRTIO_PERF_STATE_STOPPED ||
        it->shown.reserved || it->flags & ~VIRTIO_PERF_PERIOD_BATCH) {
        return "a counter is in an unknown state";
    }
    if (is_open ? counter->stopped : armed) {
        return "a counter both runs and is stopped";
    }
    if (it->total.value < it->shown.value ||
        it->total.time_enabled < it->shown.time_enabled ||
        it->total.time_running < it->shown.time_running) {
        return "a counter would go back";
    }
    if (it->period && !(counter->event.flags & VIRTIO_PERF_EVENT_SAMPLING)) {
        return "a counter that does not sample has a period";
    }
    return NULL;
}

static const char *vcpu_flaw(const VPerfSaved *saved, unsigned vcpu)
{
    const VPerfSavedVcpu *it = vperf_saved_vcpu(saved, vcpu);
    bool attached = it->pair != VPERF_SAVED_NO_PAIR;
    const char *flaw = NULL;

    if (it->reserved || (attached && it->pair >= saved->max_vcpus)) {
        return "a vCPU has a queue pair that does not exist";
    }
    for (unsigned other = 0; attached && other < vcpu; other++) {
        if (vperf_saved_vcpu(saved, other)->pair == it->pair) {
            return "two vCPUs have the same queue pair";
        }
    }
    if (it->armed & ~(attached ? saved->open : 0)) {
        return "a counter is armed where it is not open";
    }
    for (uint64_t open = saved->open; open && !flaw;) {
        unsigned counter = vperf_take_bit(&open);

        flaw = reading_flaw(vperf_saved_reading(saved, vcpu, counter),
                            vperf_saved_counter(saved, counter),
                            it->armed & VPERF_BIT(counter));
    }
    return flaw;
}

/* Anybody can compute a checksum, so it vouches for none of this. */
static const char *content_flaw(const VPerfSaved *saved, size_t size)
{
    const char *flaw = NULL;

    if (size != vperf_saved_size(saved->max_vcpus, saved->open)) {
        return "its size does not fit its counters";
    }
    if (!is_model(saved->model)) {
        return "the CPU model is not text";
    }
    for (uint64_t open = saved->open; open;) {
        const VPerfSavedCounter *counter =
            vperf_saved_counter(saved, vperf_take_bit(&open));

        if (!vperf_event_is_valid(&counter->event) || counter->stopped > 1) {
            return "a counter has an unknown event";
        }
    }
    for (unsigned vcpu = 0; vcpu < saved->max_vcpus && !flaw; vcpu++) {
        flaw = vcpu_flaw(saved, vcpu);
    }
    return flaw;
}

static bool damaged(GError **error, const char *flaw)
{
    return vperf_fail(error, VIRTIO_PERF_S_INVALID,
                      "the saved state is damaged: %s; migrate again, or "
                      "restore another copy", flaw);
}

bool vperf_saved_check(const VPerfSaved *saved, size_t size, unsigned max_vcpus,
                       GError **error)
{
    const char *flaw;

    if (size < vperf_saved_size(0, 0)) {
        return damaged(error, "it is cut short");
    }
    if (!is_sealed(saved, size)) {
        return damaged(error, "its checksum is wrong");
    }
    if (saved->version != VPERF_SAVED_VERSION) {
        return vperf_fail(error, VIRTIO_PERF_S_INVALID,
                          "the saved state has version %u, and this QEMU reads "
                          "version %u; upgrade it", saved->version,
                          VPERF_SAVED_VERSION);
    }
    if (saved->max_vcpus != max_vcpus) {
        return vperf_fail(error, VIRTIO_PERF_S_INVALID,
                          "the saved state is of %u vCPUs, and this VM has "
                          "room for %u; give both the same maxcpus",
                          saved->max_vcpus, max_vcpus);
    }
    flaw = content_flaw(saved, size);
    return !flaw || damaged(error, flaw);
}
