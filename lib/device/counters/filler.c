/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The pages, and who fills them. They start in this process's own memory, and
 * the device fills them. With a broker they move into a BPF map, at the same
 * address, and the broker's BPF program fills them from the same host events.
 */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "internal.h"

static void *map_pages(const VPerfVm *vm, int fd, GError **error)
{
    void *pages = mmap(NULL, VPERF_PAGES_SIZE(vm->config.max_vcpus),
                       PROT_READ | PROT_WRITE,
                       fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd,
                       0);

    if (pages == MAP_FAILED) {
        vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                   "cannot map the counter pages: %s", g_strerror(errno));
        return NULL;
    }
    return pages;
}

VPerfCounters *vperf_counters_new(VPerfLink *link, VPerfSamples *samples,
                                  GError **error)
{
    VPerfVm *vm = link->vm;
    VPerfCounters *counters;

    vm->pages = map_pages(vm, -1, error);
    if (!vm->pages) {
        return NULL;
    }
    counters = g_malloc0(sizeof(*counters) +
                         vm->config.max_vcpus * sizeof(counters->vcpus[0]));
    counters->vm = vm;
    counters->link = link;
    counters->samples = samples;
    counters->pages_fd = -1;
    return counters;
}

void vperf_counters_free(VPerfCounters *counters)
{
    vperf_counters_move_pages(counters);
    munmap(counters->vm->pages,
           VPERF_PAGES_SIZE(counters->vm->config.max_vcpus));
    vperf_close(&counters->pages_fd);
    g_free(counters);
}

void vperf_counters_move_pages(VPerfCounters *counters)
{
    size_t size = VPERF_PAGES_SIZE(counters->vm->config.max_vcpus);
    void *shared = g_steal_pointer(&counters->new_pages);

    if (!shared) {
        return;
    }
    memcpy(shared, counters->vm->pages, size);
    if (mremap(shared, size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
               counters->vm->pages) == MAP_FAILED) {
        /* The guest's view may be gone with the old mapping. */
        g_error("cannot move the counter pages: %s", g_strerror(errno));
    }
}

/* The device fills the pages itself until there is another broker. */
static void give_up(VPerfCounters *counters, const GError *error)
{
    vperf_vm_log(counters->vm, "snapshots take the slow path: %s",
                 error->message);
    counters->table.kernel_filler = false;
    counters->filler_has_failed = true;
}

static bool bind_events(VPerfCounters *counters, unsigned vcpu,
                        unsigned counter, GError **error)
{
    const VPerfHostCounter *it = vperf_counters_find(counters, vcpu, counter);

    for (unsigned part = 0; it && part < it->parts; part++) {
        if (!vperf_broker_bind_event(counters->link->broker, vcpu, counter,
                                     part, it->fds[part], error)) {
            return false;
        }
    }
    return true;
}

void vperf_filler_add_vcpu(VPerfCounters *counters, unsigned vcpu)
{
    pid_t thread = vperf_vm_thread(counters->vm, vcpu);
    g_autoptr(GError) error = NULL;

    if (!counters->table.kernel_filler || !thread) {
        return;
    }
    VPERF_FOR_EACH_BIT(counter, counters->table.open) {
        if (!bind_events(counters, vcpu, counter, &error)) {
            break;
        }
    }
    if (error ||
        !vperf_broker_bind_vcpu(counters->link->broker, vcpu, thread, &error)) {
        give_up(counters, error);
    }
}

static bool start(VPerfCounters *counters, GError **error)
{
    bool had_memory = counters->pages_fd >= 0;

    if (!vperf_broker_start_filler(counters->link->broker,
                                   counters->vm->config.max_vcpus,
                                   &counters->pages_fd, error)) {
        return false;
    }
    if (!had_memory) {
        counters->new_pages = map_pages(counters->vm, counters->pages_fd,
                                        error);
        if (!counters->new_pages) {
            vperf_close(&counters->pages_fd);
            return false;
        }
    }
    counters->table.kernel_filler = true;
    VPERF_FOR_EACH_VCPU(vcpu, counters->vm) {
        vperf_filler_add_vcpu(counters, vcpu);
    }
    return true;
}

void vperf_counters_follow_broker(VPerfCounters *counters, bool was_lost)
{
    g_autoptr(GError) error = NULL;

    if (was_lost) {
        counters->table.kernel_filler = counters->filler_has_failed = false;
    }
    /* A guest that has never counted leaves KVM's exit path alone. */
    if (counters->link->broker && counters->vm->config.has_kernel_doorbell &&
        counters->table.open && !counters->table.kernel_filler &&
        !counters->filler_has_failed && !start(counters, &error)) {
        give_up(counters, error);
    }
}

void vperf_filler_add_counter(VPerfCounters *counters, unsigned counter)
{
    g_autoptr(GError) error = NULL;

    VPERF_FOR_EACH_VCPU(vcpu, counters->vm) {
        if (counters->table.kernel_filler &&
            !bind_events(counters, vcpu, counter, &error)) {
            give_up(counters, error);
        }
    }
    vperf_counters_follow_broker(counters, false);
}

void vperf_filler_remove_counter(VPerfCounters *counters, unsigned counter)
{
    /* A filler that was given up may still hold events. */
    if (counters->table.kernel_filler || counters->filler_has_failed) {
        vperf_broker_unbind_counter(counters->link->broker, counter);
    }
}
