// SPDX-License-Identifier: GPL-2.0-only
/*
 * The agent's character device; see include/uapi/virtio_perf_agent.h.
 *
 * The device answers a call before its notification completes, so a write hands
 * it the caller's own pages, or ftrace's, and copies nothing.
 */
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>
#include <linux/uio.h>

#include "../cpu/cpu.h"
#include "agent.h"
#include "uapi/virtio_perf_agent.h"

#define MAX_WRITE_PAGES	64
/* The host sends only short requests. */
#define MAX_READ_SIZE	2048

struct vperf_agent {
	struct virtqueue *callq;
	struct virtqueue *noticeq;
	bool broken;
	struct page *pages[MAX_WRITE_PAGES];
	struct scatterlist data[MAX_WRITE_PAGES];

	/* What is mapped for DMA has cache lines to itself. */
	struct virtio_perf_agent_call call ____cacheline_aligned;
	struct virtio_perf_agent_result result ____cacheline_aligned;
	struct virtio_perf_agent_notice notice ____cacheline_aligned;
	u8 incoming[MAX_READ_SIZE] ____cacheline_aligned;
};

/* Outlives the device, if its file does. */
struct vperf_stream {
	unsigned int index;
	bool orphaned;
};

/* Guards the agent and the streams, and lets one call out at a time. */
static DEFINE_MUTEX(agent_lock);
static struct vperf_agent *agent;
static struct vperf_stream *streams[VIRTIO_PERF_AGENT_STREAMS];

/* By stream. Cleared before a call, so that no notice is missed. */
static unsigned long readable, writable;
static DECLARE_WAIT_QUEUE_HEAD(waiters);

static void offer_notice(struct virtqueue *noticeq, struct virtio_perf_agent_notice *notice)
{
	struct scatterlist sg;

	sg_init_one(&sg, notice, sizeof(*notice));
	if (!virtqueue_add_inbuf(noticeq, &sg, 1, notice, GFP_ATOMIC))
		vperf_notify(noticeq);
}

void vperf_agent_interrupt(struct virtqueue *noticeq)
{
	struct virtio_perf_agent_notice *notice;
	unsigned int length;

	notice = virtqueue_get_buf(noticeq, &length);
	if (!notice)
		return;

	set_mask_bits(&readable, 0, le32_to_cpu(notice->readable));
	set_mask_bits(&writable, 0, le32_to_cpu(notice->writable));
	wake_up_interruptible(&waiters);
	offer_notice(noticeq, notice);
}

/* Returns the number of bytes moved, or an errno. */
static int call(unsigned int index, u16 op, struct scatterlist *data)
{
	struct scatterlist header, result, *sgs[3];
	unsigned int count = 0, outgoing, length;

	lockdep_assert_held(&agent_lock);
	if (agent->broken)
		return -EPIPE;

	agent->call.op = cpu_to_le16(op);
	agent->call.stream = cpu_to_le16(index);
	sg_init_one(&header, &agent->call, sizeof(agent->call));
	sg_init_one(&result, &agent->result, sizeof(agent->result));
	sgs[count++] = &header;
	if (op == VIRTIO_PERF_AGENT_OP_WRITE)
		sgs[count++] = data;
	outgoing = count;
	sgs[count++] = &result;
	if (op == VIRTIO_PERF_AGENT_OP_READ)
		sgs[count++] = data;

	if (virtqueue_add_sgs(agent->callq, sgs, outgoing, count - outgoing, agent, GFP_KERNEL))
		return -EIO;
	vperf_notify(agent->callq);
	if (!virtqueue_get_buf(agent->callq, &length) || length < sizeof(agent->result)) {
		agent->broken = true;
		return -EPIPE;
	}

	switch (le32_to_cpu(agent->result.status)) {
	case VIRTIO_PERF_AGENT_S_OK:
		return min_t(u32, le32_to_cpu(agent->result.size), INT_MAX);
	case VIRTIO_PERF_AGENT_S_AGAIN:
		return -EAGAIN;
	case VIRTIO_PERF_AGENT_S_ENDED:
		return -EPIPE;
	default:
		return -EINVAL;
	}
}

static ssize_t try_read(unsigned int index, struct iov_iter *to)
{
	size_t wanted = min_t(size_t, iov_iter_count(to), MAX_READ_SIZE);
	struct scatterlist sg;
	int size;

	sg_init_one(&sg, agent->incoming, wanted);
	clear_bit(index, &readable);
	size = call(index, VIRTIO_PERF_AGENT_OP_READ, &sg);
	if (size == -EPIPE)
		set_bit(index, &readable);
	if (size < 0)
		return size;
	if (size > wanted)
		return -EIO;
	return copy_to_iter(agent->incoming, size, to) == size ? size : -EFAULT;
}

/* Takes references to the next pages of @from, and returns how many. */
static unsigned int gather(struct iov_iter *from, size_t *total)
{
	unsigned int room = min_t(unsigned int, MAX_WRITE_PAGES, agent->callq->num_free - 2);
	unsigned int count = 0;

	sg_init_table(agent->data, MAX_WRITE_PAGES);
	while (count < room && iov_iter_count(from)) {
		size_t offset;
		ssize_t size = iov_iter_get_pages2(from, agent->pages + count, LONG_MAX,
						   room - count, &offset);

		if (size <= 0)
			break;
		*total += size;
		for (; size; offset = 0, count++) {
			size_t part = min_t(size_t, size, PAGE_SIZE - offset);

			sg_set_page(&agent->data[count], agent->pages[count], part, offset);
			size -= part;
		}
	}
	if (count)
		sg_mark_end(&agent->data[count - 1]);
	return count;
}

static ssize_t try_write(unsigned int index, struct iov_iter *from)
{
	size_t total = 0;
	unsigned int count = gather(from, &total);
	int size;

	if (!count)
		return -EFAULT;

	clear_bit(index, &writable);
	size = call(index, VIRTIO_PERF_AGENT_OP_WRITE, agent->data);
	if (size > (ssize_t)total)
		size = -EIO;
	/* Only a write that ran out of room is followed by a notice. */
	if (size == total || (size < 0 && size != -EAGAIN))
		set_bit(index, &writable);

	iov_iter_revert(from, total - max(size, 0));
	while (count)
		put_page(agent->pages[--count]);
	return size;
}

static ssize_t transfer(struct file *file, struct iov_iter *iter, unsigned long *ready,
			ssize_t (*attempt)(unsigned int index, struct iov_iter *iter))
{
	struct vperf_stream *stream = file->private_data;
	ssize_t size;

	if (!iov_iter_count(iter))
		return 0;

	for (;;) {
		mutex_lock(&agent_lock);
		size = stream->orphaned ? -EPIPE : attempt(stream->index, iter);
		mutex_unlock(&agent_lock);
		if (size != -EAGAIN || file->f_flags & O_NONBLOCK)
			return size;
		if (wait_event_interruptible(waiters, test_bit(stream->index, ready) ||
					     READ_ONCE(stream->orphaned)))
			return -ERESTARTSYS;
	}
}

static ssize_t stream_read(struct kiocb *iocb, struct iov_iter *to)
{
	ssize_t size = transfer(iocb->ki_filp, to, &readable, try_read);

	return size == -EPIPE ? 0 : size;
}

static ssize_t stream_write(struct kiocb *iocb, struct iov_iter *from)
{
	return transfer(iocb->ki_filp, from, &writable, try_write);
}

static __poll_t stream_poll(struct file *file, poll_table *wait)
{
	struct vperf_stream *stream = file->private_data;

	poll_wait(file, &waiters, wait);
	if (READ_ONCE(stream->orphaned))
		return EPOLLIN | EPOLLRDNORM | EPOLLHUP;
	return (test_bit(stream->index, &readable) ? EPOLLIN | EPOLLRDNORM : 0) |
	       (test_bit(stream->index, &writable) ? EPOLLOUT | EPOLLWRNORM : 0);
}

static long stream_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct vperf_stream *stream = file->private_data;
	struct vperf_agent_clock clock;
	struct vperf_clock_sync sync;
	int err;

	if (command != VPERF_AGENT_SYNC_CLOCK)
		return -ENOTTY;
	if (READ_ONCE(stream->orphaned))
		return -EPIPE;

	local_irq_disable();
	err = vperf_clock_sync(this_cpu_ptr(&vperf_cpus.link), ktime_get_mono_fast_ns, &sync);
	local_irq_enable();
	if (err)
		return err;

	clock = (struct vperf_agent_clock) {
		.guest = sync.guest,
		.device = sync.device,
		.error = sync.error,
	};
	return copy_to_user((void __user *)argument, &clock, sizeof(clock)) ? -EFAULT : 0;
}

static int add_stream(struct vperf_stream *stream)
{
	int err;

	if (!agent || agent->broken)
		return -ENODEV;

	while (streams[stream->index])
		if (++stream->index == ARRAY_SIZE(streams))
			return -EBUSY;

	clear_bit(stream->index, &readable);
	set_bit(stream->index, &writable);
	err = call(stream->index, VIRTIO_PERF_AGENT_OP_OPEN, NULL);
	if (err < 0)
		return err;

	streams[stream->index] = stream;
	return 0;
}

static int stream_create(struct inode *inode, struct file *file)
{
	struct vperf_stream *stream = kzalloc(sizeof(*stream), GFP_KERNEL);
	int err;

	if (!stream)
		return -ENOMEM;

	mutex_lock(&agent_lock);
	err = add_stream(stream);
	mutex_unlock(&agent_lock);
	if (err) {
		kfree(stream);
		return err;
	}
	file->private_data = stream;
	return stream_open(inode, file);
}

static int stream_release(struct inode *inode, struct file *file)
{
	struct vperf_stream *stream = file->private_data;

	mutex_lock(&agent_lock);
	if (!stream->orphaned) {
		call(stream->index, VIRTIO_PERF_AGENT_OP_CLOSE, NULL);
		streams[stream->index] = NULL;
	}
	mutex_unlock(&agent_lock);
	kfree(stream);
	return 0;
}

static const struct file_operations stream_operations = {
	.owner		= THIS_MODULE,
	.open		= stream_create,
	.release	= stream_release,
	.read_iter	= stream_read,
	.write_iter	= stream_write,
	.splice_write	= iter_file_splice_write,
	.poll		= stream_poll,
	.unlocked_ioctl	= stream_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
};

static struct miscdevice agent_device = {
	.name	= VPERF_AGENT_DEVICE_NAME,
	.fops	= &stream_operations,
	.mode	= 0600,
};

int vperf_agent_start(struct virtio_device *vdev)
{
	struct virtqueue *callq, *noticeq;
	struct vperf_agent *new;
	int err;

	if (!vperf_transport_agent_queues(vdev, &callq, &noticeq))
		return 0;

	/* A header, a page and a result. */
	if (callq->num_free < 3)
		return -EINVAL;

	new = kzalloc(sizeof(*new), GFP_KERNEL);
	if (!new)
		return -ENOMEM;

	agent_device.minor = MISC_DYNAMIC_MINOR;
	err = misc_register(&agent_device);
	if (err) {
		kfree(new);
		return err;
	}
	new->callq = callq;
	new->noticeq = noticeq;
	offer_notice(noticeq, &new->notice);

	mutex_lock(&agent_lock);
	agent = new;
	mutex_unlock(&agent_lock);
	return 0;
}

void vperf_agent_stop(void)
{
	if (!agent)
		return;

	misc_deregister(&agent_device);
	mutex_lock(&agent_lock);
	for (unsigned int i = 0; i < ARRAY_SIZE(streams); i++) {
		if (streams[i])
			WRITE_ONCE(streams[i]->orphaned, true);
		streams[i] = NULL;
	}
	virtqueue_detach_unused_buf(agent->callq);
	virtqueue_detach_unused_buf(agent->noticeq);
	kfree(agent);
	agent = NULL;
	mutex_unlock(&agent_lock);
	wake_up_interruptible(&waiters);
}
