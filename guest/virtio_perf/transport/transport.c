// SPDX-License-Identifier: GPL-2.0-only
/* The virtqueues and the counter pages. */
#include <linux/completion.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/mutex.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ring.h>

#include "cpuq.h"

/* So that a CPU's buffers stay within 32 KiB. */
#define VPERF_EVENTQ_BUFFERS	248
/* Enough for the device's whole backlog, and yet an end if records keep coming. */
#define VPERF_DRAIN_ROUNDS	32
/* Far beyond any open or throttling: only a broken device takes this long. */
#define VPERF_REQUEST_TIMEOUT	(60 * HZ)

/* What is mapped for DMA has cache lines to itself. */
struct vperf_link_buffers {
	unsigned int pair;
	struct scatterlist record_sg;
	unsigned int records_offered;
	unsigned int next_record;	/* that the device fills, if it goes in order */

	union vperf_record records[VPERF_EVENTQ_BUFFERS] ____cacheline_aligned;
};

struct vperf_transport {
	struct virtio_device *vdev;
	struct virtqueue **vqs;
	unsigned int nr_vqs;
	unsigned int max_vcpus;
	unsigned int pairs;
	bool can_sample;
	void *pages;
	struct vperf_link_buffers **buffers;	/* by CPU */
	struct vperf_cpuqs *cpuqs;
	struct completion answered;
	bool timed_out;

	/* Here, and not on a stack, so that they outlive a timeout. */
	struct virtio_perf_request request ____cacheline_aligned;
	struct virtio_perf_response response ____cacheline_aligned;
};

/* Guards the pointer, and lets one request out at a time. */
static DEFINE_MUTEX(transport_lock);
static struct vperf_transport *transport;

static void request_answered(struct virtqueue *vq)
{
	struct vperf_transport *t = vq->vdev->priv;

	complete(&t->answered);
}

static int exchange(struct vperf_transport *t)
{
	struct virtqueue *vq = t->vqs[VIRTIO_PERF_VQ_REQUEST];
	struct scatterlist request, response, *sgs[] = { &request, &response };
	unsigned int length;
	int err;

	sg_init_one(&request, &t->request, sizeof(t->request));
	sg_init_one(&response, &t->response, sizeof(t->response));
	err = virtqueue_add_sgs(vq, sgs, 1, 1, vq, GFP_KERNEL);
	if (err)
		return err;
	vperf_notify(vq);

	do {
		if (!wait_for_completion_timeout(&t->answered, VPERF_REQUEST_TIMEOUT)) {
			dev_err(&t->vdev->dev, "the device has stopped answering\n");
			t->timed_out = true;
			return -EIO;
		}
	} while (!virtqueue_get_buf(vq, &length));
	return length < sizeof(t->response) ? -EIO : 0;
}

int vperf_request(const struct virtio_perf_request *request,
		  struct virtio_perf_response *response)
{
	int err = -ENODEV;

	memset(response, 0, sizeof(*response));
	mutex_lock(&transport_lock);
	if (transport && !transport->timed_out) {
		transport->request = *request;
		err = exchange(transport);
	}
	if (!err) {
		*response = transport->response;
		err = vperf_status_to_errno(response->status);
	}
	mutex_unlock(&transport_lock);

	response->reason[sizeof(response->reason) - 1] = '\0';
	return err;
}

/* The device needs no notification, unless it asks for one. */
static void offer(struct virtqueue *eventq, struct vperf_link_buffers *buffers,
		  union vperf_record *record)
{
	record->type = 0;
	sg_set_buf(&buffers->record_sg, record, sizeof(*record));
	virtqueue_add_inbuf(eventq, &buffers->record_sg, 1, record, GFP_NOWAIT);
}

void vperf_link_return_record(struct vperf_link *link, union vperf_record *record)
{
	link->buffers->next_record = record - link->buffers->records + 1;
	offer(link->eventq, link->buffers, record);
}

union vperf_record *vperf_link_peek_record(struct vperf_link *link, unsigned int ahead)
{
	struct vperf_link_buffers *buffers = link->buffers;
	union vperf_record *record;

	if (ahead >= buffers->records_offered)
		return NULL;
	record = &buffers->records[(buffers->next_record + ahead) % buffers->records_offered];
	return READ_ONCE(record->type) ? record : NULL;
}

static void *page_at(unsigned int index)
{
	return transport->pages + index * VIRTIO_PERF_PAGE_SIZE;
}

int vperf_link_attach(struct vperf_link *link)
{
	struct vperf_link_buffers *buffers = transport->buffers[smp_processor_id()];
	struct virtio_perf_request request = {
		.op = cpu_to_le16(VIRTIO_PERF_OP_ATTACH),
	};
	struct virtio_perf_response response;
	u16 vcpu;
	int err;

	virtio_cread_le(transport->vdev, struct virtio_perf_config, vcpu, &vcpu);
	if (!buffers || vcpu >= transport->max_vcpus)
		return -ENODEV;

	request.attach.vcpu = cpu_to_le16(vcpu);
	request.attach.pair = cpu_to_le16(buffers->pair);
	err = vperf_request(&request, &response);
	if (err)
		return err;

	*link = (struct vperf_link) {
		.page = page_at(vcpu),
		.batch = virtio_has_feature(transport->vdev, VIRTIO_PERF_F_BATCH) ?
			 page_at(transport->max_vcpus + vcpu) : NULL,
		.doorbell = transport->vqs[VIRTIO_PERF_VQ_DOORBELL],
		.can_call = IS_ENABLED(CONFIG_ARM64) &&
			    arm_smccc_1_1_get_conduit() == SMCCC_CONDUIT_HVC,
		.cpuq = transport->vqs[VIRTIO_PERF_VQ_CPU(buffers->pair)],
		.requests = &transport->cpuqs->by_pair[buffers->pair],
		.eventq = transport->vqs[VIRTIO_PERF_VQ_EVENT(buffers->pair)],
		.buffers = buffers,
	};
	return 0;
}

bool vperf_transport_can_sample(void)
{
	bool can_sample;

	mutex_lock(&transport_lock);
	can_sample = transport && transport->can_sample;
	mutex_unlock(&transport_lock);
	return can_sample;
}

bool vperf_transport_has_feature(unsigned int feature)
{
	bool has_it;

	mutex_lock(&transport_lock);
	has_it = transport && virtio_has_feature(transport->vdev, feature);
	mutex_unlock(&transport_lock);
	return has_it;
}

u32 vperf_transport_throttled_requests(void)
{
	u32 count = 0;

	mutex_lock(&transport_lock);
	if (transport)
		virtio_cread_le(transport->vdev, struct virtio_perf_config,
				throttled_requests, &count);
	mutex_unlock(&transport_lock);
	return count;
}

static void poll_eventq(void *found)
{
	struct vperf_link_buffers *buffers = transport->buffers[smp_processor_id()];

	if (buffers && vring_interrupt(0, transport->vqs[VIRTIO_PERF_VQ_EVENT(buffers->pair)]))
		WRITE_ONCE(*(bool *)found, true);
}

void vperf_transport_drain_eventqs(void)
{
	bool found = true;

	mutex_lock(&transport_lock);
	for (int round = 0; transport && found && round < VPERF_DRAIN_ROUNDS; round++) {
		found = false;
		on_each_cpu(poll_eventq, &found, true);
	}
	mutex_unlock(&transport_lock);
}

static int map_pages(struct vperf_transport *t)
{
	unsigned int per_vcpu = virtio_has_feature(t->vdev, VIRTIO_PERF_F_BATCH) ? 2 : 1;
	size_t size = (size_t)t->max_vcpus * per_vcpu * VIRTIO_PERF_PAGE_SIZE;
	struct virtio_shm_region region;

	if (!size || !virtio_get_shm_region(t->vdev, &region, VIRTIO_PERF_SHM_PAGES) ||
	    region.len < size)
		return dev_err_probe(&t->vdev->dev, -EINVAL, "no counter pages\n");

	/* The host writes these through its cache. */
	t->pages = memremap(region.addr, size, MEMREMAP_WB);
	return t->pages ? 0 : -ENOMEM;
}

static int find_queues(struct vperf_transport *t, vq_callback_t *on_records,
		       vq_callback_t *on_notice)
{
	bool has_agent = virtio_has_feature(t->vdev, VIRTIO_PERF_F_AGENT);
	unsigned int count = has_agent ? VIRTIO_PERF_VQ_AGENT_NOTICE(t->max_vcpus) + 1 :
					 VIRTIO_PERF_VQ_EVENT(t->pairs);
	/* Spread the eventqs' interrupts, and out of irqbalance's reach. */
	struct irq_affinity spread = { .pre_vectors = 1, .post_vectors = has_agent };
	struct virtqueue_info *info;
	int err = -ENOMEM;

	t->vqs = kcalloc(count, sizeof(*t->vqs), GFP_KERNEL);
	info = kcalloc(count, sizeof(*info), GFP_KERNEL);
	if (t->vqs && info) {
		info[VIRTIO_PERF_VQ_REQUEST].name = "requestq";
		info[VIRTIO_PERF_VQ_REQUEST].callback = request_answered;
		info[VIRTIO_PERF_VQ_DOORBELL].name = "doorbell";
		for (unsigned int pair = 0; pair < t->pairs; pair++) {
			info[VIRTIO_PERF_VQ_EVENT(pair)].name = "eventq";
			info[VIRTIO_PERF_VQ_EVENT(pair)].callback = on_records;
			info[VIRTIO_PERF_VQ_CPU(pair)].name = "cpuq";
		}
		/* Linux gives no index to a queue without a name. */
		for (unsigned int i = VIRTIO_PERF_VQ_EVENT(t->pairs); i < count; i++)
			info[i].name = i < VIRTIO_PERF_VQ_EVENT(t->max_vcpus) ? "unused" : "agent";
		if (has_agent)
			info[count - 1].callback = on_notice;
		err = vperf_find_vqs(t->vdev, count, t->vqs, info, &spread);
	}
	kfree(info);
	if (!err)
		t->nr_vqs = count;
	return err;
}

/* The one CPU that a pair's interrupt can reach, or nr_cpu_ids. */
static unsigned int interrupted_cpu(struct vperf_transport *t, unsigned int pair)
{
	const struct virtio_config_ops *ops = t->vdev->config;
	const struct cpumask *mask = NULL;

	if (ops->get_vq_affinity)
		mask = ops->get_vq_affinity(t->vdev, VIRTIO_PERF_VQ_EVENT(pair));
	mask = mask ?: cpu_possible_mask;
	return cpumask_weight(mask) == 1 ? cpumask_first(mask) : nr_cpu_ids;
}

static int assign_pairs(struct vperf_transport *t)
{
	t->buffers = kcalloc(nr_cpu_ids, sizeof(*t->buffers), GFP_KERNEL);
	if (!t->buffers)
		return -ENOMEM;

	t->can_sample = true;
	for (unsigned int pair = 0; pair < t->pairs; pair++)
		t->can_sample &= interrupted_cpu(t, pair) < nr_cpu_ids;
	if (!t->can_sample)
		dev_warn(&t->vdev->dev,
			 "cannot sample without an interrupt for each CPU; the device needs %u MSI-X vectors\n",
			 t->pairs + 2 + virtio_has_feature(t->vdev, VIRTIO_PERF_F_AGENT));

	for (unsigned int pair = 0; pair < t->pairs; pair++) {
		struct virtqueue *eventq = t->vqs[VIRTIO_PERF_VQ_EVENT(pair)];
		unsigned int cpu = t->can_sample ? interrupted_cpu(t, pair) :
				   cpumask_nth(pair, cpu_possible_mask);
		struct vperf_link_buffers *buffers;

		buffers = kzalloc_node(sizeof(*buffers), GFP_KERNEL, cpu_to_node(cpu));
		if (!buffers)
			return -ENOMEM;
		buffers->pair = pair;
		sg_init_table(&buffers->record_sg, 1);
		t->buffers[cpu] = buffers;
		while (buffers->records_offered < VPERF_EVENTQ_BUFFERS && eventq->num_free)
			offer(eventq, buffers, &buffers->records[buffers->records_offered++]);
	}
	return 0;
}

static int prepare_cpuqs(struct vperf_transport *t)
{
	struct vperf_cpuqs *cpuqs = vperf_cpuqs_new(t->vdev, t->vqs, t->pairs);

	if (IS_ERR(cpuqs))
		return PTR_ERR(cpuqs);
	t->cpuqs = cpuqs;
	return 0;
}

bool vperf_transport_agent_queues(struct virtio_device *vdev, struct virtqueue **callq,
				  struct virtqueue **noticeq)
{
	struct vperf_transport *t = vdev->priv;

	if (!virtio_has_feature(vdev, VIRTIO_PERF_F_AGENT))
		return false;

	*callq = t->vqs[VIRTIO_PERF_VQ_AGENT_CALL(t->max_vcpus)];
	*noticeq = t->vqs[VIRTIO_PERF_VQ_AGENT_NOTICE(t->max_vcpus)];
	return true;
}

static void claim_own_exits(void)
{
	struct virtio_perf_request request = {
		.op = cpu_to_le16(VIRTIO_PERF_OP_OWN_EXITS),
		.own_exits.start = cpu_to_le64((unsigned long)vperf_own_exits_start),
		.own_exits.end = cpu_to_le64((unsigned long)vperf_own_exits_end),
	};
	struct virtio_perf_response response;

	vperf_request(&request, &response);
}

int vperf_transport_start(struct virtio_device *vdev, vq_callback_t *on_records,
			  vq_callback_t *on_notice)
{
	struct vperf_transport *t = kzalloc(sizeof(*t), GFP_KERNEL);
	u16 max_vcpus;
	int err;

	if (!t)
		return -ENOMEM;

	virtio_cread_le(vdev, struct virtio_perf_config, max_vcpus, &max_vcpus);
	t->vdev = vdev;
	t->max_vcpus = max_vcpus;
	t->pairs = min(t->max_vcpus, num_possible_cpus());
	init_completion(&t->answered);
	vdev->priv = t;

	err = map_pages(t) ?: find_queues(t, on_records, on_notice) ?: assign_pairs(t) ?:
	      prepare_cpuqs(t);
	if (err) {
		virtio_reset_device(vdev);
		vperf_transport_free(vdev);
		return err;
	}
	vperf_notify_init(t->vqs[VIRTIO_PERF_VQ_DOORBELL]);
	virtio_device_ready(vdev);

	mutex_lock(&transport_lock);
	transport = t;
	mutex_unlock(&transport_lock);
	if (virtio_has_feature(vdev, VIRTIO_PERF_F_TRACE))
		claim_own_exits();
	return 0;
}

void vperf_transport_stop(struct virtio_device *vdev)
{
	mutex_lock(&transport_lock);
	transport = NULL;
	mutex_unlock(&transport_lock);
	virtio_reset_device(vdev);
}

void vperf_transport_free(struct virtio_device *vdev)
{
	struct vperf_transport *t = vdev->priv;

	/* This ends the buffers' DMA mappings. */
	for (unsigned int i = 0; i < t->nr_vqs; i++) {
		while (virtqueue_detach_unused_buf(t->vqs[i]))
			continue;
	}
	vdev->config->del_vqs(vdev);
	if (t->cpuqs)
		vperf_cpuqs_free(vdev, t->cpuqs);
	for (unsigned int cpu = 0; t->buffers && cpu < nr_cpu_ids; cpu++)
		kfree(t->buffers[cpu]);
	kfree(t->buffers);
	kfree(t->vqs);
	if (t->pages)
		memunmap(t->pages);
	kfree(t);
	vdev->priv = NULL;
}
