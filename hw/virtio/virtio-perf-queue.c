/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Virtio performance monitoring device: its virtqueues */
#include "qemu/osdep.h"
#include "qemu/iov.h"
#include "virtio-perf-internal.h"

typedef struct Element {
    VirtQueueElement elem;
    VPerfBuffer buffer;
} Element;

static bool driver_is_ready(const VirtIODevice *vdev)
{
    return vdev->status & VIRTIO_CONFIG_S_DRIVER_OK;
}

static VPerfSegments segments(struct iovec *iov, unsigned count)
{
    return (VPerfSegments) { iov, count, count ? iov_size(iov, count) : 0 };
}

VPerfBuffer *virtio_perf_pop(void *opaque, unsigned queue)
{
    Element *it = !driver_is_ready(opaque) ? NULL :
                  virtqueue_pop(virtio_get_queue(opaque, queue), sizeof(*it));

    if (!it) {
        return NULL;
    }
    it->buffer.readable = segments(it->elem.out_sg, it->elem.out_num);
    it->buffer.writable = segments(it->elem.in_sg, it->elem.in_num);
    return &it->buffer;
}

void virtio_perf_push(void *opaque, unsigned queue, VPerfBuffer *buffer,
                      size_t written)
{
    g_autofree Element *it = container_of(buffer, Element, buffer);

    virtqueue_push(virtio_get_queue(opaque, queue), &it->elem, written);
}

void virtio_perf_put_back(void *opaque, unsigned queue, VPerfBuffer *buffer)
{
    g_autofree Element *it = container_of(buffer, Element, buffer);
    VirtQueue *vq = virtio_get_queue(opaque, queue);

    /* virtqueue_unpop() goes back by one descriptor, even in a packed chain. */
    virtqueue_rewind(vq, it->elem.ndescs - 1);
    it->elem.ndescs = 1;
    virtqueue_unpop(vq, &it->elem, 0);
}

void virtio_perf_drop(void *opaque, unsigned queue, VPerfBuffer *buffer,
                      const char *flaw)
{
    g_autofree Element *it = container_of(buffer, Element, buffer);

    if (flaw) {
        virtio_error(opaque, "virtio-perf: %s", flaw);
    }
    virtqueue_detach_element(virtio_get_queue(opaque, queue), &it->elem, 0);
}

bool virtio_perf_has_buffer(void *opaque, unsigned queue)
{
    return driver_is_ready(opaque) &&
           !virtio_queue_empty(virtio_get_queue(opaque, queue));
}

void virtio_perf_interrupt(void *opaque, unsigned queue)
{
    virtio_notify(opaque, virtio_get_queue(opaque, queue));
}

unsigned virtio_perf_current_vcpu(void)
{
    return current_cpu ? current_cpu->cpu_index : VIRTIO_PERF_NO_VCPU;
}

static void handle_queue(VirtIODevice *vdev, VirtQueue *vq)
{
    vperf_device_notify(container_of(vdev, VirtIOPerf, parent_obj)->core,
                        virtio_get_queue_index(vq), virtio_perf_current_vcpu());
}

void virtio_perf_queues_init(VirtIOPerf *vperf)
{
    for (unsigned i = 0; vperf_device_queue_size(vperf->core, i); i++) {
        virtio_add_queue(VIRTIO_DEVICE(vperf),
                         vperf_device_queue_size(vperf->core, i), handle_queue);
    }
}

void virtio_perf_queues_cleanup(VirtIOPerf *vperf)
{
    for (unsigned i = 0; vperf_device_queue_size(vperf->core, i); i++) {
        virtio_del_queue(VIRTIO_DEVICE(vperf), i);
    }
}

/*
 * Some releases give every queue the largest size, whatever its device asked
 * for. A driver would then spend over 100 KiB on each vCPU's rings, and other
 * releases would refuse the VM's migration stream.
 */
void virtio_perf_limit_queues(VirtIOPerf *vperf)
{
    VirtIODevice *vdev = VIRTIO_DEVICE(vperf);

    for (unsigned i = 0; vperf_device_queue_size(vperf->core, i); i++) {
        if (!virtio_queue_get_desc_addr(vdev, i)) {
            virtio_queue_set_num(vdev, i,
                                 MIN(vperf_device_queue_size(vperf->core, i),
                                     virtio_queue_get_num(vdev, i)));
        }
    }
}
