/* SPDX-License-Identifier: GPL-2.0-only */
/* Relating the device's clock to one of the guest's. */
#ifndef VPERF_CLOCK_H
#define VPERF_CLOCK_H

#include <linux/types.h>

/* One moment on both clocks, in nanoseconds. */
struct vperf_clock_sync {
	u64 device;
	u64 guest;
	u64 error;	/* @guest is at most this far from the truth */
	u32 clock_id;	/* changes when the device's clock jumps, as in a migration */
};

/*
 * Any context but an NMI. Takes the best of a few exchanges on this CPU, each
 * with interrupts off for one exit to the VMM. @guest_clock is, for example,
 * ktime_get_mono_fast_ns. Fails with -ENODEV without a device, and with
 * -EOPNOTSUPP if that has no clock.
 */
int vperf_clock_sync(u64 (*guest_clock)(void), struct vperf_clock_sync *sync);

#endif
