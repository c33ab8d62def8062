// SPDX-License-Identifier: GPL-2.0-only
/* Clock sync: the device reads its clock between two readings of ours. */
#include "transport.h"

/* The first finds cold caches, and the host may interrupt another. */
#define EXCHANGES	3

static int exchange(struct vperf_link *link, u64 (*guest_clock)(void),
		    struct vperf_clock_sync *sync)
{
	struct virtio_perf_clock reading;
	u64 before, elapsed, in_device;
	int err;

	before = guest_clock();
	err = vperf_link_read_clock(link, &reading);
	elapsed = guest_clock() - before;
	if (err)
		return err;

	/* What the device spent between its readings adds no doubt. */
	in_device = le64_to_cpu(reading.left) - le64_to_cpu(reading.arrived);
	sync->error = DIV_ROUND_UP(elapsed - (in_device < elapsed ? in_device : 0), 2);
	sync->guest = before + sync->error;
	sync->device = le64_to_cpu(reading.arrived);
	sync->clock_id = le32_to_cpu(reading.clock_id);
	return 0;
}

int vperf_clock_sync(struct vperf_link *link, u64 (*guest_clock)(void),
		     struct vperf_clock_sync *sync)
{
	for (int i = 0; i < EXCHANGES; i++) {
		struct vperf_clock_sync next;
		int err = exchange(link, guest_clock, &next);

		if (err)
			return err;
		if (!i || next.error < sync->error || next.clock_id != sync->clock_id)
			*sync = next;
	}
	return 0;
}
