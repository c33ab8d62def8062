/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A polling virtio-perf driver in user space, for a test guest with one vCPU
 * and no IOMMU. It takes the device from the kernel, and needs root.
 */
#ifndef TESTS_BARE_DRIVER_H
#define TESTS_BARE_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#include "standard-headers/linux/virtio_perf.h"

/* Sees each thing that the device hands over. */
typedef void BareTap(char kind, const void *data, size_t size);

#define BARE_CONFIG 'C'
#define BARE_RESPONSE 'R'
#define BARE_STATUS 'T'
#define BARE_SAMPLE 'S'
#define BARE_PAGES 'P'

/* Attaches pair 0 to vCPU 0, and fills its eventq. The tap may be NULL. */
void bare_start(BareTap *tap);
void bare_reset(void);

/* The requestq, without waiting. Both return false if they would have to. */
bool bare_submit(const struct virtio_perf_request *request);
bool bare_collect(struct virtio_perf_response *response);

struct virtio_perf_response bare_request(struct virtio_perf_request request);
uint32_t bare_cpu_request(struct virtio_perf_request request);
void bare_ring_doorbell(void);

/* Gives the buffer back to the device. */
bool bare_take_sample(struct virtio_perf_sample *sample);

struct virtio_perf_config bare_read_config(void);
/* Shows the tap all of the shared memory. */
void bare_read_pages(void);

#endif
