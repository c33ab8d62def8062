/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What all parts of the device know about their VM, and their way to its
 * queues.
 *
 * The device has three locks, and takes them in this order:
 *
 * - The front end's lock guards the queues, and all that waits to go into them.
 * - The setup lock guards the policy, the broker link and what is open.
 * - A vCPU's lock guards that vCPU's pages, host counters and switch log.
 *
 * Only the holder of the setup lock waits for the broker, and no running vCPU
 * needs that lock. A member that is _Atomic needs no lock.
 */
#ifndef VPERF_VM_H
#define VPERF_VM_H

#include "../../frontend/frontend.h"
#include "../../page/page.h"
#include "../../policy/policy.h"

/* Since the device was made. */
typedef struct VPerfTotals {
    _Atomic uint64_t requests;
    _Atomic uint64_t invalid_requests;
    _Atomic uint64_t throttled_requests;
    _Atomic uint64_t denials;
    _Atomic uint64_t host_failures;
    _Atomic uint64_t limit_refusals;
    _Atomic uint64_t stopped_counters;
    _Atomic uint64_t samples;
    _Atomic uint64_t lost_samples;
    _Atomic uint64_t throttled_samples;
    _Atomic uint64_t trace_records;
    _Atomic uint64_t lost_trace_records;
} VPerfTotals;

typedef struct VPerfVcpu {
    GMutex lock;
    _Atomic int pair;           /* the queue pair that it has, or -1 */
} VPerfVcpu;

typedef struct VPerfVm {
    /* These never change. */
    VPerfConfig config;
    VPerfPage *pages;
    VPerfVcpu *vcpus;

    _Atomic int *pair_vcpus;    /* the vCPU that each pair is for, or -1 */
    _Atomic uint64_t features;  /* that the driver has accepted */
    /* The file descriptors that counters and samplers hold, and their limit. */
    _Atomic unsigned descriptors;
    _Atomic unsigned max_descriptors;
    VPerfTotals totals;

    /* Under the front end's lock: */
    VPerfClock clock;

    /* Under the setup lock: */
    GMutex setup_lock;
    VPerfPolicy *policy;
    pid_t *threads;             /* by vCPU; 0 for one that has none */
    VPerfCodeRange own_exits;   /* the driver's code that talks to the device */
    VPerfRate log_rate;
    unsigned unlogged;
    char *last_refusal;
} VPerfVm;

/* Calls one of the front end's functions. */
#define VPERF_FRONTEND(vm, function, ...) \
    ((vm)->config.frontend->function((vm)->config.opaque, ##__VA_ARGS__))

#define VPERF_FOR_EACH_VCPU(vcpu, vm) \
    for (unsigned vcpu = 0; \
         (vcpu) < (vm)->config.max_vcpus; (vcpu)++)

void vperf_vm_init(VPerfVm *vm, const VPerfConfig *config);
void vperf_vm_clear(VPerfVm *vm);

static inline bool vperf_vm_has_feature(const VPerfVm *vm, unsigned feature)
{
    return vm->features & VPERF_BIT(feature);
}

/* Sets the error for one of the policy's limits, and returns false. */
bool vperf_over_limit(GError **error, const char *key, uint32_t limit);

/* These need the setup lock. */

/* Tells the operator something, unless too much has been said of late. */
void vperf_vm_log(VPerfVm *vm, const char *format, ...) G_GNUC_PRINTF(2, 3);
void vperf_vm_note_refusal(VPerfVm *vm, const char *reason);
/* Whether so many descriptors and locked bytes are within the policy. */
bool vperf_vm_has_room(const VPerfVm *vm, unsigned descriptors, size_t memory,
                       GError **error);

/* The thread of an attached vCPU, or 0. */
static inline pid_t vperf_vm_thread(const VPerfVm *vm, unsigned vcpu)
{
    return vm->vcpus[vcpu].pair >= 0 ? vm->threads[vcpu] : 0;
}

/* These need the front end's lock, and no other may be held. */

/* A request from the requestq or a cpuq, copied out of the guest's reach. */
typedef struct VPerfMessage {
    VPerfBuffer *buffer;
    struct virtio_perf_request request;
    size_t size;                /* 0 if the response would not fit */
} VPerfMessage;

/* Each of these copies as much as fits, and returns how much that is. */
size_t vperf_buffer_read(const VPerfBuffer *buffer, void *data, size_t size);
size_t vperf_buffer_write(VPerfBuffer *buffer, const void *data, size_t size);

/* Returns a buffer to the driver with the data in it. */
void vperf_vm_push(VPerfVm *vm, unsigned queue, VPerfBuffer *buffer,
                   const void *data, size_t size);

/* False if there is none. One that cannot take a status breaks the device. */
bool vperf_vm_pop_message(VPerfVm *vm, unsigned queue, size_t response_size,
                          VPerfMessage *message);

/* NULL if there is none. One that cannot take size bytes breaks the device. */
VPerfBuffer *vperf_vm_pop_writable(VPerfVm *vm, unsigned queue, size_t size);

#endif
