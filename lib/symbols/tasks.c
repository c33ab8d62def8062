/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "symbols.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_SIZE 16

typedef struct Object {
    char *path;
    uint64_t inode;
    bool is_read;
    Symtab *symtab;
} Object;

typedef struct Mapping {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    Object *object;
} Mapping;

typedef struct Task {
    char name[NAME_SIZE];
    GArray *mappings;       /* a process's code, oldest first; NULL if unread */
    unsigned ended_in;      /* a sweep's number, or 0 */
} Task;

struct Tasks {
    GHashTable *tasks;      /* by thread ID */
    GHashTable *objects;    /* by device, inode and path */
    Symtab *kernel;
    Symtab *nowhere;
    unsigned sweep;
    unsigned last_end;      /* the latest Task.ended_in */
};

typedef struct MmapRecord {
    struct perf_event_header header;
    uint32_t pid, tid;
    uint64_t start, size, offset;
    uint32_t major, minor;
    uint64_t inode, generation;
    uint32_t protection, flags;
    char path[];
} MmapRecord;

typedef struct CommRecord {
    struct perf_event_header header;
    uint32_t pid, tid;
    char name[];
} CommRecord;

static void task_free(void *opaque)
{
    Task *task = opaque;

    g_clear_pointer(&task->mappings, g_array_unref);
    g_free(task);
}

static void object_free(void *opaque)
{
    Object *object = opaque;

    symtab_free(object->symtab);
    g_free(object->path);
    g_free(object);
}

Tasks *tasks_new(Symtab *kernel)
{
    Tasks *tasks = g_new0(Tasks, 1);

    tasks->tasks = g_hash_table_new_full(NULL, NULL, NULL, task_free);
    tasks->objects = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                           object_free);
    tasks->kernel = kernel;
    tasks->nowhere = symtab_new("unknown", false);
    tasks->sweep = 1;
    return tasks;
}

void tasks_free(Tasks *tasks)
{
    g_hash_table_unref(tasks->tasks);
    g_hash_table_unref(tasks->objects);
    symtab_free(tasks->kernel);
    symtab_free(tasks->nowhere);
    g_free(tasks);
}

void tasks_prepare(struct perf_event_attr *attr)
{
    attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = 1;
}

static Task *find_task(Tasks *tasks, pid_t tid)
{
    Task *task = g_hash_table_lookup(tasks->tasks, GINT_TO_POINTER(tid));

    if (!task) {
        task = g_new0(Task, 1);
        g_hash_table_insert(tasks->tasks, GINT_TO_POINTER(tid), task);
    }
    return task;
}

const char *tasks_name(Tasks *tasks, pid_t tid)
{
    Task *task;

    if (tid <= 0) {
        return tid ? "" : "swapper";
    }
    task = find_task(tasks, tid);
    if (!*task->name) {
        g_autofree char *path = g_strdup_printf("/proc/%d/comm", tid);
        g_autofree char *name = NULL;

        if (g_file_get_contents(path, &name, NULL, NULL)) {
            g_strlcpy(task->name, g_strchomp(name), sizeof(task->name));
        }
    }
    return task->name;
}

static Object *find_object(Tasks *tasks, unsigned major, unsigned minor,
                           uint64_t inode, const char *path)
{
    g_autofree char *key = g_strdup_printf("%x:%x %" PRIx64 " %s", major, minor,
                                           inode, path);
    Object *object = g_hash_table_lookup(tasks->objects, key);

    if (!object) {
        g_autofree char *name = g_path_get_basename(*path ? path : "anon");

        object = g_new0(Object, 1);
        object->path = g_strdup(path);
        object->inode = inode;
        object->is_read = !inode;
        object->symtab = symtab_new(name, false);
        g_hash_table_insert(tasks->objects, g_steal_pointer(&key), object);
    }
    return object;
}

static void add_mapping(GArray *mappings, Mapping mapping)
{
    for (unsigned i = mappings->len; i--;) {
        const Mapping *old = &g_array_index(mappings, Mapping, i);

        if (old->start >= mapping.start && old->end <= mapping.end) {
            g_array_remove_index(mappings, i);
        }
    }
    g_array_append_val(mappings, mapping);
}

static void read_mappings(Tasks *tasks, pid_t pid, GArray *mappings)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", pid);
    g_autofree char *line = NULL;
    FILE *file = fopen(path, "re");
    size_t size = 0;

    if (!file) {
        return;
    }
    while (getline(&line, &size, file) > 0) {
        unsigned major, minor;
        Mapping mapping;
        uint64_t inode;
        int name = 0;

        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*2cx%*c %" SCNx64 " %x:%x "
                   "%" SCNu64 " %n", &mapping.start, &mapping.end,
                   &mapping.offset, &major, &minor, &inode, &name) == 6) {
            mapping.object = find_object(tasks, major, minor, inode,
                                         g_strchomp(line + name));
            g_array_append_val(mappings, mapping);
        }
    }
    fclose(file);
}

static GArray *mappings_new(void)
{
    return g_array_new(false, false, sizeof(Mapping));
}

static GArray *find_mappings(Tasks *tasks, pid_t pid)
{
    Task *task = find_task(tasks, pid);

    if (!task->mappings) {
        task->mappings = mappings_new();
        read_mappings(tasks, pid, task->mappings);
    }
    return task->mappings;
}

static void note_mmap(Tasks *tasks, const MmapRecord *record)
{
    add_mapping(find_mappings(tasks, record->pid), (Mapping) {
        .start = record->start,
        .end = record->start + record->size,
        .offset = record->offset,
        .object = find_object(tasks, record->major, record->minor,
                              record->inode, record->path),
    });
}

static void note_comm(Tasks *tasks, const CommRecord *record)
{
    Task *task = find_task(tasks, record->tid);

    g_strlcpy(task->name, record->name, sizeof(task->name));
    if (record->header.misc & PERF_RECORD_MISC_COMM_EXEC) {
        g_clear_pointer(&task->mappings, g_array_unref);
        task->mappings = mappings_new();
        task->ended_in = 0;
    }
}

static void note_fork(Tasks *tasks, const TaskRecord *record)
{
    Task *child = g_new0(Task, 1);

    g_strlcpy(child->name, tasks_name(tasks, record->parent_tid),
              sizeof(child->name));
    if (record->pid != record->parent_pid) {
        child->mappings = g_array_copy(find_mappings(tasks,
                                                     record->parent_pid));
    }
    g_hash_table_insert(tasks->tasks, GINT_TO_POINTER(record->tid), child);
}

void tasks_update(Tasks *tasks, const struct perf_event_header *record)
{
    switch (record->type) {
    case PERF_RECORD_MMAP2:
        note_mmap(tasks, (const MmapRecord *)record);
        break;
    case PERF_RECORD_COMM:
        note_comm(tasks, (const CommRecord *)record);
        break;
    case PERF_RECORD_FORK:
        note_fork(tasks, (const TaskRecord *)record);
        break;
    case PERF_RECORD_EXIT:
        /* It has some way to run yet. */
        find_task(tasks, ((const TaskRecord *)record)->tid)->ended_in =
            tasks->last_end = tasks->sweep;
        break;
    case PERF_RECORD_LOST:
        g_hash_table_remove_all(tasks->tasks);
        break;
    }
}

pid_t tasks_described_by(const struct perf_event_header *record)
{
    switch (record->type) {
    case PERF_RECORD_MMAP2:
        return ((const MmapRecord *)record)->pid;
    case PERF_RECORD_COMM:
        return ((const CommRecord *)record)->pid;
    case PERF_RECORD_FORK:
        return ((const TaskRecord *)record)->pid;
    default:
        return 0;
    }
}

static gboolean has_ended(void *tid, void *value, void *opaque)
{
    const Task *task = value;

    return task->ended_in && task->ended_in < ((Tasks *)opaque)->sweep;
}

void tasks_sweep(Tasks *tasks)
{
    if (tasks->last_end + 1 >= tasks->sweep) {
        g_hash_table_foreach_remove(tasks->tasks, has_ended, tasks);
    }
    tasks->sweep++;
}

/*
 * A path is its process's word, and may lead to a device or a FIFO by now: it
 * is opened for reading only once it is known to be the file that was mapped.
 */
static void read_object(Object *object, const char *path)
{
    int handle = object->is_read ? -1 : open(path, O_PATH | O_CLOEXEC);
    g_autofree char *again = g_strdup_printf("/proc/self/fd/%d", handle);
    struct stat status;
    int fd;

    if (handle < 0) {
        return;
    }
    /* An overlay may put its layer's number in the upper bits. */
    if (!fstat(handle, &status) && S_ISREG(status.st_mode) &&
        (uint32_t)status.st_ino == (uint32_t)object->inode) {
        fd = open(again, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0) {
            symtab_read_elf(object->symtab, fd);
            object->is_read = true;
            close(fd);
        }
    }
    close(handle);
}

/* The process knows a deleted file, and one in a container. It may be gone. */
static void read_symbols(const Mapping *mapping, pid_t pid)
{
    Object *object = mapping->object;
    g_autofree char *mapped =
        g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid,
                        mapping->start, mapping->end);
    g_autofree char *rooted = g_strdup_printf("/proc/%d/root%s", pid,
                                              object->path);

    read_object(object, mapped);
    read_object(object, rooted);
    read_object(object, object->path);
    object->is_read = true;
}

void tasks_preload(Tasks *tasks, pid_t pid)
{
    const GArray *mappings = find_mappings(tasks, pid);

    for (unsigned i = 0; i < mappings->len; i++) {
        const Mapping *mapping = &g_array_index(mappings, Mapping, i);

        if (!mapping->object->is_read) {
            read_symbols(mapping, pid);
        }
    }
}

/* NULL if the process has no code there. */
static Symbol *find_user_symbol(Tasks *tasks, pid_t pid, uint64_t address)
{
    const GArray *mappings = find_mappings(tasks, pid);

    for (unsigned i = mappings->len; i--;) {
        const Mapping *mapping = &g_array_index(mappings, Mapping, i);

        if (address >= mapping->start && address < mapping->end) {
            if (!mapping->object->is_read) {
                read_symbols(mapping, pid);
            }
            return symtab_find(mapping->object->symtab,
                               address - mapping->start + mapping->offset);
        }
    }
    return NULL;
}

unsigned tasks_resolve(Tasks *tasks, pid_t pid, const uint64_t *chain,
                       unsigned length, Symbol **symbols)
{
    bool is_return = false, in_user = false;
    unsigned count = 0;

    for (unsigned i = 0; i < length; i++) {
        /* A call may be the last instruction of its function. */
        uint64_t address = chain[i] - is_return;
        Symbol *symbol;

        if (chain[i] >= PERF_CONTEXT_MAX) {
            is_return = false;
            continue;
        }
        in_user |= !is_kernel_address(chain[i]);
        symbol = in_user ? find_user_symbol(tasks, pid, address)
                         : symtab_find(tasks->kernel, address);
        if (!symbol) {
            /* Past code without frame pointers, a chain holds anything. */
            if (!is_return) {
                symbols[count++] = symtab_find(tasks->nowhere, 0);
            }
            break;
        }
        symbols[count++] = symbol;
        is_return = true;
    }
    return count;
}
