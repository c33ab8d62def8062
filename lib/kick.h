/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Interrupting a thread's KVM_RUN, without a signal, each time that a
 * descriptor becomes readable.
 *
 * A signal needs a frame and a sigreturn, and also wakes whoever polls a
 * signalfd, as QEMU's main loop does: a third of the cost of a sample. The
 * completion of an io_uring poll is work for the thread that submitted it,
 * and KVM returns EINTR for that too. Unlike a signal, it leaves no trace if
 * it comes while the thread is outside KVM_RUN.
 */
#ifndef VPERF_KICK_H
#define VPERF_KICK_H

#include <stdbool.h>

typedef struct VPerfKick VPerfKick;

/* For the calling thread. NULL where io_uring is missing or forbidden. */
VPerfKick *vperf_kick_new(int fd);
void vperf_kick_free(VPerfKick *kick);

/* Call after each kick. False if the kernel will send no more. */
bool vperf_kick_acknowledge(VPerfKick *kick);

#endif
