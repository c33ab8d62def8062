/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The virtio-perf device, for any VMM. A front end calls these with its lock
 * held; frontend.h says what the device needs in return.
 */
#ifndef VPERF_DEVICE_H
#define VPERF_DEVICE_H

#include "../control/control.h"
#include "../frontend/frontend.h"
#include "../host/host.h"

typedef struct VPerfDevice VPerfDevice;

/* A NULL path gives the built-in policy. */
VPerfDevice *vperf_device_new(const VPerfConfig *config,
                              const char *policy_path, GError **error);
/* Closes everything. After this the device no longer uses config.opaque. */
void vperf_device_unplug(VPerfDevice *device);
/* Frees a device that has been unplugged, and its pages. */
void vperf_device_free(VPerfDevice *device);

/* Virtio */

/*
 * The shared memory region: VPERF_PAGES_SIZE(max_vcpus) bytes that never move.
 */
VPerfPage *vperf_device_pages(VPerfDevice *device);
/* The size of a queue; 0 for the first one that does not exist. */
unsigned vperf_device_queue_size(VPerfDevice *device, unsigned queue);
uint64_t vperf_device_offered_features(VPerfDevice *device);
/* False if the driver has accepted features that do not go together. */
bool vperf_device_set_features(VPerfDevice *device, uint64_t features);
/* In these two, vcpu is the one that acts, or VIRTIO_PERF_NO_VCPU. */
struct virtio_perf_config vperf_device_config(VPerfDevice *device,
                                              unsigned vcpu);
void vperf_device_notify(VPerfDevice *device, unsigned queue, unsigned vcpu);
void vperf_device_reset(VPerfDevice *device);
void vperf_device_reset_queue(VPerfDevice *device, unsigned queue);
/* Names the address or hypercall that the broker is to answer; 0 for none. */
void vperf_device_set_doorbell(VPerfDevice *device, uint64_t address,
                               uint32_t call);

/* vCPUs */

/* Whether the vCPU has to be served before it runs on. It needs no lock. */
bool vperf_device_vcpu_has_samples(VPerfDevice *device, unsigned vcpu);
/*
 * On the vCPU's thread, before it enters the guest: gives it what is waiting.
 * was_profiled says that the thread has had VPERF_PROFILE_SIGNAL since the last
 * call. The VM must not be stopped.
 */
void vperf_device_serve_vcpu(VPerfDevice *device, unsigned vcpu,
                             bool was_profiled);
/* After a vCPU has been unplugged: closes the events on its thread, soon. */
void vperf_device_check_host(VPerfDevice *device);

/* The operator */

/* A VirtioPerfInfo of qapi/virtio-perf.json, as JSON. */
char *vperf_device_status(VPerfDevice *device);

/* The error is NULL on success. Otherwise nothing has changed. */
typedef void VPerfPolicyLoaded(void *opaque, const GError *error);
/* A NULL path reads the present file again. It calls back once, and later. */
void vperf_device_load_policy(VPerfDevice *device, const char *path,
                              VPerfPolicyLoaded *loaded, void *opaque);

/* Migration */

typedef struct VPerfState {
    uint8_t *bytes;             /* free them with g_free() */
    uint32_t size;
    VPerfCodeRange own_exits;
} VPerfState;

/* Once the VM has stopped, the device holds no buffer until it runs again. */
void vperf_device_set_running(VPerfDevice *device, bool running);
VPerfState vperf_device_save(VPerfDevice *device);
size_t vperf_device_max_state_size(unsigned vcpus);
/* Fails, and changes nothing, if the state is damaged. */
bool vperf_device_restore(VPerfDevice *device, const VPerfState *state,
                          GError **error);
/*
 * The VM has gone on elsewhere, so host programs should not wait for this one.
 */
void vperf_device_end_streams(VPerfDevice *device);

#endif
