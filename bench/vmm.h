/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Using the library as a VMM does, with no guest. Any failure is fatal. */
#ifndef BENCH_VMM_H
#define BENCH_VMM_H

#include "frontend.h"

/* With the broker, and this thread as vCPU 0. */
TestVm *vmm_start(unsigned vcpus);

struct virtio_perf_response vmm_request(TestVm *vm,
                                        struct virtio_perf_request request);
void vmm_attach(TestVm *vm, unsigned vcpu);
/* A hardware event in both guest modes; returns its counter. */
unsigned vmm_open(TestVm *vm, uint64_t config, uint32_t flags);

/* Sorts the times, and prints NAME_median and NAME_worst. */
void vmm_print_times(const char *name, uint64_t *times, size_t count);

#endif
