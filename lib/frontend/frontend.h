/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What the device needs from a front end, the program that connects it to a
 * guest. hw/virtio/ is QEMU's, and tests/doubles/frontend.c is another.
 *
 * A front end has one lock; in QEMU it is the big lock. It holds that lock for
 * each call to the device, and while it runs GLib's default main context.
 * Unless a comment says otherwise, the device calls back with the lock held.
 */
#ifndef VPERF_FRONTEND_H
#define VPERF_FRONTEND_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

typedef struct VPerfSegments {
    struct iovec *iov;
    unsigned count;
    size_t size;            /* of all together */
} VPerfSegments;

/* A buffer from a virtqueue. The guest can change its bytes at any time. */
typedef struct VPerfBuffer {
    VPerfSegments readable;
    VPerfSegments writable;
} VPerfBuffer;

typedef struct VPerfVcpuState {
    uint64_t ip;
    bool needs_nmi;         /* an ordinary interrupt would have to wait */
} VPerfVcpuState;

typedef struct VPerfFrontend {
    /*
     * Takes a queue's next buffer; NULL if there is none, or the driver is not
     * ready. Each buffer goes back through push, put_back or drop. These may
     * call the device again, as a guest can aim a buffer at the device itself.
     */
    VPerfBuffer *(*pop)(void *opaque, unsigned queue);
    void (*push)(void *opaque, unsigned queue, VPerfBuffer *buffer,
                 size_t written);
    /* The queue's last buffer is its next again, even after a migration. */
    void (*put_back)(void *opaque, unsigned queue, VPerfBuffer *buffer);
    /* If there is a flaw, the device is broken until the driver resets it. */
    void (*drop)(void *opaque, unsigned queue, VPerfBuffer *buffer,
                 const char *flaw);
    bool (*has_buffer)(void *opaque, unsigned queue);
    void (*interrupt)(void *opaque, unsigned queue);
    void (*config_changed)(void *opaque);

    /* While the VM is stopped, its memory must not change. */
    bool (*is_running)(void *opaque);
    /* Sets the entry of each vCPU that has a host thread to itself. */
    void (*find_threads)(void *opaque, pid_t *threads);
    /* Has the vCPU's thread call vperf_device_serve_vcpu() soon. */
    void (*wake_vcpu)(void *opaque, unsigned vcpu);
    /* These two are about the vCPU that is being served. */
    VPerfVcpuState (*vcpu_state)(void *opaque);
    void (*send_nmi)(void *opaque);     /* NULL if the CPU has no NMI */
    /* Whether to keep doorbells in the kernel, for the broker to answer. */
    void (*use_kernel_doorbell)(void *opaque, bool use);
    /* Gives the members "driver" and "native-pmu" of the status. */
    void (*describe)(void *opaque, const char **driver,
                     const char **native_pmu);

    /* Calls work on another thread without the lock, and then done with it. */
    void (*run_in_worker)(int (*work)(void *job),
                          void (*done)(void *job, int result), void *job);
    /* Tells the operator something. Any thread calls it, without the lock. */
    void (*log)(const char *message);
} VPerfFrontend;

/* The strings must last until the device is unplugged. */
typedef struct VPerfConfig {
    const VPerfFrontend *frontend;
    void *opaque;
    unsigned max_vcpus;
    /* Only under KVM do the host's hardware counters measure the guest. */
    bool kvm;
    /* The front end can keep doorbells in the kernel. */
    bool has_kernel_doorbell;
    /* The operator has asked for the guest to have a PMU of its own too. */
    bool native_pmu_is_requested;
    /*
     * The signal that makes a vCPU's thread leave the guest and serve the vCPU.
     * If it is 0, the device watches for samples itself, and calls wake_vcpu.
     */
    int sample_signal;
    const char *name;           /* of the VM, or NULL */
    const char *uuid;           /* of the VM, or NULL */
    const char *guest_model;    /* of its CPU; NULL if it is the host's */
    const char *broker_path;    /* NULL to open events without a broker */
} VPerfConfig;

#endif
