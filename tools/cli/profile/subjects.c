/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Follows the guests of a recording, and their threads, as they come and go. */
#include "../common/common.h"
#include "recording.h"

/* Any user can give a VM any name, and it must not pass for another. */
static char *unique_name(Recording *recording, const Vm *vm)
{
    g_autofree char *label = vm_label(vm);
    char *name = cli_printable(label);

    while (!*name || g_hash_table_contains(recording->names, name)) {
        g_autofree char *taken = name;

        name = g_strdup_printf("%s(pid:%d)", taken, vm->pid);
    }
    g_hash_table_add(recording->names, name);
    return name;
}

static Symtab *find_kernel(const Recording *recording, const Vm *vm)
{
    const GArray *kernels = recording->options->kernels;
    Symtab *symtab = recording->guest_kernel;

    for (unsigned i = 0; i < kernels->len; i++) {
        const GuestKernel *kernel = &g_array_index(kernels, GuestKernel, i);
        char *guest[] = { kernel->guest, NULL };

        if (!kernel->guest) {
            symtab = kernel->symtab;
        } else if (vm_is_wanted(vm, guest)) {
            return kernel->symtab;
        }
    }
    return symtab;
}

static Thread *find_thread(const Recording *recording, pid_t tid)
{
    return g_hash_table_lookup(recording->threads, GINT_TO_POINTER(tid));
}

const Thread *subjects_find(const Recording *recording, pid_t pid, pid_t tid)
{
    const Thread *thread = find_thread(recording, tid);

    /* A thread that is not listed is like its process's first. */
    return thread && thread->pid == pid ? thread : find_thread(recording, pid);
}

static void remove_thread(Recording *recording, pid_t tid)
{
    Thread *thread = find_thread(recording, tid);

    if (thread) {
        active_remove_thread(recording, thread);
        g_hash_table_remove(recording->threads, GINT_TO_POINTER(tid));
    }
}

static void add_thread(Recording *recording, Subject *subject,
                       const VmThread *found)
{
    Thread *thread = find_thread(recording, found->tid);

    if (thread && thread->subject == subject && thread->vcpu == found->vcpu) {
        return;
    }
    remove_thread(recording, found->tid);
    thread = g_new(Thread, 1);
    *thread = (Thread) { subject, found->tgid, found->tid, found->vcpu };
    if (thread->vcpu >= 0) {
        thread->vcpu_label = profile_number(recording->writer, thread->vcpu);
        subject->has_new_vcpus = true;
    }
    g_hash_table_insert(recording->threads, GINT_TO_POINTER(found->tid),
                        thread);
}

static void vm_changed(void *opaque, Vm *vm, const GArray *before)
{
    if (!vm->data) {
        return;
    }
    for (unsigned i = 0; before && i < before->len; i++) {
        pid_t tid = g_array_index(before, VmThread, i).tid;

        if (!vm_find_thread(vm->threads, tid)) {
            remove_thread(opaque, tid);
        }
    }
    for (unsigned i = 0; i < vm->threads->len; i++) {
        add_thread(opaque, vm->data, &g_array_index(vm->threads, VmThread, i));
    }
}

static void vm_added(void *opaque, Vm *vm)
{
    Recording *recording = opaque;
    Subject *subject;

    /* Even a guest that is not recorded may bring a host-reserve. */
    recording->expects_devices |= recording->has_started;
    if (!vm_is_wanted(vm, recording->options->guests)) {
        return;
    }
    subject = vm->data = g_new0(Subject, 1);
    subject->vm = vm;
    subject->pid = vm->pid;
    subject->name = unique_name(recording, vm);
    subject->label = profile_text(recording->writer, subject->name);
    subject->kernel = find_kernel(recording, vm);
    g_ptr_array_add(recording->subjects, subject);
    vm_changed(recording, vm, NULL);
}

/* Its last samples may still be unread. */
static void vm_removed(void *opaque, Vm *vm)
{
    Recording *recording = opaque;
    Subject *subject = vm->data;

    recording->expects_devices |= recording->sharing.limit != RESERVE_NONE;
    if (subject) {
        subject->vm = NULL;
    }
}

bool subjects_init(Recording *recording, GError **error)
{
    static const VmsListener listener = { vm_added, vm_changed, vm_removed };

    recording->subjects = g_ptr_array_new_with_free_func(g_free);
    recording->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    recording->names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                             NULL);
    g_hash_table_add(recording->names, g_strdup(PROFILE_HOST));
    recording->vms = vms_new(&listener, recording, error);
    if (recording->vms) {
        vms_refresh(recording->vms);
    }
    return recording->vms;
}

void subjects_refresh(Recording *recording)
{
    if (!recording->is_refreshed) {
        recording->is_refreshed = true;
        vms_refresh(recording->vms);
    }
}

static gboolean is_of(void *tid, void *thread, void *subject)
{
    return ((Thread *)thread)->subject == subject;
}

void subjects_forget_departed(Recording *recording)
{
    for (unsigned i = recording->subjects->len; i--;) {
        Subject *subject = recording->subjects->pdata[i];

        if (!subject->vm) {
            active_end(recording, subject, "its QEMU has ended");
            g_hash_table_foreach_remove(recording->threads, is_of, subject);
            g_ptr_array_remove_index(recording->subjects, i);
        }
    }
}

void subjects_clear(Recording *recording)
{
    g_clear_pointer(&recording->vms, vms_free);
    if (recording->subjects) {
        subjects_forget_departed(recording);
        g_ptr_array_unref(recording->subjects);
        g_hash_table_unref(recording->threads);
        g_hash_table_unref(recording->names);
    }
}
