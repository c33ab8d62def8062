/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A VM with a virtio-perf device, and a driver for it, for the qtests. */
#ifndef TESTS_VIRTIO_PERF_UTIL_H
#define TESTS_VIRTIO_PERF_UTIL_H

#include "libqtest.h"
#include "libqos/virtio-pci.h"
#include "standard-headers/linux/virtio_perf.h"

#define PERF_VCPUS 2
#define PERF_QUEUES (VIRTIO_PERF_VQ_AGENT_NOTICE(PERF_VCPUS) + 1)
#define PERF_SLOTS 4
#define PERF_GUEST (VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL)
#define PERF_ALLOW_ALL "[events]\nallow = *\n"

#define HW_EVENT(name, event_flags) ((PerfEvent) {                      \
    VIRTIO_PERF_TYPE_HARDWARE, event_flags, VIRTIO_PERF_HW_##name })
#define VCPU_EVENT(name, event_flags) ((PerfEvent) {                    \
    VIRTIO_PERF_TYPE_VCPU, event_flags, VIRTIO_PERF_VCPU_##name })

/* The deadline is only there to end a hang. */
#define WAIT_UNTIL(condition)                                           \
    for (int64_t end_ = g_get_monotonic_time() + 60 * G_USEC_PER_SEC;   \
         !(condition); g_usleep(500)) {                                 \
        g_assert_true(g_get_monotonic_time() < end_ && #condition);     \
    }

typedef struct virtio_perf_event PerfEvent;
typedef struct virtio_perf_request PerfRequest;
typedef struct virtio_perf_response PerfResponse;
typedef struct virtio_perf_reading PerfReading;
typedef struct virtio_perf_sample PerfSample;

typedef struct PerfSetup {
    const char *policy;     /* the file's text; NULL for the built-in one */
    bool spin;              /* vCPU 0 loops at perf_spin_address(), under TCG */
    bool pmu;               /* the double gives the host PERF_SLOTS slots */
    const char *pmu_setting;    /* one more for the double, as NAME=VALUE */
    const char *arguments;  /* more for QEMU */
} PerfSetup;

typedef struct PerfVm {
    QTestState *qts;
    char *directory;
    QGuestAllocator alloc;
    QPCIBus *bus;
    QVirtioPCIDevice *pci;
    QVirtioDevice *vdev;
    QVirtQueue *queues[PERF_QUEUES];
    uint64_t pages;
    uint64_t pages_size;
    uint64_t request_buffer;
    uint64_t response_buffer;
    uint64_t sample_buffers;
    PerfResponse response;  /* the last one from the requestq */
} PerfVm;

/* One descriptor of a chain. A size of 0 ends a list of them. */
typedef struct PerfBuffer {
    uint64_t address;
    uint32_t size;
    bool writable;
} PerfBuffer;

/* The test gets a started device, with pair n attached to vCPU n. */
void perf_add_test(const char *name, void (*test)(PerfVm *), PerfSetup setup);
void perf_add_agent_tests(void);
void perf_add_counting_tests(void);
void perf_add_limit_tests(void);
void perf_add_malformed_tests(void);
void perf_add_migration_tests(void);

/* The host's side */

/* The text in more follows the device's options on the command line. */
void perf_assert_refuses_to_start(const char *policy, const char *more,
                                  const char *error_pattern);
uint64_t perf_spin_address(void);
/* Lines that match a pattern in "qemu.log", or in the double's "pmu.log". */
unsigned perf_count_lines(PerfVm *vm, const char *file, const char *pattern);
unsigned perf_count_descriptors(PerfVm *vm);
unsigned perf_mapped_kib(PerfVm *vm);

/* Migrates to a file, and leaves QEMU paused. */
GByteArray *perf_save(PerfVm *vm);
/* Replaces QEMU by another, and says whether that took the stream. */
bool perf_restore(PerfVm *vm, const PerfSetup *setup, const GByteArray *stream);

/* The transport */

void perf_map_device(PerfVm *vm);
/* Resets the device and sets up its queues. */
void perf_start_driver(PerfVm *vm);
void perf_attach_all(PerfVm *vm);
bool perf_is_broken(PerfVm *vm);
void perf_notify(PerfVm *vm, unsigned queue);
void perf_submit(PerfVm *vm, unsigned queue, const PerfBuffer *chain);
/* Submits, waits, and returns the number of bytes that the device wrote. */
uint32_t perf_exchange(PerfVm *vm, unsigned queue, const PerfBuffer *chain);

/* Requests. Each returns the status. */

uint32_t perf_send_sized(PerfVm *vm, unsigned queue, PerfRequest request,
                         uint32_t size);
uint32_t perf_send(PerfVm *vm, unsigned queue, PerfRequest request);
uint32_t perf_list(PerfVm *vm);
uint32_t perf_attach(PerfVm *vm, uint16_t vcpu, uint16_t pair);
uint32_t perf_open(PerfVm *vm, PerfEvent event);
uint32_t perf_close(PerfVm *vm, uint16_t counter);
uint32_t perf_arm(PerfVm *vm, unsigned pair, uint64_t counters);
uint32_t perf_set_period(PerfVm *vm, unsigned pair, uint16_t counter,
                         uint64_t deadline, uint64_t period);

#define assert_status(call, name) \
    g_assert_cmpuint(call, ==, VIRTIO_PERF_S_##name)
#define assert_reason(vm, pattern)                                      \
    g_assert_true(g_pattern_match_simple(pattern, (vm)->response.reason))

/* Opens an event that must be there, and returns its counter. */
unsigned perf_new_counter(PerfVm *vm, PerfEvent event);

/* The counter page and the eventq */

uint64_t perf_page_address(PerfVm *vm, unsigned vcpu);
uint32_t perf_sequence(PerfVm *vm, unsigned vcpu);
PerfReading perf_reading(PerfVm *vm, unsigned vcpu, unsigned counter);
/* Rings the doorbell first. */
PerfReading perf_fresh_reading(PerfVm *vm, unsigned vcpu, unsigned counter);
/* Lets a spinning vCPU 0 run until an armed counter has advanced that far. */
void perf_run_for(PerfVm *vm, unsigned counter, uint64_t events);
/* Opens vcpu_clock, and samples it alone on vCPU 0. Returns its counter. */
unsigned perf_sample_clock(PerfVm *vm, uint64_t deadline, uint64_t period);
void perf_offer_sample_buffers(PerfVm *vm, unsigned pair, unsigned count);
uint16_t perf_samples_delivered(PerfVm *vm, unsigned pair);
PerfSample perf_next_sample(PerfVm *vm, unsigned pair);

#endif
