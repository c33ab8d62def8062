/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The host's one BPF program that fills counter pages, and each VM's share of
 * it. Errors are VPERF_ERROR.
 */
#ifndef BROKER_FILLER_H
#define BROKER_FILLER_H

#include "host/host.h"

typedef struct FillerVm FillerVm;

/* The supervisor calls these. */

/* Call once. If it fails, so does each filler_vm_new(), with the cause. */
bool filler_load(GError **error);

/* Before a worker starts: chooses the place of its VM, which must be free. */
void filler_give_place(unsigned place);
/* For one more VM. Returns 0, or the errno. */
int filler_attach(void);
/* Undoes that, once the worker at the place has ended. */
void filler_detach(unsigned place);

/* A worker calls the rest, and has one VM at most. */

/* Comes first, and closes the copies of what only the supervisor may hold. */
void filler_enter_worker(void);

/* vperf_host_open() for a one-part event whose samples may be batched. */
int filler_open_batching(const VPerfHost *host, const VPerfEvent *event,
                         unsigned counter, pid_t thread, GError **error);

/* Returns a descriptor of VPERF_PAGES_SIZE(vcpus) bytes to map, or -1. */
int filler_create_pages(unsigned vcpus, GError **error);

/* pages_fd may be any descriptor, and stays the caller's. */
FillerVm *filler_vm_new(unsigned vcpus, int pages_fd, GError **error);
void filler_vm_free(FillerVm *vm);

/* The caller checks that vcpu, counter and part are in range. */
bool filler_bind_vcpu(FillerVm *vm, unsigned vcpu, int thread_pidfd,
                      GError **error);
bool filler_bind_event(FillerVm *vm, unsigned vcpu, unsigned counter,
                       unsigned part, int fd, GError **error);
void filler_unbind_counter(FillerVm *vm, unsigned counter);

#endif
