/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Stands in, at link time, for what the broker asks of the kernel: the probe,
 * vperf_host_open() and the filler. It aborts if a caller breaks their terms.
 */
#ifndef TESTS_BROKER_KERNEL_H
#define TESTS_BROKER_KERNEL_H

#include "host/host.h"

#define DOUBLE_CORE_TYPES 2
#define DOUBLE_SLOTS 5
#define DOUBLE_MODEL "GenuineIntel-6-8F"

/* What can be read from the descriptor of an event. */
typedef struct OpenedEvent {
    VPerfEvent event;
    unsigned part;
    pid_t thread;
} OpenedEvent;

int double_live_vms(void);
int double_bound_events(void);

#endif
