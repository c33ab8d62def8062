/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reading this machine's own samples, and naming their tasks and functions. */
#ifndef VPERF_SYMBOLS_H
#define VPERF_SYMBOLS_H

#include <glib.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/types.h>

/* Sampling events whose rings are read as one, in time order. */

#define RING_SAMPLE_TYPE (PERF_SAMPLE_IP | PERF_SAMPLE_TID | \
                          PERF_SAMPLE_TIME | PERF_SAMPLE_CPU)

/* How a sample of that type starts. The time is CLOCK_MONOTONIC's. */
typedef struct RingSample {
    struct perf_event_header header;
    uint64_t ip;
    uint32_t pid;
    uint32_t tid;
    uint64_t time;
    uint32_t cpu;
    uint32_t reserved;
    uint64_t rest[];
} RingSample;

typedef struct RingLost {
    struct perf_event_header header;
    uint64_t id;
    uint64_t count;
} RingLost;

typedef struct Rings Rings;

Rings *rings_new(void);
void rings_free(Rings *rings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rings, rings_free)

/* Opening fails with ENODEV on those that are offline. */
int rings_possible_cpus(void);

typedef struct RingPlace {
    pid_t tid;          /* or -1, for all tasks on the CPU */
    int cpu;            /* or -1, for the thread wherever it runs */
} RingPlace;

/*
 * Opens an event, with a ring whose size is a power of two. Its samples start
 * with RingSample, or else have no time. Returns a descriptor that the Rings
 * own, or -1 with errno.
 */
int rings_open(Rings *rings, struct perf_event_attr attr, RingPlace place,
               int group_fd, size_t size, unsigned tag);

/* Stops a thread's events and drops their records. A callback may call it. */
void rings_close_thread(Rings *rings, pid_t tid);

/* An ioctl() on each event. */
void rings_control(Rings *rings, unsigned long request);

/* Becomes readable when a CPU's ring is half full. */
int rings_fd(const Rings *rings);

typedef void RingsCallback(void *opaque, const struct perf_event_header *record,
                           unsigned tag);

/* Hands over every record from before the call; those with no time last. */
void rings_drain(Rings *rings, RingsCallback *callback, void *opaque);

/* The functions of a kernel or of an ELF file, by address. */

#define SYMTAB_KERNEL "kernel"

typedef struct Symbol {
    uint64_t start;
    const char *name;
    const char *object;     /* a file's base name, a module or SYMTAB_KERNEL */
    uint32_t size;
    uint32_t id:31;         /* the caller's; 0 at first */
    uint32_t in_kernel:1;
} Symbol;

typedef struct Symtab Symtab;

Symtab *symtab_new(const char *object, bool in_kernel);
void symtab_free(Symtab *symtab);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Symtab, symtab_free)

/* Each fills an empty table. An ELF file's addresses are offsets in it. */
bool symtab_read_kallsyms(Symtab *symtab, const char *path, GError **error);
void symtab_read_elf(Symtab *symtab, int fd);

/* An address outside all functions gives one that is named "[OBJECT]". */
Symbol *symtab_find(Symtab *symtab, uint64_t address);

/* Demangled, without parameters. */
char *symbol_name(const Symbol *symbol);

/* This machine's tasks, with their names and code, as perf's records tell. */

typedef struct Tasks Tasks;

/* Takes the kernel's table. What began before the records comes from /proc. */
Tasks *tasks_new(Symtab *kernel);
void tasks_free(Tasks *tasks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tasks, tasks_free)

/* Asks for the records that tasks_update() needs. */
void tasks_prepare(struct perf_event_attr *attr);

/* A PERF_RECORD_FORK or PERF_RECORD_EXIT. */
typedef struct TaskRecord {
    struct perf_event_header header;
    uint32_t pid, parent_pid;
    uint32_t tid, parent_tid;
} TaskRecord;

/* Takes records of any type, in the order of their times. */
void tasks_update(Tasks *tasks, const struct perf_event_header *record);

/*
 * The process that a record adds to, or 0. The caller may leave out those of
 * processes that it has not asked about yet, at the price of a look in /proc.
 */
pid_t tasks_described_by(const struct perf_event_header *record);

/* Forgets the tasks that had ended before the previous call. */
void tasks_sweep(Tasks *tasks);

/* A thread's name, until the next update; "" if there is no telling. */
const char *tasks_name(Tasks *tasks, pid_t tid);

/* Reads all of a process's symbols now, rather than at their first samples. */
void tasks_preload(Tasks *tasks, pid_t pid);

static inline bool is_kernel_address(uint64_t address)
{
    return (int64_t)address < 0;
}

/*
 * Turns a call chain, with or without perf's markers, into at most as many
 * symbols, and returns their number. They last as long as the Tasks.
 */
unsigned tasks_resolve(Tasks *tasks, pid_t pid, const uint64_t *chain,
                       unsigned length, Symbol **symbols);

#endif
