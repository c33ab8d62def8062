// SPDX-License-Identifier: GPL-2.0-only
/*
 * Which counters can be armed together.
 *
 * The host has the last word on a group, and is asked when the group is opened.
 * A task switch cannot ask, so it goes by what the device has said about each
 * counter. Where that is too hopeful, the host multiplexes.
 */
#include <linux/jiffies.h>
#include <linux/mutex.h>

#include "offer.h"

/* Long enough for perf to open the same groups on every CPU. */
#define VERDICT_LIFETIME	HZ
#define VERDICTS		32

/* By counter number; as in the response to OPEN. */
static struct {
	u16 slot_limit;
	u16 fixed_slot;
} needs[VIRTIO_PERF_MAX_COUNTERS];
/* The few counters for which each of those is set. */
static unsigned long limited, with_fixed_slot;

/* Guards the verdicts. */
static DEFINE_MUTEX(verdicts_lock);
static unsigned int next_verdict;
static struct verdict {
	u64 counters;
	unsigned long expires;
	int err;
} verdicts[VERDICTS];

/* Before any CPU can see the new counter. */
void vperf_slots_note_counter(unsigned int id, const struct virtio_perf_response *response)
{
	needs[id].slot_limit = le16_to_cpu(response->open.slot_limit);
	needs[id].fixed_slot = le16_to_cpu(response->open.fixed_slot);
	assign_bit(id, &limited, needs[id].slot_limit);
	assign_bit(id, &with_fixed_slot, needs[id].fixed_slot);
	if (response->open.slots)
		WRITE_ONCE(vperf_offer.slots, le16_to_cpu(response->open.slots));

	mutex_lock(&verdicts_lock);
	for (int i = 0; i < VERDICTS; i++) {
		if (verdicts[i].counters & BIT_ULL(id))
			verdicts[i].counters = 0;
	}
	mutex_unlock(&verdicts_lock);
}

static unsigned int count_limited_to(u64 counters, unsigned int limit)
{
	unsigned int count = 0;

	for (; counters; counters &= counters - 1)
		count += needs[__ffs64(counters)].slot_limit <= limit;
	return count;
}

/* Any context. Each of @counters needs a slot. */
bool vperf_slots_suffice(u64 counters)
{
	u64 general = counters, fixed_slots = 0, choosy;

	for (u64 rest = counters & READ_ONCE(with_fixed_slot); rest; rest &= rest - 1) {
		unsigned int id = __ffs64(rest);
		u64 fixed = BIT_ULL(needs[id].fixed_slot % 64);

		if (fixed & ~fixed_slots)
			general &= ~BIT_ULL(id);
		fixed_slots |= fixed;
	}
	choosy = general & READ_ONCE(limited);
	for (u64 rest = choosy; rest; rest &= rest - 1) {
		unsigned int limit = needs[__ffs64(rest)].slot_limit;

		if (count_limited_to(choosy, limit) > limit)
			return false;
	}
	return hweight64(general) <= READ_ONCE(vperf_offer.slots);
}

static int ask_device(u64 counters)
{
	struct virtio_perf_request request = {
		.op = cpu_to_le16(VIRTIO_PERF_OP_FIT),
		.fit.counters = cpu_to_le64(counters),
	};
	struct virtio_perf_response response;
	int err = vperf_request(&request, &response);

	if (err)
		vperf_note_refusal(err, response.reason);
	return err;
}

static struct verdict *find_verdict(u64 counters)
{
	struct verdict *verdict;

	for (verdict = verdicts; verdict < verdicts + VERDICTS; verdict++) {
		if (verdict->counters == counters && time_before(jiffies, verdict->expires))
			return verdict;
	}
	verdict = &verdicts[next_verdict++ % VERDICTS];
	verdict->counters = counters;
	verdict->err = ask_device(counters);
	verdict->expires = jiffies + VERDICT_LIFETIME;
	return verdict;
}

/* May sleep. Each of @counters needs a slot. */
bool vperf_group_fits(u64 counters)
{
	bool fits;

	/* A lone counter waits until the host has room for it. */
	if (hweight64(counters) < 2)
		return true;
	if (!vperf_transport_has_feature(VIRTIO_PERF_F_FIT))
		return vperf_slots_suffice(counters);

	mutex_lock(&verdicts_lock);
	fits = !find_verdict(counters)->err;
	mutex_unlock(&verdicts_lock);
	return fits;
}
