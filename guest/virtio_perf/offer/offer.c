// SPDX-License-Identifier: GPL-2.0-only
/* What the device offers, which a new policy or a migration can change. */
#include <linux/string.h>

#include "offer.h"

struct vperf_offer vperf_offer;

/* One caller at a time. Without a device, the offer is empty. */
int vperf_offer_update(void)
{
	struct virtio_perf_request request = { .op = cpu_to_le16(VIRTIO_PERF_OP_LIST) };
	struct virtio_perf_response response;
	int err = vperf_request(&request, &response);

	if (err)
		memset(&response, 0, sizeof(response));

	WRITE_ONCE(vperf_offer.slots, le16_to_cpu(response.list.slots));
	vperf_offer.hardware_events = le64_to_cpu(response.list.hardware_events);
	vperf_offer.vcpu_events = le64_to_cpu(response.list.vcpu_events);
	vperf_offer.pipeline_width = le16_to_cpu(response.list.pipeline_width);
	vperf_offer.native_pmu_is_requested =
		le16_to_cpu(response.list.flags) & VIRTIO_PERF_LIST_NATIVE_PMU;
	strscpy(vperf_offer.model, response.list.model, sizeof(vperf_offer.model));
	return err;
}
