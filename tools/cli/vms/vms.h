/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Every QEMU on this host, with our device or without, as /proc shows it. */
#ifndef VPERF_CLI_VMS_H
#define VPERF_CLI_VMS_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef enum VmRole {
    VM_ROLE_VCPU,
    VM_ROLE_IO,         /* the main loop, I/O threads and all their helpers */
    VM_ROLE_VHOST,      /* the kernel's workers */
} VmRole;

typedef struct VmThread {
    pid_t tid;
    /* The VM's pid, but for a kernel thread: vhost workers before Linux 6.4. */
    pid_t tgid;
    VmRole role;
    int vcpu;           /* QEMU's CPU index, or -1 */
    /* Private: it is old enough to have named itself. */
    bool has_settled;
} VmThread;

typedef struct Vm {
    pid_t pid;
    uid_t uid;
    /* Any user's choice of any bytes. NULL if it has none. */
    char *name;
    char *uuid;
    bool kvm;           /* false under TCG, and until it has a vCPU */
    unsigned vcpus;
    GArray *threads;    /* of VmThread */
    void *data;         /* the caller's */
} Vm;

/* Each may be NULL. Only vms_refresh() and vms_free() call them. */
typedef struct VmsListener {
    void (*added)(void *opaque, Vm *vm);
    /* Its threads, or their roles, are no longer those in before. */
    void (*changed)(void *opaque, Vm *vm, const GArray *before);
    /* The Vm is freed next. */
    void (*removed)(void *opaque, Vm *vm);
} VmsListener;

typedef struct Vms Vms;

/* Knows no VM before the first refresh. Holds one descriptor for each. */
Vms *vms_new(const VmsListener *listener, void *opaque, GError **error);
void vms_free(Vms *vms);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vms, vms_free)

/*
 * Catches up with the host, at about one system call for each process. Only
 * root sees other users' QEMUs.
 */
void vms_refresh(Vms *vms);

/* NULL if the array has no such thread. */
const VmThread *vm_find_thread(const GArray *threads, pid_t tid);

/* Whether it has one of the names, UUIDs or "pid:N", or there are none. */
bool vm_is_wanted(const Vm *vm, char *const *wanted);

/* Prints an error for each of them that no VM has, and then returns false. */
bool vms_check_wanted(const Vms *vms, char *const *wanted);

/* Its name, or else its UUID, or else "pid:N". Not yet safe to print. */
char *vm_label(const Vm *vm);

#endif
