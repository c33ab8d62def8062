/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Keeps the list of QEMUs in step with /proc. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common/common.h"
#include "internal.h"

/* The links of a "task" directory are its threads, "." and "..". */
#define OTHER_LINKS 2
/* QEMU has at least an RCU thread. Its forked helpers and zombies do not. */
#define MIN_THREADS 2
/* Finds a thread that replaced another, which leaves their number the same. */
#define RESCAN_TIME (30 * G_TIME_SPAN_SECOND)

typedef struct Process {
    ino_t inode;            /* differs once the pid is reused */
    unsigned listed;        /* the last refresh that saw it */
    bool kernel_thread;
    bool is_passt;          /* it makes connections for a guest */
    /* The rest is a QEMU's. */
    Vm *vm;
    int directory;
    nlink_t links;
    int64_t scanned_at;
} Process;

struct Vms {
    VmsListener listener;
    void *opaque;
    DIR *proc;
    int proc_fd;
    unsigned refreshes;
    GHashTable *processes;  /* by pid */
    GHashTable *workers;    /* vhost kernel threads' owners, by their own pid */
    bool workers_changed;
    GPtrArray *list;
};

Vms *vms_new(const VmsListener *listener, void *opaque, GError **error)
{
    DIR *proc = access("/proc/self", F_OK) ? NULL : opendir("/proc");
    Vms *vms;

    if (!proc) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno),
                    "cannot look for guests: %s; mount /proc",
                    g_strerror(errno));
        return NULL;
    }
    vms = g_new0(Vms, 1);
    vms->listener = listener ? *listener : (VmsListener) {};
    vms->opaque = opaque;
    vms->proc = proc;
    vms->proc_fd = dirfd(proc);
    vms->processes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    vms->workers = g_hash_table_new(NULL, NULL);
    vms->list = g_ptr_array_new();
    return vms;
}

static void remove_vm(Vms *vms, Process *process)
{
    Vm *vm = g_steal_pointer(&process->vm);

    g_ptr_array_remove(vms->list, vm);
    if (vms->listener.removed) {
        vms->listener.removed(vms->opaque, vm);
    }
    close(process->directory);
    g_array_unref(vm->threads);
    g_free(vm->name);
    g_free(vm->uuid);
    g_free(vm);
}

static gboolean forget_if_gone(void *pid, void *value, void *opaque)
{
    Process *process = value;
    Vms *vms = opaque;

    if (process->listed == vms->refreshes) {
        return FALSE;
    }
    if (process->vm) {
        remove_vm(vms, process);
    }
    vms->workers_changed |= g_hash_table_remove(vms->workers, pid);
    return TRUE;
}

void vms_free(Vms *vms)
{
    vms->refreshes++;
    g_hash_table_foreach_remove(vms->processes, forget_if_gone, vms);
    g_hash_table_unref(vms->processes);
    g_hash_table_unref(vms->workers);
    g_ptr_array_unref(vms->list);
    closedir(vms->proc);
    g_free(vms);
}

/* 0 if it has gone, or never was a QEMU that runs a guest. */
static nlink_t task_links(int directory)
{
    struct stat status;

    return !fstatat(directory, "task", &status, 0) &&
           status.st_nlink >= OTHER_LINKS + MIN_THREADS ? status.st_nlink : 0;
}

static void add_vm(Vms *vms, Process *process, const char *entry, pid_t pid)
{
    int directory = openat(vms->proc_fd, entry,
                           O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    Vm *vm;

    if (directory < 0) {
        return;
    }
    if (!task_links(directory) || fstat(directory, &status)) {
        close(directory);
        return;
    }
    vm = g_new0(Vm, 1);
    vm->pid = pid;
    vm->uid = status.st_uid;
    vm->threads = g_array_new(false, false, sizeof(VmThread));
    vm_read_identity(vm, directory);
    process->vm = vm;
    process->directory = directory;
    process->links = 0;
    g_ptr_array_add(vms->list, vm);
}

static void examine_kernel_thread(Vms *vms, Process *process, const char *entry,
                                  pid_t pid)
{
    TaskStat stat;
    pid_t owner;

    /* A new one has its parent's name for a moment. */
    if (!task_stat_read(vms->proc_fd, entry, &stat) ||
        !stat.kernel_thread || g_str_equal(stat.name, "kthreadd")) {
        return;
    }
    process->kernel_thread = true;
    owner = task_vhost_owner(&stat);
    if (owner) {
        g_hash_table_insert(vms->workers, GINT_TO_POINTER(pid),
                            GINT_TO_POINTER(owner));
        vms->workers_changed = true;
    }
}

/* Any process may yet exec QEMU, so this is asked again at each refresh. */
static void examine(Vms *vms, Process *process, const char *entry, pid_t pid)
{
    g_autofree char *link = g_strconcat(entry, "/exe", NULL);
    char path[PATH_MAX];
    ssize_t size = readlinkat(vms->proc_fd, link, path, sizeof(path) - 1);
    const char *program;

    if (size < 0) {
        examine_kernel_thread(vms, process, entry, pid);
        return;
    }
    path[size] = '\0';
    program = strrchr(path, '/') ?: "";
    process->is_passt = g_str_has_prefix(program, "/passt");
    if (g_str_has_prefix(program, "/qemu-system-") ||
        g_str_has_prefix(program, "/qemu-kvm")) {
        add_vm(vms, process, entry, pid);
    }
}

static void list_processes(Vms *vms)
{
    const struct dirent *entry;

    rewinddir(vms->proc);
    while ((entry = readdir(vms->proc))) {
        pid_t pid = g_ascii_strtoull(entry->d_name, NULL, 10);
        void *key = GINT_TO_POINTER(pid);
        Process *process = g_hash_table_lookup(vms->processes, key);

        if (!pid) {
            continue;
        }
        if (!process) {
            process = g_new0(Process, 1);
            g_hash_table_insert(vms->processes, key, process);
        }
        if (process->kernel_thread && process->inode != entry->d_ino) {
            process->kernel_thread = false;
            vms->workers_changed |= g_hash_table_remove(vms->workers, key);
        }
        process->inode = entry->d_ino;
        process->listed = vms->refreshes;
        if (!process->vm && !process->kernel_thread) {
            examine(vms, process, entry->d_name, pid);
        }
    }
}

static void add_kernel_workers(Vms *vms, Vm *vm)
{
    GHashTableIter iter;
    void *pid, *owner;

    g_hash_table_iter_init(&iter, vms->workers);
    while (g_hash_table_iter_next(&iter, &pid, &owner)) {
        VmThread worker = {
            .tid = GPOINTER_TO_INT(pid),
            .tgid = GPOINTER_TO_INT(pid),
            .role = VM_ROLE_VHOST,
            .vcpu = -1,
            .has_settled = true,
        };

        if (vm_find_thread(vm->threads, GPOINTER_TO_INT(owner))) {
            g_array_append_val(vm->threads, worker);
        }
    }
}

static bool same_threads(const GArray *a, const GArray *b)
{
    for (unsigned i = 0; i < a->len && a->len == b->len; i++) {
        const VmThread *first = &g_array_index(a, VmThread, i);
        const VmThread *second = &g_array_index(b, VmThread, i);

        if (first->tid != second->tid || first->role != second->role ||
            first->vcpu != second->vcpu) {
            return false;
        }
    }
    return a->len == b->len;
}

/* Returns whether the VM is still there. */
static bool update_vm(Vms *vms, Process *process, int64_t now)
{
    nlink_t links = task_links(process->directory);
    bool is_new = !process->links;
    g_autoptr(GArray) before = NULL;
    Vm *vm = process->vm;

    if (!links && !is_new) {
        remove_vm(vms, process);
        return false;
    }
    if (!is_new && links == process->links && vm_has_settled(vm) &&
        !vms->workers_changed && now < process->scanned_at + RESCAN_TIME) {
        return true;
    }
    process->links = MAX(links, OTHER_LINKS);
    process->scanned_at = now;
    before = vm_scan_threads(vm, process->directory);
    add_kernel_workers(vms, vm);

    if (is_new && vms->listener.added) {
        vms->listener.added(vms->opaque, vm);
    } else if (!is_new && vms->listener.changed &&
               !same_threads(before, vm->threads)) {
        vms->listener.changed(vms->opaque, vm, before);
    }
    return true;
}

void vms_refresh(Vms *vms)
{
    int64_t now = g_get_monotonic_time();

    vms->refreshes++;
    list_processes(vms);
    g_hash_table_foreach_remove(vms->processes, forget_if_gone, vms);
    for (unsigned i = 0; i < vms->list->len;) {
        const Vm *vm = vms->list->pdata[i];

        i += update_vm(vms, g_hash_table_lookup(vms->processes,
                                                GINT_TO_POINTER(vm->pid)), now);
    }
    vms->workers_changed = false;
}

static bool holds_socket(const char *process, ino_t inode)
{
    g_autofree char *path = g_strconcat(process, "/fd", NULL);
    g_autofree char *wanted = g_strdup_printf("socket:[%ju]", (uintmax_t)inode);
    g_autoptr(GDir) descriptors = g_dir_open(path, 0, NULL);
    const char *name;

    while (descriptors && (name = g_dir_read_name(descriptors))) {
        g_autofree char *link = g_build_filename(path, name, NULL);
        g_autofree char *target = g_file_read_link(link, NULL);

        if (!g_strcmp0(target, wanted)) {
            return true;
        }
    }
    return false;
}

static bool owns_socket(const Process *process, pid_t pid, uid_t owner,
                        ino_t inode)
{
    g_autofree char *path = g_strdup_printf("/proc/%d", pid);
    struct stat status;

    /* A QEMU may have changed its user since it was found. */
    return !stat(path, &status) && status.st_uid == owner &&
           ((process->vm && owner) || holds_socket(path, inode));
}

bool vms_own_socket(const Vms *vms, uid_t owner, ino_t inode)
{
    GHashTableIter iter;
    Process *process;
    void *pid;

    g_hash_table_iter_init(&iter, vms->processes);
    while (g_hash_table_iter_next(&iter, &pid, (void **)&process)) {
        if ((process->vm || process->is_passt) &&
            owns_socket(process, GPOINTER_TO_INT(pid), owner, inode)) {
            return true;
        }
    }
    return false;
}

bool vms_check_wanted(const Vms *vms, char *const *wanted)
{
    const GPtrArray *list = vms->list;
    bool complete = true;

    for (; *wanted; wanted++) {
        char *only[] = { *wanted, NULL };
        bool found = false;

        for (unsigned i = 0; i < list->len && !found; i++) {
            found = vm_is_wanted(list->pdata[i], only);
        }
        if (!found) {
            cli_error("no running QEMU is called \"%s\"; give its -name, its "
                      "-uuid or pid:N%s", *wanted,
                      geteuid() ? ", and run as root" : "");
            complete = false;
        }
    }
    return complete;
}
