/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening and closing counters on each vCPU, within the policy's limits. */
#include "internal.h"

const VPerfCounterTable *vperf_counters_table(const VPerfCounters *counters)
{
    return &counters->table;
}

static bool has_room(VPerfCounters *counters, const VPerfEvent *event,
                     unsigned vcpus, GError **error)
{
    unsigned parts = vperf_host_parts(&counters->link->host, event);
    size_t rings = event->flags & VIRTIO_PERF_EVENT_SAMPLING ?
                   counters->table.rings + vcpus : 0;

    return vperf_vm_has_room(counters->vm,
                             counters->vm->descriptors + vcpus * parts,
                             rings * vperf_ring_size(), error);
}

/* Closes a counter on one vCPU. If it is only stopped, its reading stays. */
static void end_on_vcpu(VPerfCounters *counters, unsigned vcpu,
                        unsigned counter, uint32_t state)
{
    VPerfVm *vm = counters->vm;
    VPerfCountedVcpu *it = &counters->vcpus[vcpu];
    struct virtio_perf_reading *reading =
        &vm->pages[vcpu].guest.readings[counter];
    g_autoptr(VPerfHostCounter) old = NULL;
    VPerfSampler *sampler;

    g_mutex_lock(&vm->vcpus[vcpu].lock);
    vperf_counters_set_armed(counters, vcpu, it->armed & ~VPERF_BIT(counter));
    old = g_steal_pointer(&it->host_counters[counter]);
    sampler = vperf_samples_replace(counters->samples, vcpu, counter, NULL);
    if (state == VIRTIO_PERF_STATE_CLOSED ||
        reading->state == VIRTIO_PERF_STATE_CLOSED) {
        *reading = (struct virtio_perf_reading) { 0 };
    } else if (old) {
        vperf_host_counter_read(old, reading);
    }
    reading->state = state;
    g_mutex_unlock(&vm->vcpus[vcpu].lock);

    vm->descriptors -= old ? old->parts : 0;
    if (sampler) {
        vperf_sampler_free(counters->samples, sampler);
        counters->table.rings--;
    }
}

/* If the counter is stopped on the vCPU, it counts on from its reading. */
static bool open_on_vcpu(VPerfCounters *counters, unsigned vcpu,
                         unsigned counter, GError **error)
{
    VPerfVm *vm = counters->vm;
    VPerfPage *page = &vm->pages[vcpu];
    struct virtio_perf_reading *reading = &page->guest.readings[counter];
    const VPerfEvent *event = &counters->table.events[counter];
    g_autoptr(VPerfHostCounter) it =
        vperf_link_open(counters->link, event, counter, vm->threads[vcpu],
                        error);
    VPerfSampler *sampler = NULL;

    if (!it) {
        return false;
    }
    if (event->flags & VIRTIO_PERF_EVENT_SAMPLING) {
        sampler = vperf_sampler_new(counters->samples, it, vm->threads[vcpu],
                                    counters->min_periods[counter], error);
        if (!sampler) {
            return false;
        }
        counters->table.rings++;
    }
    vm->descriptors += it->parts;

    g_mutex_lock(&vm->vcpus[vcpu].lock);
    /* The BPF program takes no lock, and may have written since the close. */
    if (reading->state == VIRTIO_PERF_STATE_CLOSED) {
        *reading = (struct virtio_perf_reading) { 0 };
    }
    it->base = page->bases[counter] = (VPerfCount) {
        reading->value, reading->time_enabled, reading->time_running
    };
    page->two_parts &= ~VPERF_BIT(counter);
    page->two_parts |= it->parts > 1 ? VPERF_BIT(counter) : 0;
    reading->state = VIRTIO_PERF_STATE_OPEN;
    counters->vcpus[vcpu].host_counters[counter] = g_steal_pointer(&it);
    vperf_samples_replace(counters->samples, vcpu, counter, sampler);
    g_mutex_unlock(&vm->vcpus[vcpu].lock);
    return true;
}

static void end(VPerfCounters *counters, unsigned counter, uint32_t state)
{
    VPerfVm *vm = counters->vm;

    counters->in_slots &= ~VPERF_BIT(counter);
    if (state == VIRTIO_PERF_STATE_STOPPED) {
        counters->table.stopped |= VPERF_BIT(counter);
        vm->totals.stopped_counters++;
    } else {
        counters->table.stopped &= ~VPERF_BIT(counter);
        counters->open = counters->table.open &= ~VPERF_BIT(counter);
        counters->flags[counter] = 0;
    }
    VPERF_FOR_EACH_VCPU(vcpu, vm) {
        /* The page of a vCPU that never had it need not become resident. */
        if (vm->pages[vcpu].guest.readings[counter].state !=
            VIRTIO_PERF_STATE_CLOSED) {
            end_on_vcpu(counters, vcpu, counter, state);
        }
    }
    vperf_filler_remove_counter(counters, counter);
}

void vperf_counters_close(VPerfCounters *counters, unsigned counter)
{
    end(counters, counter, VIRTIO_PERF_STATE_CLOSED);
}

static bool can_count(VPerfCounters *counters, const VPerfEvent *event,
                      GError **error)
{
    const VPerfVm *vm = counters->vm;
    const VPerfLimits *limits = vperf_policy_limits(vm->policy);
    unsigned vcpus = 0;

    VPERF_FOR_EACH_VCPU(vcpu, vm) {
        vcpus += vperf_vm_thread(vm, vcpu) != 0;
    }
    if (vperf_event_needs_slot(event) && !vm->config.kvm) {
        return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                          "the guest's CPU is emulated, so the host's counters "
                          "would measure the emulator; it needs KVM");
    }
    if (!vcpus) {
        return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                          "no attached vCPU has a host thread of its own; it "
                          "needs KVM or multi-threaded TCG");
    }
    if (vperf_event_needs_slot(event) && counters->link->host.slots &&
        !vperf_link_slots(counters->link)) {
        return vperf_over_limit(error, "host-reserve", limits->host_reserve);
    }
    if (__builtin_popcountll(counters->table.open) >=
        MIN(limits->counters, VIRTIO_PERF_MAX_COUNTERS)) {
        return vperf_over_limit(error, "counters", limits->counters);
    }
    return has_room(counters, event, vcpus, error);
}

static void add_to_table(VPerfCounters *counters, unsigned counter,
                         const VPerfEvent *event)
{
    const VPerfLink *link = counters->link;
    VPerfEvent generic = vperf_event_as_generic(link->host.model, *event);
    VPerfSampleTally *tally = vperf_samples_tally(counters->samples, counter);

    tally->samples = tally->lost = 0;
    counters->table.events[counter] = *event;
    counters->min_periods[counter] =
        vperf_samples_min_period(counters->samples, &generic);
    counters->flags[counter] = event->flags;
    counters->in_slots |= (uint64_t)vperf_event_needs_slot(event) << counter;
    counters->open = counters->table.open |= VPERF_BIT(counter);
}

bool vperf_counters_open_as(VPerfCounters *counters, unsigned counter,
                            const VPerfEvent *event, GError **error)
{
    if (!can_count(counters, event, error)) {
        return false;
    }
    add_to_table(counters, counter, event);
    VPERF_FOR_EACH_VCPU(vcpu, counters->vm) {
        if (vperf_vm_thread(counters->vm, vcpu) &&
            !open_on_vcpu(counters, vcpu, counter, error)) {
            vperf_counters_close(counters, counter);
            return false;
        }
    }
    /* Only now, since opening can make the link probe the host again. */
    counters->fixed_events[counter] = vperf_link_fixed_event(counters->link,
                                                             event);
    vperf_filler_add_counter(counters, counter);
    return true;
}

bool vperf_counters_open(VPerfCounters *counters, const VPerfEvent *event,
                         struct virtio_perf_response *response, GError **error)
{
    /* If every number is taken, the limit of counters refuses this one. */
    int counter = __builtin_ffsll(~counters->table.open) - 1;

    if (!vperf_counters_open_as(counters, counter, event, error)) {
        return false;
    }
    response->open.counter = counter;
    response->open.min_period = counters->min_periods[counter];
    if (vperf_event_needs_slot(event)) {
        vperf_link_describe_slots(counters->link, event, response);
    }
    return true;
}

void vperf_counters_add_stopped(VPerfCounters *counters, unsigned counter,
                                const VPerfEvent *event)
{
    add_to_table(counters, counter, event);
    end(counters, counter, VIRTIO_PERF_STATE_STOPPED);
}

bool vperf_counters_fit(VPerfCounters *counters, uint64_t chosen)
{
    chosen &= counters->in_slots;
    return !chosen ||
           (vperf_counters_may_arm(counters, chosen, NULL) &&
            vperf_link_can_run_together(counters->link, counters->table.events,
                                        chosen));
}

/* Brings a counter to a vCPU that came after it was opened. */
static void extend(VPerfCounters *counters, unsigned vcpu, unsigned counter)
{
    g_autoptr(GError) error = NULL;

    end_on_vcpu(counters, vcpu, counter, VIRTIO_PERF_STATE_STOPPED);
    if (counters->vm->threads[vcpu] &&
        !(counters->table.stopped & VPERF_BIT(counter)) &&
        !(has_room(counters, &counters->table.events[counter], 1, &error) &&
          open_on_vcpu(counters, vcpu, counter, &error))) {
        vperf_vm_log(counters->vm, "counter %u is stopped on vCPU %u: %s",
                     counter, vcpu, error->message);
    }
}

static void detach(VPerfCounters *counters, int vcpu)
{
    VPerfVm *vm = counters->vm;

    if (vcpu >= 0 && vm->vcpus[vcpu].pair >= 0) {
        VPERF_LOCK_GUARD(&vm->vcpus[vcpu].lock);

        vperf_counters_set_armed(counters, vcpu, 0);
        vm->pair_vcpus[vm->vcpus[vcpu].pair] = -1;
        vm->vcpus[vcpu].pair = -1;
    }
}

void vperf_counters_attach(VPerfCounters *counters, unsigned vcpu,
                           unsigned pair)
{
    VPerfVm *vm = counters->vm;

    detach(counters, vcpu);
    detach(counters, vm->pair_vcpus[pair]);
    vm->vcpus[vcpu].pair = pair;
    vm->pair_vcpus[pair] = vcpu;
    VPERF_FOR_EACH_BIT(counter, counters->table.open) {
        if (!vperf_counters_find(counters, vcpu, counter)) {
            extend(counters, vcpu, counter);
        }
    }
    vperf_filler_add_vcpu(counters, vcpu);
}

void vperf_counters_leave_vcpu(VPerfCounters *counters, unsigned vcpu)
{
    VPERF_FOR_EACH_BIT(counter, counters->table.open) {
        end_on_vcpu(counters, vcpu, counter, VIRTIO_PERF_STATE_STOPPED);
    }
}

void vperf_counters_follow_policy(VPerfCounters *counters)
{
    const VPerfCounterTable *table = &counters->table;

    VPERF_FOR_EACH_BIT(counter, table->open & ~table->stopped) {
        g_auto(VPerfDenial) denial = { 0 };

        if (!vperf_link_allows(counters->link, &table->events[counter],
                               &denial)) {
            vperf_vm_log(counters->vm, "counter stopped: %s",
                         denial.for_operator);
            end(counters, counter, VIRTIO_PERF_STATE_STOPPED);
        }
    }
}

void vperf_counters_reset(VPerfCounters *counters)
{
    VPERF_FOR_EACH_BIT(counter, counters->table.open) {
        vperf_counters_close(counters, counter);
    }
    VPERF_FOR_EACH_VCPU(vcpu, counters->vm) {
        detach(counters, vcpu);
    }
}
