/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Taking a driver's buffers from the front end, and checking them. */
#include <string.h>

#include "vm.h"

static inline size_t copy(const VPerfSegments *segments, char *data,
                          size_t size, bool to_guest)
{
    size_t done = 0;

    for (unsigned i = 0; i < segments->count && done < size; i++) {
        char *guest = segments->iov[i].iov_base;
        size_t length = MIN(segments->iov[i].iov_len, size - done);

        memcpy(to_guest ? guest : data + done, to_guest ? data + done : guest,
               length);
        done += length;
    }
    return done;
}

size_t vperf_buffer_read(const VPerfBuffer *buffer, void *data, size_t size)
{
    return copy(&buffer->readable, data, size, false);
}

size_t vperf_buffer_write(VPerfBuffer *buffer, const void *data, size_t size)
{
    return copy(&buffer->writable, (char *)data, size, true);
}

void vperf_vm_push(VPerfVm *vm, unsigned queue, VPerfBuffer *buffer,
                   const void *data, size_t size)
{
    VPERF_FRONTEND(vm, push, queue, buffer,
                   vperf_buffer_write(buffer, data, size));
}

bool vperf_vm_pop_message(VPerfVm *vm, unsigned queue, size_t response_size,
                          VPerfMessage *message)
{
    VPerfBuffer *buffer = VPERF_FRONTEND(vm, pop, queue);

    if (!buffer) {
        return false;
    }
    if (buffer->writable.size < sizeof(uint32_t)) {
        VPERF_FRONTEND(vm, drop, queue, buffer,
                       "a request has no room for its status");
        return false;
    }
    *message = (VPerfMessage) {
        .buffer = buffer,
        .request.payload = { 0 },
        .size = buffer->writable.size < response_size ? 0
                                                      : buffer->readable.size,
    };
    vperf_buffer_read(buffer, &message->request, sizeof(message->request));
    return true;
}

VPerfBuffer *vperf_vm_pop_writable(VPerfVm *vm, unsigned queue, size_t size)
{
    unsigned noticeq = VIRTIO_PERF_VQ_AGENT_NOTICE(vm->config.max_vcpus);
    VPerfBuffer *buffer = VPERF_FRONTEND(vm, pop, queue);

    if (buffer && (buffer->readable.count || buffer->writable.size < size)) {
        VPERF_FRONTEND(vm, drop, queue, buffer,
                       queue == noticeq ? "a notice buffer is too small" :
                       "an eventq buffer cannot take a record");
        return NULL;
    }
    return buffer;
}
