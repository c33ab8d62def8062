/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "filler-maps.h"
#include "filler.bpf.skel.h"
#include "filler.h"
#include "host/host.h"

#define PAGES_NAME "vperf_pages"
#define PAGES_FLAGS (BPF_F_MMAPABLE | BPF_F_INNER_MAP)

struct FillerVm {
    uint64_t generation;
    uint32_t index;
    unsigned vcpus;
    /* Closing it, even by dying, makes the array let go of its events. */
    int events_fd;
};

static struct filler_bpf *program;
static int load_errno;
static bool can_batch;

/* Guards what follows, and the program's generations. */
static GMutex lock;
static bool index_taken[FILLER_MAX_VMS];
static uint64_t last_generation;
static unsigned vm_count;
static int idle_event_fd;

static bool fail(GError **error, const char *action, int cause,
                 const char *advice)
{
    return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                      "the broker cannot %s: %s; %s", action, g_strerror(cause),
                      advice);
}

static bool check_loaded(GError **error)
{
    return program ||
           fail(error, "load its BPF program", load_errno,
                "it needs CAP_BPF, CAP_PERFMON, and Linux 6.9 with BTF");
}

bool filler_load(GError **error)
{
    uint64_t max_stack = 0;

    program = filler_bpf__open_and_load();
    load_errno = errno;
    /* The program knows the host by its stack. Loading it has fixed this. */
    vperf_read_number("/proc/sys/kernel/perf_event_max_stack", &max_stack);
    can_batch = program && max_stack;
    return check_loaded(error);
}

static void detach(void)
{
    g_clear_pointer(&program->links.vperf_hvc, bpf_link__destroy);
    g_clear_pointer(&program->links.vperf_mmio, bpf_link__destroy);
    g_clear_pointer(&program->links.vperf_fast_mmio, bpf_link__destroy);
}

static bool attach_one(const struct bpf_program *doorbell,
                       struct bpf_link **link, GError **error)
{
    *link = bpf_program__attach(doorbell);
    if (!*link) {
        fail(error, "attach to KVM's tracepoints", errno, "load KVM");
        detach();
    }
    return *link;
}

/* Only while a VM needs it: it costs other VMs time, and pins KVM's module. */
static bool attach(GError **error)
{
#ifdef __aarch64__
    return attach_one(program->progs.vperf_hvc, &program->links.vperf_hvc,
                      error);
#else
    return attach_one(program->progs.vperf_mmio, &program->links.vperf_mmio,
                      error) &&
           attach_one(program->progs.vperf_fast_mmio,
                      &program->links.vperf_fast_mmio, error);
#endif
}

int filler_open_batching(const VPerfHost *host, const VPerfEvent *event,
                         unsigned counter, pid_t thread, GError **error)
{
    bool user_only = !(event->flags & VIRTIO_PERF_EVENT_KERNEL);
    int fd;

    if (!can_batch) {
        return vperf_host_open(host, event, 0, thread, error);
    }
    fd = vperf_host_open_unfiltered(host, event, counter |
                                    (user_only ? FILLER_TAG_USER_ONLY : 0),
                                    thread, error);
    /* Unlike a link, this cannot be undone, and it outlives the broker. */
    if (fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_BPF,
                         bpf_program__fd(program->progs.vperf_overflow))) {
        fail(error, "filter the event's samples", errno, "restart it");
        close(fd);
        return -1;
    }
    return fd;
}

/*
 * A second after its last event on a task, Linux unhooks perf from the
 * scheduler. The next open then waits for an RCU grace period, and so would
 * each run of perf in a guest. If this fails, only that time is lost.
 */
static int open_idle_event(void)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .disabled = 1,
    };

    return vperf_perf_event_open(&attr, getpid(), -1, -1);
}

static bool take_index(FillerVm *vm, GError **error)
{
    VPERF_LOCK_GUARD(&lock);

    if (vm_count == FILLER_MAX_VMS) {
        return fail(error, "fill another VM's pages", ENOSPC, "stop some VMs");
    }
    if (vm_count == 0) {
        if (!attach(error)) {
            return false;
        }
        idle_event_fd = open_idle_event();
    }
    while (index_taken[vm->index]) {
        vm->index++;
    }
    index_taken[vm->index] = true;
    vm->generation = program->bss->generations[vm->index] = ++last_generation;
    vm_count++;
    return true;
}

static void release_index(const FillerVm *vm)
{
    VPERF_LOCK_GUARD(&lock);

    index_taken[vm->index] = false;
    if (--vm_count == 0) {
        detach();
        vperf_close(&idle_event_fd);
    }
}

static unsigned page_count(unsigned vcpus)
{
    return VPERF_PAGES_SIZE(vcpus) / sizeof(VPerfPage);
}

int filler_create_pages(unsigned vcpus, GError **error)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = PAGES_FLAGS);
    int fd;

    if (!check_loaded(error)) {
        return -1;
    }
    fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, PAGES_NAME, sizeof(uint32_t),
                        sizeof(VPerfPage), page_count(vcpus), &options);
    if (fd < 0) {
        fail(error, "allocate counter pages", errno, "give it more memory");
        return -1;
    }
    return fd;
}

/* The kernel checks the rest, against the template in filler.bpf.c. */
static bool are_pages(int fd, unsigned vcpus)
{
    struct bpf_map_info info = { 0 };
    uint32_t size = sizeof(info);

    return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR &&
           !bpf_obj_get_info_by_fd(fd, &info, &size) &&
           info.max_entries == page_count(vcpus) &&
           g_str_equal(info.name, PAGES_NAME);
}

/* Returns 0, or the errno. */
static void *install_events(void *opaque)
{
    FillerVm *vm = opaque;

    return GINT_TO_POINTER(
        -bpf_map_update_elem(bpf_map__fd(program->maps.vm_events), &vm->index,
                             &vm->events_fd, BPF_ANY));
}

/*
 * The guest's first perf_event_open() waits for this, and each update waits
 * for an RCU grace period. Side by side, the two share one. Sets errno.
 */
static bool install_maps(FillerVm *vm, int pages_fd)
{
    int pages_errno, events_errno;
    GThread *helper;

    vm->events_fd = bpf_map_create(BPF_MAP_TYPE_PERF_EVENT_ARRAY,
                                   "vperf_events", sizeof(uint32_t),
                                   sizeof(uint32_t),
                                   filler_event_index(vm->vcpus, 0, 0), NULL);
    if (vm->events_fd < 0) {
        return false;
    }
    helper = g_thread_try_new(NULL, install_events, vm, NULL);
    pages_errno = -bpf_map_update_elem(bpf_map__fd(program->maps.vm_pages),
                                       &vm->index, &pages_fd, BPF_ANY);
    events_errno = GPOINTER_TO_INT(helper ? g_thread_join(helper)
                                          : install_events(vm));
    errno = pages_errno ?: events_errno;
    return !errno;
}

FillerVm *filler_vm_new(unsigned vcpus, int pages_fd, GError **error)
{
    FillerVm *vm;

    if (!check_loaded(error)) {
        return NULL;
    }
    if (!are_pages(pages_fd, vcpus)) {
        vperf_fail(error, VIRTIO_PERF_S_INVALID,
                   "the descriptor is not a broker's pages for %u vCPUs",
                   vcpus);
        return NULL;
    }

    vm = g_new0(FillerVm, 1);
    vm->vcpus = vcpus;
    if (!take_index(vm, error)) {
        g_free(vm);
        return NULL;
    }
    if (!install_maps(vm, pages_fd)) {
        fail(error, "set up the VM's BPF maps", errno, "give it more memory");
        filler_vm_free(vm);
        return NULL;
    }
    return vm;
}

void filler_vm_free(FillerVm *vm)
{
    /*
     * Each of these waits for running programs, so that none of them can take
     * the next VM at this index for its own.
     */
    program->bss->generations[vm->index] = 0;
    bpf_map_delete_elem(bpf_map__fd(program->maps.vm_pages), &vm->index);
    bpf_map_delete_elem(bpf_map__fd(program->maps.vm_events), &vm->index);
    vperf_close(&vm->events_fd);
    release_index(vm);
    g_free(vm);
}

bool filler_bind_vcpu(FillerVm *vm, unsigned vcpu, int thread_pidfd,
                      GError **error)
{
    FillerBinding binding = {
        .generation = vm->generation,
        .vm = vm->index,
        .vcpu = vcpu,
        .batch = VPERF_BATCH_INDEX(vm->vcpus, vcpu),
    };

    return !bpf_map_update_elem(bpf_map__fd(program->maps.bindings),
                                &thread_pidfd, &binding, BPF_ANY) ||
           fail(error, "mark a vCPU's thread", errno, "restart it");
}

bool filler_bind_event(FillerVm *vm, unsigned vcpu, unsigned counter,
                       unsigned part, int fd, GError **error)
{
    uint32_t index = filler_event_index(vcpu, counter, part);

    return !bpf_map_update_elem(vm->events_fd, &index, &fd, BPF_ANY) ||
           fail(error, "take the event", errno, "pass it a perf event");
}

void filler_unbind_counter(FillerVm *vm, unsigned counter)
{
    for (unsigned vcpu = 0; vcpu < vm->vcpus; vcpu++) {
        for (unsigned part = 0; part < VPERF_MAX_CORE_TYPES; part++) {
            uint32_t index = filler_event_index(vcpu, counter, part);

            bpf_map_delete_elem(vm->events_fd, &index);
        }
    }
}
