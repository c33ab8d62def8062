/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A front end with no guest behind it. Each queue holds at most one buffer, and
 * the caller's own thread does the worker's jobs. Any failure is fatal.
 */
#ifndef DOUBLES_FRONTEND_H
#define DOUBLES_FRONTEND_H

#include <json-glib/json-glib.h>

#include "device/device.h"

typedef struct TestVm {
    VPerfDevice *device;
    pid_t *threads;         /* by vCPU; all are the creator's at first */
    /* An eventq has a buffer while this is not 0, and each takes 1 off it. */
    unsigned eventq_room;
    void (*on_sample)(struct TestVm *vm,
                      const struct virtio_perf_sample *sample);
    bool kernel_doorbell;
    unsigned vcpus;
} TestVm;

/* Unless it is NULL, this hears what the operator would be told. */
extern void (*test_vm_log)(const char *message);

/* Sets the rest of the configuration, and accepts every feature. */
TestVm *test_vm_new(VPerfConfig config, const char *policy_path);
void test_vm_free(TestVm *vm);
/* Resets the device, and accepts every feature again. */
void test_vm_reset(TestVm *vm);
void test_vm_load_policy(TestVm *vm, const char *path);

/*
 * Any thread may call these four. size is what the driver sends of the request.
 */
struct virtio_perf_response test_vm_request(TestVm *vm, const void *request,
                                            size_t size);
uint32_t test_vm_cpu_request(TestVm *vm, unsigned pair,
                             struct virtio_perf_request request);
void test_vm_snapshot(TestVm *vm, unsigned vcpu);
/* Has each vCPU's waiting samples go to on_sample. */
void test_vm_serve_vcpus(TestVm *vm);

JsonObject *test_vm_status(TestVm *vm);

#endif
