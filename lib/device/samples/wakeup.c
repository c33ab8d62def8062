/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * How an overflow gets the attention of its vCPU's thread.
 *
 * A sampler starts with a signal, which works for every event. One that counts
 * only in the guest changes to io_uring at its first sample, since that is
 * cheaper. Where a signal cannot stop the vCPU, the main loop watches the
 * rings.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "internal.h"

static void set_file_flags(const VPerfHostCounter *counter, int flags)
{
    for (unsigned part = 0; part < counter->parts; part++) {
        fcntl(counter->fds[part], F_SETFL, flags);
    }
}

/* Sends the samples of all parts to the first one's ring. Sets errno. */
static bool route(VPerfSamples *samples, const VPerfHostCounter *counter,
                  pid_t thread)
{
    struct epoll_event watch = { .events = EPOLLIN | EPOLLET };
    int signal = samples->vm->config.sample_signal;

    for (unsigned part = 0; part < counter->parts; part++) {
        int fd = counter->fds[part];

        if ((part && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, counter->fds[0])) ||
            (signal && !vperf_signal_overflows(fd, thread, signal))) {
            return false;
        }
    }
    return signal || !epoll_ctl(samples->epoll_fd, EPOLL_CTL_ADD,
                                counter->fds[0], &watch);
}

VPerfSampler *vperf_sampler_new(VPerfSamples *samples,
                                VPerfHostCounter *counter, pid_t thread,
                                uint64_t min_period, GError **error)
{
    /* One page is enough, since each sample is taken as it comes. */
    VPerfRing *ring = vperf_ring_map(counter->fds[0], getpagesize());
    VPerfSampler *sampler;

    if (!ring) {
        vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                   "the host cannot lock memory for "
                   "samples (%s); raise QEMU's RLIMIT_MEMLOCK",
                   g_strerror(errno));
        return NULL;
    }
    if (!route(samples, counter, thread)) {
        vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                   "the host cannot route its samples (%s)", g_strerror(errno));
        vperf_ring_unmap(ring);
        return NULL;
    }
    sampler = g_new(VPerfSampler, 1);
    *sampler = (VPerfSampler) {
        .counter = counter,
        .ring = ring,
        .min_period = min_period,
        .programmed = VPERF_PERIOD_NEVER,
        /* Other events can overflow outside KVM_RUN, and need the signal. */
        .may_use_uring = samples->vm->config.sample_signal &&
                         counter->event.flags & (VIRTIO_PERF_EVENT_USER |
                                                 VIRTIO_PERF_EVENT_KERNEL),
    };
    return sampler;
}

void vperf_sampler_free(VPerfSamples *samples, VPerfSampler *sampler)
{
    samples->vm->descriptors -= sampler->uring != NULL;
    g_clear_pointer(&sampler->uring, vperf_uring_free);
    vperf_ring_unmap(sampler->ring);
    g_free(sampler);
}

void vperf_sampler_rearm(VPerfSamples *samples, VPerfSampler *sampler)
{
    VPerfVm *vm = samples->vm;

    if (sampler->uring) {
        if (!vperf_uring_acknowledge(sampler->uring)) {
            set_file_flags(sampler->counter, O_ASYNC);
        }
    } else if (sampler->may_use_uring &&
               vm->descriptors < vm->max_descriptors) {
        sampler->may_use_uring = false;
        sampler->uring = vperf_uring_watch(sampler->counter->fds[0]);
        if (sampler->uring) {
            set_file_flags(sampler->counter, 0);
            vm->descriptors++;
        }
    }
}
