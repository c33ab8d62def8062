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
#include "supervisor.h"

#define PAGES_NAME "vperf_pages"
#define PAGES_FLAGS (BPF_F_MMAPABLE | BPF_F_INNER_MAP)

struct FillerVm {
    unsigned vcpus;
    /* Closing it, even by dying, makes the array let go of its events. */
    int events_fd;
};

static struct filler_bpf *program;
static int load_errno;
static bool can_batch;

/* A worker's own. In the supervisor, these are the newest worker's. */
static uint32_t vm_index;
static uint64_t vm_generation;

/* The supervisor's: */
static unsigned vm_count;
static int idle_event_fd = -1;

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

static void drop_links(void)
{
    if (!program) {
        return;
    }
    g_clear_pointer(&program->links.vperf_hvc, bpf_link__destroy);
    g_clear_pointer(&program->links.vperf_mmio, bpf_link__destroy);
    g_clear_pointer(&program->links.vperf_fast_mmio, bpf_link__destroy);
    vperf_close(&idle_event_fd);
}

static bool attach_one(const struct bpf_program *doorbell,
                       struct bpf_link **link)
{
    *link = bpf_program__attach(doorbell);
    return *link;
}

/* Sets errno. */
static bool make_links(void)
{
#ifdef __aarch64__
    return attach_one(program->progs.vperf_hvc, &program->links.vperf_hvc);
#else
    return attach_one(program->progs.vperf_mmio, &program->links.vperf_mmio) &&
           attach_one(program->progs.vperf_fast_mmio,
                      &program->links.vperf_fast_mmio);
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

/* Only while a VM needs it: it costs other VMs time, and pins KVM's module. */
int filler_attach(void)
{
    if (!vm_count) {
        int cause = !program ? load_errno : make_links() ? 0 : errno;

        if (cause) {
            drop_links();
            return cause;
        }
        idle_event_fd = open_idle_event();
    }
    vm_count++;
    return 0;
}

/*
 * Each deletion waits for running programs, so that none of them can take the
 * next VM at this index for its own.
 */
static void clear_place(uint32_t index)
{
    program->bss->generations[index] = 0;
    bpf_map_delete_elem(bpf_map__fd(program->maps.vm_pages), &index);
    bpf_map_delete_elem(bpf_map__fd(program->maps.vm_events), &index);
}

void filler_detach(unsigned place)
{
    /* The worker has done this, unless it was killed. */
    clear_place(place);
    if (--vm_count == 0) {
        drop_links();
    }
}

void filler_give_place(unsigned place)
{
    vm_index = place;
    vm_generation++;
}

void filler_enter_worker(void)
{
    drop_links();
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
        -bpf_map_update_elem(bpf_map__fd(program->maps.vm_events), &vm_index,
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
                                       &vm_index, &pages_fd, BPF_ANY);
    events_errno = GPOINTER_TO_INT(helper ? g_thread_join(helper)
                                          : install_events(vm));
    errno = pages_errno ?: events_errno;
    return !errno;
}

FillerVm *filler_vm_new(unsigned vcpus, int pages_fd, GError **error)
{
    FillerVm *vm;
    int cause;

    if (!check_loaded(error)) {
        return NULL;
    }
    if (!are_pages(pages_fd, vcpus)) {
        vperf_fail(error, VIRTIO_PERF_S_INVALID,
                   "the descriptor is not a broker's pages for %u vCPUs",
                   vcpus);
        return NULL;
    }

    cause = supervisor_attach_filler();
    if (cause) {
        fail(error, "attach to KVM's tracepoints", cause, "load KVM");
        return NULL;
    }

    vm = g_new0(FillerVm, 1);
    vm->vcpus = vcpus;
    program->bss->generations[vm_index] = vm_generation;
    if (!install_maps(vm, pages_fd)) {
        fail(error, "set up the VM's BPF maps", errno, "give it more memory");
        filler_vm_free(vm);
        return NULL;
    }
    return vm;
}

void filler_vm_free(FillerVm *vm)
{
    clear_place(vm_index);
    vperf_close(&vm->events_fd);
    g_free(vm);
}

bool filler_bind_vcpu(FillerVm *vm, unsigned vcpu, int thread_pidfd,
                      GError **error)
{
    FillerBinding binding = {
        .generation = vm_generation,
        .vm = vm_index,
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
