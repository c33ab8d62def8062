/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * The agent's character device. Each open() is a stream that waits for a program
 * on the host, which speaks first. It takes read(), write(), splice() and poll().
 * Once the host's end is gone, read() returns 0 and write() fails with EPIPE.
 */
#ifndef VPERF_AGENT_UAPI_H
#define VPERF_AGENT_UAPI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define VPERF_AGENT_DEVICE_NAME "virtio-perf-agent"

/* One moment, in nanoseconds. */
struct vperf_agent_clock {
	__u64 guest;	/* CLOCK_MONOTONIC */
	__u64 device;
	__u64 error;	/* @guest is at most this far from the truth */
};

#define VPERF_AGENT_SYNC_CLOCK _IOR('$', 0x70, struct vperf_agent_clock)

#endif
