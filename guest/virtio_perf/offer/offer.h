/* SPDX-License-Identifier: GPL-2.0-only */
/* What the host offers this guest, and why it has refused something. */
#ifndef VPERF_OFFER_H
#define VPERF_OFFER_H

#include "../transport/transport.h"

/* What the device last said that it offers. */
struct vperf_offer {
	unsigned int slots;
	u64 hardware_events;
	u64 vcpu_events;
	unsigned int pipeline_width;
	bool native_pmu_is_requested;
	char model[VIRTIO_PERF_MODEL_SIZE];
};

extern struct vperf_offer vperf_offer;

/* offer.c; may sleep. */
int vperf_offer_update(void);

/* slots.c */
void vperf_slots_note_counter(unsigned int id, const struct virtio_perf_response *response);
bool vperf_slots_suffice(u64 counters);
bool vperf_group_fits(u64 counters);

/* refusal.c; any context but an NMI. */
void vperf_note_delayed_requests(void);
void vperf_note_dropped_samples(void);
/* These may sleep. */
void vperf_note_refusal(int err, const char *reason);
ssize_t vperf_show_last_refusal(char *page);

#endif
