/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Virtio performance monitoring device: what its files share
 *
 * A function whose first argument is opaque is a member of VPerfFrontend, and
 * perf-lib/frontend/frontend.h describes it.
 */
#ifndef HW_VIRTIO_PERF_INTERNAL_H
#define HW_VIRTIO_PERF_INTERNAL_H

#include "hw/core/cpu.h"
#include "hw/virtio/virtio-perf.h"

/* The wire's structures are used as they are; meson leaves other hosts out. */
QEMU_BUILD_BUG_ON(HOST_BIG_ENDIAN);

/* virtio-perf-queue.c */
/* The vCPU whose access is being served, or VIRTIO_PERF_NO_VCPU. */
unsigned virtio_perf_current_vcpu(void);
void virtio_perf_queues_init(VirtIOPerf *vperf);
void virtio_perf_queues_cleanup(VirtIOPerf *vperf);
void virtio_perf_limit_queues(VirtIOPerf *vperf);
VPerfBuffer *virtio_perf_pop(void *opaque, unsigned queue);
void virtio_perf_push(void *opaque, unsigned queue, VPerfBuffer *buffer,
                      size_t written);
void virtio_perf_put_back(void *opaque, unsigned queue, VPerfBuffer *buffer);
void virtio_perf_drop(void *opaque, unsigned queue, VPerfBuffer *buffer,
                      const char *flaw);
bool virtio_perf_has_buffer(void *opaque, unsigned queue);
void virtio_perf_interrupt(void *opaque, unsigned queue);

/* virtio-perf-doorbell.c */
bool virtio_perf_doorbell_init(VirtIOPerf *vperf, Error **errp);
void virtio_perf_doorbell_cleanup(VirtIOPerf *vperf);
void virtio_perf_use_kernel_doorbell(void *opaque, bool use);
int virtio_perf_start_ioeventfd(VirtIODevice *vdev);
void virtio_perf_stop_ioeventfd(VirtIODevice *vdev);

/* virtio-perf-migration.c */
extern const VMStateDescription vmstate_virtio_perf;
extern const VMStateDescription vmstate_virtio_perf_device;
void virtio_perf_migration_init(VirtIOPerf *vperf);
void virtio_perf_migration_cleanup(VirtIOPerf *vperf);

/* virtio-perf-vcpu.c */
void virtio_perf_vcpus_init(VirtIOPerf *vperf);
void virtio_perf_vcpus_cleanup(VirtIOPerf *vperf);
void virtio_perf_find_threads(void *opaque, pid_t *threads);
void virtio_perf_wake_vcpu(void *opaque, unsigned vcpu);

/* virtio-perf-target.c */

/* Whether the guest can count on a PMU of its own, past the policy. */
bool virtio_perf_target_has_native_pmu(void);
/* See kvm_set_pmu_hidden(). Elsewhere than on x86, pmu=off leaves none. */
bool virtio_perf_target_pmu_is_hidden(void);
void virtio_perf_target_hide_pmu(void);
/* A hypercall that is a cheaper exit than an MMIO write, or 0. */
uint32_t virtio_perf_target_doorbell_call(void);
/* NULL if the guest always sees the host's model. */
char *virtio_perf_target_model(void);
void virtio_perf_target_watch_returns(Notifier *notifier,
                                      bool (*check)(CPUState *cpu));
/* Makes the next KVM_RUN return at once. For the vCPU's signal handlers. */
void virtio_perf_target_prevent_entry(CPUState *cpu);
/* Sets vcpu_state, and send_nmi if the CPU has an NMI. */
void virtio_perf_target_complete(VPerfFrontend *frontend);

#endif
