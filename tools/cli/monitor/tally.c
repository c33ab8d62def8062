/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Loads tally.bpf.c, tells it whose threads are whose, and reads its maps. */
#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tally.bpf.skel.h"
#include "tally.h"

/* PROC_PID_INIT_INO: the kernel's tasks carry the pids of this namespace. */
#define HOST_PID_NAMESPACE 0xeffffffc

struct Tally {
    struct tally_bpf *bpf;
    unsigned cpu_count;
    TallyAccount *accounts;
    TallyCpu *cpus;
    TallyBlame *blames;
};

static size_t map_size(const struct bpf_map *map)
{
    return (size_t)bpf_map__value_size(map) * bpf_map__max_entries(map);
}

static void *map_memory(const struct bpf_map *map)
{
    void *memory = mmap(NULL, map_size(map), PROT_READ | PROT_WRITE, MAP_SHARED,
                        bpf_map__fd(map), 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static void unmap_memory(void *memory, const struct bpf_map *map)
{
    if (memory) {
        munmap(memory, map_size(map));
    }
}

static bool attach(const struct bpf_program *program, struct bpf_link **link)
{
    *link = *link ?: bpf_program__attach(program);
    return *link;
}

/* Sets errno. */
static bool load(Tally *tally)
{
    int cpus = libbpf_num_possible_cpus();
    struct tally_bpf *bpf = cpus > 0 ? tally_bpf__open() : NULL;

    if (!bpf) {
        return false;
    }
    tally->bpf = bpf;
    tally->cpu_count = cpus;
    if (bpf_map__set_max_entries(bpf->maps.cpus, cpus) ||
        bpf_map__set_max_entries(bpf->maps.events, cpus * TALLY_MAX_EVENTS) ||
        tally_bpf__load(bpf)) {
        return false;
    }
    tally->accounts = map_memory(bpf->maps.accounts);
    tally->cpus = map_memory(bpf->maps.cpus);
    tally->blames = map_memory(bpf->maps.blames);
    return tally->accounts && tally->cpus && tally->blames &&
           attach(bpf->progs.vperf_switch, &bpf->links.vperf_switch) &&
           attach(bpf->progs.vperf_wakeup, &bpf->links.vperf_wakeup) &&
           attach(bpf->progs.vperf_migrate, &bpf->links.vperf_migrate);
}

/* G_MESSAGES_DEBUG=libbpf shows these, and so the verifier's complaints. */
static G_GNUC_PRINTF(2, 0) int log_libbpf(enum libbpf_print_level level,
                                          const char *format, va_list arguments)
{
    if (level == LIBBPF_WARN) {
        g_logv("libbpf", G_LOG_LEVEL_DEBUG, format, arguments);
    }
    return 0;
}

Tally *tally_new(GError **error)
{
    struct stat namespace;
    Tally *tally;

    if (!stat("/proc/self/ns/pid", &namespace) &&
        namespace.st_ino != HOST_PID_NAMESPACE) {
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_FAILED,
                            "cannot watch guests from a container's PID "
                            "namespace; run in the host's");
        return NULL;
    }
    libbpf_set_print(log_libbpf);
    tally = g_new0(Tally, 1);
    if (!load(tally)) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED,
                    "cannot watch the host's scheduler: %s; %s",
                    g_strerror(errno),
                    errno == EPERM ? "run as root" :
                    "the host needs Linux 6.1 or later with BPF and "
                    "CONFIG_DEBUG_INFO_BTF (G_MESSAGES_DEBUG=libbpf says "
                    "more)");
        tally_free(tally);
        return NULL;
    }
    return tally;
}

void tally_free(Tally *tally)
{
    if (tally->bpf) {
        unmap_memory(tally->accounts, tally->bpf->maps.accounts);
        unmap_memory(tally->cpus, tally->bpf->maps.cpus);
        unmap_memory(tally->blames, tally->bpf->maps.blames);
    }
    tally_bpf__destroy(tally->bpf);
    g_free(tally);
}

unsigned tally_cpus(const Tally *tally)
{
    return tally->cpu_count;
}

bool tally_watch_kvm(Tally *tally)
{
    struct tally_bpf *bpf = tally->bpf;

    return attach(bpf->progs.vperf_exit, &bpf->links.vperf_exit) &&
           attach(bpf->progs.vperf_entry, &bpf->links.vperf_entry);
}

bool tally_add_event(Tally *tally, unsigned cpu, unsigned index, int fd)
{
    uint32_t key = cpu * TALLY_MAX_EVENTS + index;
    struct tally_bpf__bss *settings = tally->bpf->bss;

    if (bpf_map_update_elem(bpf_map__fd(tally->bpf->maps.events), &key, &fd,
                            BPF_ANY)) {
        return false;
    }
    if (!memchr(settings->open_events, index, settings->open_count)) {
        settings->open_events[settings->open_count++] = index;
    }
    return true;
}

void tally_set_taking_turns(Tally *tally, bool taking_turns)
{
    tally->bpf->bss->taking_turns = taking_turns;
}

/* The others take after the first thread, as do those that we never see. */
static bool needs_entry(const VmThread *thread)
{
    return thread->role != VM_ROLE_IO || thread->tid == thread->tgid;
}

static bool has_same(const GArray *threads, const VmThread *thread)
{
    const VmThread *other = threads ? vm_find_thread(threads, thread->tid)
                                    : NULL;

    return other && other->role == thread->role;
}

bool tally_set_threads(Tally *tally, unsigned owner, const GArray *before,
                       const GArray *after)
{
    static const unsigned places[] = {
        [VM_ROLE_VCPU] = TALLY_VCPU,
        [VM_ROLE_IO] = TALLY_IO,
        [VM_ROLE_VHOST] = TALLY_VHOST,
    };
    int map = bpf_map__fd(tally->bpf->maps.threads);
    bool fits = true;

    for (unsigned i = 0; before && i < before->len; i++) {
        const VmThread *thread = &g_array_index(before, VmThread, i);

        if (needs_entry(thread) && !has_same(after, thread)) {
            bpf_map_delete_elem(map, &thread->tid);
        }
    }
    for (unsigned i = 0; after && i < after->len; i++) {
        const VmThread *thread = &g_array_index(after, VmThread, i);
        TallyThread entry = { thread->tgid, owner, places[thread->role] };

        if (needs_entry(thread) && !has_same(before, thread)) {
            fits &= !bpf_map_update_elem(map, &thread->tid, &entry, BPF_ANY);
        }
    }
    return fits;
}

void tally_flush(Tally *tally)
{
    LIBBPF_OPTS(bpf_test_run_opts, here);

    for (unsigned cpu = 0; cpu < tally->cpu_count; cpu++) {
        LIBBPF_OPTS(bpf_test_run_opts, there, .flags = BPF_F_TEST_RUN_ON_CPU,
                    .cpu = cpu);

        /* It fails for a CPU that is offline, which has nothing to flush. */
        if (g_atomic_int_get(&tally->cpus[cpu].owner) != TALLY_IDLE) {
            bpf_prog_test_run_opts(
                bpf_program__fd(tally->bpf->progs.vperf_flush_cpu), &there);
        }
    }
    bpf_prog_test_run_opts(bpf_program__fd(tally->bpf->progs.vperf_flush_waits),
                           &here);
}

const TallyAccount *tally_account(const Tally *tally, unsigned owner)
{
    return &tally->accounts[owner];
}

void tally_take_blames(Tally *tally, TallyBlameFunc *take, void *opaque)
{
    for (TallyBlame *slot = tally->blames;
         slot < tally->blames + TALLY_MAX_BLAMES; slot++) {
        TallyBlame blame;

        /* Whoever takes a slot fills in its time last. */
        if (!slot->pair || !__atomic_load_n(&slot->time, __ATOMIC_ACQUIRE)) {
            continue;
        }
        blame = *slot;
        blame.time = __atomic_exchange_n(&slot->time, 0, __ATOMIC_ACQ_REL);
        __atomic_store_n(&slot->pair, 0, __ATOMIC_RELEASE);
        take(opaque, blame.pair % TALLY_OWNERS,
             blame.pair / TALLY_OWNERS % TALLY_OWNERS, blame.name, blame.time);
    }
}
