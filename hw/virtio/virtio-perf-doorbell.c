/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Virtio performance monitoring device: the doorbell
 *
 * The broker's BPF program fills the counter pages from a tracepoint of KVM's,
 * and all it needs is an exit that stays in the kernel. On arm64 that is a
 * hypercall which KVM refuses; elsewhere, an ioeventfd that nobody reads. No
 * other queue has one, so that a notification is served before it completes.
 */
#include "qemu/osdep.h"
#include "exec/address-spaces.h"
#include "hw/virtio/virtio-bus.h"
#include "qapi/error.h"
#include "trace.h"
#include "virtio-perf-internal.h"

static void update(VirtIOPerf *vperf)
{
    BusState *bus = qdev_get_parent_bus(DEVICE(vperf));
    uint32_t call = virtio_perf_target_doorbell_call();
    bool assign = vperf->ioeventfd_started && vperf->doorbell_is_wanted;

    if (assign == vperf->doorbell_assigned) {
        return;
    }
    trace_virtio_perf_kernel_filler(assign);
    vperf->doorbell_assigned = assign;
    if (call) {
        vperf_device_set_doorbell(vperf->core, 0, assign ? call : 0);
    } else {
        VIRTIO_BUS_GET_CLASS(bus)->ioeventfd_assign(bus->parent,
                                                    &vperf->doorbell,
                                                    VIRTIO_PERF_VQ_DOORBELL,
                                                    assign);
    }
}

void virtio_perf_use_kernel_doorbell(void *opaque, bool use)
{
    VirtIOPerf *vperf = opaque;

    vperf->doorbell_is_wanted = use;
    update(vperf);
}

int virtio_perf_start_ioeventfd(VirtIODevice *vdev)
{
    VIRTIO_PERF(vdev)->ioeventfd_started = true;
    update(VIRTIO_PERF(vdev));
    return 0;
}

void virtio_perf_stop_ioeventfd(VirtIODevice *vdev)
{
    VIRTIO_PERF(vdev)->ioeventfd_started = false;
    update(VIRTIO_PERF(vdev));
}

static void set_address(MemoryListener *listener, EventNotifier *notifier,
                        hwaddr address)
{
    VirtIOPerf *vperf = container_of(listener, VirtIOPerf, doorbell_listener);

    if (notifier == &vperf->doorbell) {
        vperf_device_set_doorbell(vperf->core, address, 0);
    }
}

static void doorbell_mapped(MemoryListener *listener,
                            MemoryRegionSection *section, bool match_data,
                            uint64_t data, EventNotifier *notifier)
{
    set_address(listener, notifier, section->offset_within_address_space);
}

static void doorbell_unmapped(MemoryListener *listener,
                              MemoryRegionSection *section, bool match_data,
                              uint64_t data, EventNotifier *notifier)
{
    set_address(listener, notifier, 0);
}

bool virtio_perf_doorbell_init(VirtIOPerf *vperf, Error **errp)
{
    int ret = event_notifier_init(&vperf->doorbell, false);

    if (ret < 0) {
        error_setg_errno(errp, -ret, "cannot create the doorbell's eventfd");
        return false;
    }
    vperf->doorbell_listener = (MemoryListener) {
        .name = "virtio-perf",
        .eventfd_add = doorbell_mapped,
        .eventfd_del = doorbell_unmapped,
    };
    memory_listener_register(&vperf->doorbell_listener, &address_space_memory);
    return true;
}

void virtio_perf_doorbell_cleanup(VirtIOPerf *vperf)
{
    virtio_perf_stop_ioeventfd(VIRTIO_DEVICE(vperf));
    memory_listener_unregister(&vperf->doorbell_listener);
    event_notifier_cleanup(&vperf->doorbell);
}
