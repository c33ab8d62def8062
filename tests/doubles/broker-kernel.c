/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker-kernel.h"
#include "filler.h"
#include "host/host.h"
#include "supervisor.h"

struct FillerVm {
    unsigned vcpus;
    int bound[VIRTIO_PERF_MAX_COUNTERS];
};

static int live_vms, bound_events;

int double_live_vms(void)
{
    return g_atomic_int_get(&live_vms);
}

int double_bound_events(void)
{
    return g_atomic_int_get(&bound_events);
}

void vperf_host_probe(VPerfHost *host)
{
    *host = (VPerfHost) {
        .slots = DOUBLE_SLOTS,
        .core_types = DOUBLE_CORE_TYPES,
        .model = DOUBLE_MODEL,
    };
}

uint32_t vperf_host_fit(const VPerfHost *host, const VPerfFit *fit)
{
    g_assert_cmpuint(fit->count, <=, VPERF_MAX_FIT);
    for (unsigned i = 0; i < fit->count; i++) {
        g_assert_true(vperf_event_is_valid(&fit->events[i]));
    }
    return (1U << MIN(fit->count, DOUBLE_SLOTS)) - 1;
}

VPerfRoom vperf_host_room(const VPerfHost *host, VPerfBeside beside)
{
    return (VPerfRoom) { DOUBLE_SLOTS };
}

VPerfRoom supervisor_room_beside_pinned(const VPerfHost *host)
{
    return vperf_host_room(host, VPERF_BESIDE_PINNED);
}

void supervisor_follow_cgroup(void)
{
}

int vperf_host_open(const VPerfHost *host, const VPerfEvent *event,
                    unsigned part, pid_t thread, GError **error)
{
    OpenedEvent opened = { *event, part, thread };
    int fd = memfd_create("event", MFD_CLOEXEC);

    g_assert_true(vperf_event_is_valid(event));
    g_assert_cmpuint(part, <, vperf_host_parts(host, event));
    g_assert_cmpint(thread, >, 0);
    g_assert_cmpint(pwrite(fd, &opened, sizeof(opened), 0), ==, sizeof(opened));
    return fd;
}

int filler_open_batching(const VPerfHost *host, const VPerfEvent *event,
                         unsigned counter, pid_t thread, GError **error)
{
    g_assert_cmpuint(counter, <, VIRTIO_PERF_MAX_COUNTERS);
    g_assert_cmpuint(vperf_host_parts(host, event), ==, 1);
    return vperf_host_open(host, event, 0, thread, error);
}

/* This host has no tracepoints. */
int vperf_perf_event_open(const struct perf_event_attr *attr, pid_t thread,
                          int cpu, int group_fd)
{
    errno = ENOENT;
    return -1;
}

int filler_create_pages(unsigned vcpus, GError **error)
{
    int fd = memfd_create("pages", MFD_CLOEXEC);

    g_assert_cmpuint(vcpus, >, 0);
    g_assert_no_errno(ftruncate(fd, VPERF_PAGES_SIZE(vcpus)));
    return fd;
}

FillerVm *filler_vm_new(unsigned vcpus, int pages_fd, GError **error)
{
    struct stat file;
    FillerVm *vm;

    g_assert_no_errno(fstat(pages_fd, &file));
    if (file.st_size != VPERF_PAGES_SIZE(vcpus)) {
        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_INVALID, "not pages");
        return NULL;
    }
    vm = g_new0(FillerVm, 1);
    vm->vcpus = vcpus;
    g_atomic_int_inc(&live_vms);
    return vm;
}

void filler_vm_free(FillerVm *vm)
{
    for (unsigned counter = 0; counter < VIRTIO_PERF_MAX_COUNTERS; counter++) {
        filler_unbind_counter(vm, counter);
    }
    g_atomic_int_add(&live_vms, -1);
    g_free(vm);
}

bool filler_bind_vcpu(FillerVm *vm, unsigned vcpu, int thread_pidfd,
                      GError **error)
{
    g_assert_cmpuint(vcpu, <, vm->vcpus);
    g_assert_no_errno(fcntl(thread_pidfd, F_GETFD));
    return true;
}

bool filler_bind_event(FillerVm *vm, unsigned vcpu, unsigned counter,
                       unsigned part, int fd, GError **error)
{
    g_assert_cmpuint(vcpu, <, vm->vcpus);
    g_assert_cmpuint(counter, <, VIRTIO_PERF_MAX_COUNTERS);
    g_assert_cmpuint(part, <, VPERF_MAX_CORE_TYPES);
    g_assert_no_errno(fcntl(fd, F_GETFD));
    vm->bound[counter]++;
    g_atomic_int_inc(&bound_events);
    return true;
}

void filler_unbind_counter(FillerVm *vm, unsigned counter)
{
    g_assert_cmpuint(counter, <, VIRTIO_PERF_MAX_COUNTERS);
    g_atomic_int_add(&bound_events, -vm->bound[counter]);
    vm->bound[counter] = 0;
}
