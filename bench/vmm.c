/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "broker-client.h"
#include "vmm.h"

VPerfSession *vmm_start(unsigned vcpus)
{
    VPerfSessionConfig config = {
        .max_vcpus = vcpus,
        .kvm = true,
        .ioeventfd = true,
        .broker_path = VPERF_BROKER_SOCKET,
    };
    g_autoptr(GError) error = NULL;
    VPerfSession *session = vperf_session_new(&config,
                                              vperf_policy_load(NULL, NULL),
                                              &error);

    if (!session) {
        errx(EXIT_FAILURE, "%s", error->message);
    }
    if (vperf_session_check_broker(session) < 0) {
        errx(EXIT_FAILURE, "there is no broker");
    }
    vperf_session_set_thread(session, 0, gettid());
    return session;
}

struct virtio_perf_response vmm_request(VPerfSession *session,
                                        struct virtio_perf_request request)
{
    struct virtio_perf_response response;

    vperf_session_request(session, &request, sizeof(request), &response);
    if (response.status) {
        errx(EXIT_FAILURE, "%s", response.reason);
    }
    return response;
}

void vmm_attach(VPerfSession *session, unsigned vcpu)
{
    struct virtio_perf_request request = { VIRTIO_PERF_OP_ATTACH,
                                           .payload = { 0 } };

    request.attach.vcpu = request.attach.pair = vcpu;
    vmm_request(session, request);
}

unsigned vmm_open(VPerfSession *session, uint64_t config, uint32_t flags)
{
    struct virtio_perf_request request = { VIRTIO_PERF_OP_OPEN,
                                           .payload = { 0 } };

    request.open = (VPerfEvent) {
        .type = VIRTIO_PERF_TYPE_HARDWARE,
        .flags = flags | VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL,
        .config = config,
    };
    return vmm_request(session, request).open.counter;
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
