/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "broker/broker.h"
#include "vmm.h"

TestVm *vmm_start(unsigned vcpus)
{
    return test_vm_new((VPerfConfig) {
        .max_vcpus = vcpus,
        .has_kernel_doorbell = true,
        .broker_path = VPERF_BROKER_SOCKET,
    }, NULL);
}

struct virtio_perf_response vmm_request(TestVm *vm,
                                        struct virtio_perf_request request)
{
    struct virtio_perf_response response = test_vm_request(vm, &request,
                                                           sizeof(request));

    if (response.status) {
        errx(EXIT_FAILURE, "%s", response.reason);
    }
    return response;
}

void vmm_attach(TestVm *vm, unsigned vcpu)
{
    struct virtio_perf_request request = { VIRTIO_PERF_OP_ATTACH,
                                           .payload = { 0 } };

    request.attach.vcpu = request.attach.pair = vcpu;
    vmm_request(vm, request);
}

unsigned vmm_open(TestVm *vm, uint64_t config, uint32_t flags)
{
    struct virtio_perf_request request = { VIRTIO_PERF_OP_OPEN,
                                           .payload = { 0 } };
    unsigned counter;

    request.open = (VPerfEvent) {
        .type = VIRTIO_PERF_TYPE_HARDWARE,
        .flags = flags | VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL,
        .config = config,
    };
    counter = vmm_request(vm, request).open.counter;
    if (!vm->kernel_doorbell) {
        errx(EXIT_FAILURE, "there is no broker");
    }
    return counter;
}

static int compare(const void *a, const void *b)
{
    const uint64_t *left = a, *right = b;

    return (*left > *right) - (*left < *right);
}

void vmm_print_times(const char *name, uint64_t *times, size_t count)
{
    qsort(times, count, sizeof(*times), compare);
    printf("%s_median=%" PRIu64 "\n%s_worst=%" PRIu64 "\n", name,
           times[count / 2], name, times[count - 1]);
}
