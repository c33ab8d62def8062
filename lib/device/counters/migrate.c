/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Saving the counters, and restoring them, as a rule on another host.
 *
 * Saving changes nothing, since the migration may yet fail. Each counter
 * arrives stopped, with its total. If this host may and can count it, new host
 * events go on from there.
 */
#include "internal.h"

static void save_vcpu(VPerfCounters *counters, unsigned vcpu, VPerfSaved *saved)
{
    const struct virtio_perf_page *page = &counters->vm->pages[vcpu].guest;
    const VPerfCountedVcpu *it = &counters->vcpus[vcpu];
    int pair = counters->vm->vcpus[vcpu].pair;
    VPERF_LOCK_GUARD(&counters->vm->vcpus[vcpu].lock);

    *vperf_saved_vcpu(saved, vcpu) = (VPerfSavedVcpu) {
        .pair = pair >= 0 ? (uint32_t)pair : VPERF_SAVED_NO_PAIR,
        .sequence = page->sequence,
        .armed = it->armed,
    };
    VPERF_FOR_EACH_BIT(counter, saved->open) {
        struct virtio_perf_reading shown = page->readings[counter], now = shown;

        if (it->host_counters[counter]) {
            vperf_host_counter_read(it->host_counters[counter], &now);
        }
        *vperf_saved_reading(saved, vcpu, counter) = (VPerfSavedReading) {
            .shown = shown,
            .total.value = MAX(now.value, shown.value),
            .total.time_enabled = MAX(now.time_enabled, shown.time_enabled),
            .total.time_running = MAX(now.time_running, shown.time_running),
        };
    }
    vperf_samples_save(counters->samples, vcpu, saved);
}

VPerfSaved *vperf_counters_save(VPerfCounters *counters)
{
    const VPerfCounterTable *table = &counters->table;
    VPerfVm *vm = counters->vm;
    VPerfSaved *saved = vperf_saved_new(vm->config.max_vcpus, table->open);

    g_strlcpy(saved->model, counters->link->host.model, sizeof(saved->model));
    VPERF_FOR_EACH_VCPU(vcpu, vm) {
        save_vcpu(counters, vcpu, saved);
    }
    VPERF_FOR_EACH_BIT(counter, table->open) {
        const VPerfSampleTally *tally = vperf_samples_tally(counters->samples,
                                                            counter);

        *vperf_saved_counter(saved, counter) = (VPerfSavedCounter) {
            .event = table->events[counter],
            .samples = tally->samples,
            .lost_samples = tally->lost,
            .stopped = table->stopped >> counter & 1,
        };
    }
    return saved;
}

static void show_totals(VPerfVm *vm, const VPerfSaved *saved, unsigned counter)
{
    VPERF_FOR_EACH_VCPU(vcpu, vm) {
        const VPerfSavedReading *it = vperf_saved_reading(saved, vcpu, counter);
        VPERF_LOCK_GUARD(&vm->vcpus[vcpu].lock);

        if (it->shown.state != VIRTIO_PERF_STATE_CLOSED) {
            vm->pages[vcpu].guest.readings[counter] =
                (struct virtio_perf_reading) {
                    .value = it->total.value,
                    .time_enabled = it->total.time_enabled,
                    .time_running = it->total.time_running,
                    .state = VIRTIO_PERF_STATE_STOPPED,
                };
        }
    }
}

/* Without a reserve, the kernel multiplexes what is armed beyond the slots. */
static bool eats_into_reserve(VPerfCounters *counters, const VPerfSaved *saved,
                              unsigned counter)
{
    const VPerfEvent *event = &vperf_saved_counter(saved, counter)->event;

    if (!vperf_policy_limits(counters->vm->policy)->host_reserve ||
        !vperf_event_needs_slot(event)) {
        return false;
    }
    VPERF_FOR_EACH_VCPU(vcpu, counters->vm) {
        uint64_t armed = vperf_saved_vcpu(saved, vcpu)->armed;

        if (armed & VPERF_BIT(counter) &&
            !vperf_counters_may_arm(counters, armed, event)) {
            return true;
        }
    }
    return false;
}

/* Returns NULL, or what to tell the operator. */
static char *reopen(VPerfCounters *counters, const VPerfSaved *saved,
                    unsigned counter)
{
    const VPerfEvent *event = &vperf_saved_counter(saved, counter)->event;
    const char *model = counters->link->host.model;
    g_autofree char *name = vperf_event_name(event);
    g_auto(VPerfDenial) denial = { 0 };
    g_autoptr(GError) error = NULL;

    if (event->type == VIRTIO_PERF_TYPE_RAW &&
        !g_str_equal(saved->model, model)) {
        return g_strdup_printf("event \"%s\" is a code of CPU model \"%s\", "
                               "and this host is \"%s\"; open it again with "
                               "this model's code", name, saved->model, model);
    }
    if (!vperf_link_allows(counters->link, event, &denial)) {
        return g_strdup(denial.for_operator);
    }
    if (eats_into_reserve(counters, saved, counter)) {
        return g_strdup_printf("event \"%s\": \"host-reserve\" under [limits] "
                               "leaves it no slot; open it again, and the "
                               "guest will multiplex", name);
    }
    if (!vperf_counters_open_as(counters, counter, event, &error)) {
        return g_strdup_printf("event \"%s\": %s", name, error->message);
    }
    return NULL;
}

static void restore_counter(VPerfCounters *counters, const VPerfSaved *saved,
                            unsigned counter)
{
    const VPerfSavedCounter *it = vperf_saved_counter(saved, counter);
    VPerfSampleTally *tally = vperf_samples_tally(counters->samples, counter);
    g_autofree char *refusal = NULL;

    show_totals(counters->vm, saved, counter);
    if (!it->stopped) {
        refusal = reopen(counters, saved, counter);
    }
    if (refusal) {
        vperf_vm_log(counters->vm, "counter stopped: %s", refusal);
        vperf_vm_note_refusal(counters->vm, refusal);
        /* An attempt that fails halfway wipes the readings. */
        show_totals(counters->vm, saved, counter);
    }
    if (refusal || it->stopped) {
        vperf_counters_add_stopped(counters, counter, &it->event);
    }
    tally->samples = it->samples;
    tally->lost = it->lost_samples;
}

static void resume_vcpu(VPerfCounters *counters, const VPerfSaved *saved,
                        unsigned vcpu)
{
    struct virtio_perf_page *page = &counters->vm->pages[vcpu].guest;
    VPERF_LOCK_GUARD(&counters->vm->vcpus[vcpu].lock);

    page->sequence = vperf_saved_vcpu(saved, vcpu)->sequence;
    VPERF_FOR_EACH_BIT(counter, saved->open) {
        const VPerfSavedReading *it = vperf_saved_reading(saved, vcpu, counter);

        if (counters->vcpus[vcpu].host_counters[counter] &&
            it->shown.state == VIRTIO_PERF_STATE_OPEN) {
            page->readings[counter] = it->shown;
        }
    }
    vperf_counters_set_armed(counters, vcpu,
                             vperf_saved_vcpu(saved, vcpu)->armed);
    vperf_samples_restore(counters->samples, vcpu, saved);
}

void vperf_counters_restore(VPerfCounters *counters, const VPerfSaved *saved)
{
    VPERF_FOR_EACH_VCPU(vcpu, counters->vm) {
        uint32_t pair = vperf_saved_vcpu(saved, vcpu)->pair;

        if (pair != VPERF_SAVED_NO_PAIR) {
            vperf_counters_attach(counters, vcpu, pair);
        }
    }
    VPERF_FOR_EACH_BIT(counter, saved->open) {
        vperf_link_probe(counters->link);
        restore_counter(counters, saved, counter);
    }
    VPERF_FOR_EACH_VCPU(vcpu, counters->vm) {
        resume_vcpu(counters, saved, vcpu);
    }
}
