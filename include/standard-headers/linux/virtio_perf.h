/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The virtio performance monitoring device: everything on the wire.
 * spec/description.tex gives the meaning of each field.
 */
#ifndef _LINUX_VIRTIO_PERF_H
#define _LINUX_VIRTIO_PERF_H

#include <linux/types.h>

/* Provisional: the highest ID that Linux binds over PCI. */
#define VIRTIO_ID_PERF			63

/* The device can announce a sample by NMI while interrupts are masked. */
#define VIRTIO_PERF_F_NMI		0
/* The device can leave samples in shared memory, with no interrupt. */
#define VIRTIO_PERF_F_BATCH		1
/* The device can send events of the host, and leave out its own exits. */
#define VIRTIO_PERF_F_TRACE		2
/* The device carries streams between host programs and a guest's agent. */
#define VIRTIO_PERF_F_AGENT		3
/* The device has a clock that the driver can read. */
#define VIRTIO_PERF_F_CLOCK		4
/* The device says when a profiler of the host has sampled a vCPU. */
#define VIRTIO_PERF_F_PROFILE		6
/* The device can tell whether the host can run some counters all at once. */
#define VIRTIO_PERF_F_FIT		7
/* The device can count the exits from one of the guest's modes. */
#define VIRTIO_PERF_F_EXIT_MODES	8

#define VIRTIO_PERF_SHM_PAGES		0

#define VIRTIO_PERF_VQ_REQUEST		0
#define VIRTIO_PERF_VQ_DOORBELL		1
#define VIRTIO_PERF_VQ_EVENT(pair)	(2 + 2 * (pair))
#define VIRTIO_PERF_VQ_CPU(pair)	(3 + 2 * (pair))
#define VIRTIO_PERF_VQ_AGENT_CALL(max_vcpus)	(2 + 2 * (max_vcpus))
#define VIRTIO_PERF_VQ_AGENT_NOTICE(max_vcpus)	(3 + 2 * (max_vcpus))

#define VIRTIO_PERF_MAX_COUNTERS	64
#define VIRTIO_PERF_PAGE_SIZE		4096
#define VIRTIO_PERF_NO_VCPU		0xffff

struct virtio_perf_config {
	__le16 max_vcpus;
	__le16 vcpu;		/* the vCPU that reads this field */
	__le32 throttled_requests;
};

/* Events */

#define VIRTIO_PERF_TYPE_RAW		0
#define VIRTIO_PERF_TYPE_HARDWARE	1
#define VIRTIO_PERF_TYPE_CACHE		2
#define VIRTIO_PERF_TYPE_VCPU		3

#define VIRTIO_PERF_HW_CYCLES		0
#define VIRTIO_PERF_HW_INSTRUCTIONS	1
#define VIRTIO_PERF_HW_CACHE_REFERENCES	2
#define VIRTIO_PERF_HW_CACHE_MISSES	3
#define VIRTIO_PERF_HW_BRANCHES		4
#define VIRTIO_PERF_HW_BRANCH_MISSES	5
#define VIRTIO_PERF_HW_BUS_CYCLES	6
#define VIRTIO_PERF_HW_STALLED_FRONTEND	7
#define VIRTIO_PERF_HW_STALLED_BACKEND	8
#define VIRTIO_PERF_HW_REF_CYCLES	9
#define VIRTIO_PERF_HW_COUNT		10

/* The config of a cache event is cache | operation << 8 | result << 16. */
#define VIRTIO_PERF_CACHE_L1D		0
#define VIRTIO_PERF_CACHE_L1I		1
#define VIRTIO_PERF_CACHE_LAST_LEVEL	2
#define VIRTIO_PERF_CACHE_DTLB		3
#define VIRTIO_PERF_CACHE_ITLB		4
#define VIRTIO_PERF_CACHE_BRANCH	5
#define VIRTIO_PERF_CACHE_NODE		6
#define VIRTIO_PERF_CACHE_COUNT		7

#define VIRTIO_PERF_CACHE_OP_READ	0
#define VIRTIO_PERF_CACHE_OP_WRITE	1
#define VIRTIO_PERF_CACHE_OP_PREFETCH	2
#define VIRTIO_PERF_CACHE_OP_COUNT	3

#define VIRTIO_PERF_CACHE_RESULT_ACCESS	0
#define VIRTIO_PERF_CACHE_RESULT_MISS	1
#define VIRTIO_PERF_CACHE_RESULT_COUNT	2

#define VIRTIO_PERF_VCPU_CLOCK		0
#define VIRTIO_PERF_VCPU_SWITCHES	1
#define VIRTIO_PERF_VCPU_MIGRATIONS	2
#define VIRTIO_PERF_VCPU_FAULTS		3
#define VIRTIO_PERF_VCPU_EXITS		4
#define VIRTIO_PERF_VCPU_COUNT		5

#define VIRTIO_PERF_EVENT_USER		(1 << 0)
#define VIRTIO_PERF_EVENT_KERNEL	(1 << 1)
#define VIRTIO_PERF_EVENT_HOST		(1 << 2)
#define VIRTIO_PERF_EVENT_SAMPLING	(1 << 3)
#define VIRTIO_PERF_EVENT_BATCH		(1 << 4)

struct virtio_perf_event {
	__le32 type;
	__le32 flags;
	__le64 config;
};

/* Requests */

#define VIRTIO_PERF_OP_LIST		1	/* requestq */
#define VIRTIO_PERF_OP_ATTACH		2
#define VIRTIO_PERF_OP_OPEN		3
#define VIRTIO_PERF_OP_CLOSE		4
#define VIRTIO_PERF_OP_TRACE_LIST	5
#define VIRTIO_PERF_OP_TRACE_START	6
#define VIRTIO_PERF_OP_TRACE_STOP	7
#define VIRTIO_PERF_OP_OWN_EXITS	8
#define VIRTIO_PERF_OP_FIT		9
#define VIRTIO_PERF_OP_ARM		16	/* cpuq */
#define VIRTIO_PERF_OP_SET_PERIOD	17
#define VIRTIO_PERF_OP_CLOCK		20

#define VIRTIO_PERF_S_OK		0
#define VIRTIO_PERF_S_INVALID		1
#define VIRTIO_PERF_S_UNKNOWN_OP	2
#define VIRTIO_PERF_S_DENIED		3
#define VIRTIO_PERF_S_CANNOT_COUNT	4
#define VIRTIO_PERF_S_LIMIT		5

/* Samples after the first may go to the batch. */
#define VIRTIO_PERF_PERIOD_BATCH	(1 << 0)

/* Every request has this size; bytes that its operation leaves out are 0. */
struct virtio_perf_request {
	__le16 op;
	__le16 counter;		/* CLOSE, SET_PERIOD */
	__le32 reserved;
	union {
		struct {
			__le16 vcpu;
			__le16 pair;
		} attach;
		struct virtio_perf_event open;
		struct {
			__le64 counters;
		} arm, fit;
		struct {
			__le64 deadline;
			__le64 period;
			__le64 flags;
		} set_period;
		struct {
			__le16 source;
		} trace;
		struct {
			__le64 start;
			__le64 end;
		} own_exits;
		__u8 payload[24];
	};
};

#define VIRTIO_PERF_MODEL_SIZE		48
#define VIRTIO_PERF_REASON_SIZE		248

/* The host has given the guest a PMU of the platform's own on purpose. */
#define VIRTIO_PERF_LIST_NATIVE_PMU	(1 << 0)

/* A cpuq request other than CLOCK gets the status alone. */
struct virtio_perf_response {
	__le32 status;
	__le32 reserved;
	union {
		struct {
			__le64 hardware_events;
			__le64 vcpu_events;
			__le16 slots;
			__le16 flags;
			__le16 pipeline_width;
			__le16 reserved;
			char model[VIRTIO_PERF_MODEL_SIZE];
		} list;
		struct {
			__le64 min_period;
			__le16 counter;
			__le16 slots;
			__le16 slot_limit;
			__le16 fixed_slot;
		} open;
		struct {
			__le64 running;
			__le64 lost;
			__le16 sources;
			__le16 reserved[3];
		} trace_list;
		char description[VIRTIO_PERF_REASON_SIZE];	/* TRACE_START */
		char reason[VIRTIO_PERF_REASON_SIZE];	/* unless S_OK */
	};
};

/* The response to CLOCK. The times are in nanoseconds. */
struct virtio_perf_clock {
	__le32 status;
	__le32 clock_id;
	__le64 arrived;
	__le64 left;
};

/* eventq */

#define VIRTIO_PERF_RECORD_PROFILE	8

/* The vCPU is where the host sampled it between these times of the clock. */
struct virtio_perf_profile {
	__le16 type;
	__le16 vcpu;
	__le32 reserved;
	__le64 after;
	__le64 until;
	__le64 ip;
};

#define VIRTIO_PERF_RECORD_SAMPLE	1

#define VIRTIO_PERF_CONTEXT_UNKNOWN	0	/* a vCPU event */
#define VIRTIO_PERF_CONTEXT_GUEST_USER	1
#define VIRTIO_PERF_CONTEXT_GUEST_KERNEL 2
#define VIRTIO_PERF_CONTEXT_HOST_KERNEL	3
#define VIRTIO_PERF_CONTEXT_VMM		4

/* The device has stretched the period to stay within its rate. */
#define VIRTIO_PERF_SAMPLE_THROTTLED	(1 << 0)
/* The next samples of this counter may go to the batch. */
#define VIRTIO_PERF_SAMPLE_BATCHING	(1 << 1)

#define VIRTIO_PERF_NO_HOST_CPU		0xffffffff

struct virtio_perf_sample {
	__le16 type;
	__le16 counter;
	__u8 context;
	__u8 flags;
	__le16 reserved;
	__le32 lost;		/* samples of this counter since the last one */
	__le32 host_cpu;
	__le64 value;
	__le64 period;		/* from value to the next sample */
	__le64 ip;		/* the guest's in every context, or 0 */
};

#define VIRTIO_PERF_RECORD_TRACE	3

/* Sources of host events */
#define VIRTIO_PERF_TRACE_PREEMPT	0
#define VIRTIO_PERF_TRACE_WAKEUP	1
#define VIRTIO_PERF_TRACE_EXIT		2
#define VIRTIO_PERF_TRACE_FAULT		3
#define VIRTIO_PERF_TRACE_OTHER		4	/* and all after it */
#define VIRTIO_PERF_TRACE_SOURCES	64

#define VIRTIO_PERF_TRACE_VALUES	8

/* In a buffer's first record: notify the eventq, as more are waiting. */
#define VIRTIO_PERF_TRACE_MORE		(1 << 0)

/* The bytes after size are not sent, and count as 0. */
struct virtio_perf_trace {
	__le16 type;
	__le16 size;
	__le16 source;
	__le16 flags;
	__le32 lost;		/* events of any source since the last record */
	__le32 clock_id;
	__le64 time;
	union {
		struct {
			__le64 length;
		} preempt;
		struct {
			__le64 halted;
			__le64 slept;
		} wakeup;
		struct {
			__le64 code;
			__le64 ip;
			char reason[32];
		} exit;
		struct {
			__le64 address;
			__le64 ip;
		} fault;
		__le64 values[VIRTIO_PERF_TRACE_VALUES];
	};
};

/* The agent's streams */

#define VIRTIO_PERF_AGENT_STREAMS	8

#define VIRTIO_PERF_AGENT_OP_OPEN	1
#define VIRTIO_PERF_AGENT_OP_CLOSE	2
#define VIRTIO_PERF_AGENT_OP_READ	3
#define VIRTIO_PERF_AGENT_OP_WRITE	4

#define VIRTIO_PERF_AGENT_S_OK		0
#define VIRTIO_PERF_AGENT_S_INVALID	1
#define VIRTIO_PERF_AGENT_S_AGAIN	2
#define VIRTIO_PERF_AGENT_S_ENDED	3

/* The data of a WRITE follows. */
struct virtio_perf_agent_call {
	__le16 op;
	__le16 stream;
	__le32 reserved;
};

/* The data of a READ follows. */
struct virtio_perf_agent_result {
	__le32 status;
	__le32 size;
};

/* Bitmaps, by stream. */
struct virtio_perf_agent_notice {
	__le32 readable;
	__le32 writable;
};

/* Shared memory: a counter page for each vCPU, and then a batch for each */

#define VIRTIO_PERF_STATE_CLOSED	0
#define VIRTIO_PERF_STATE_OPEN		1
#define VIRTIO_PERF_STATE_STOPPED	2

struct virtio_perf_reading {
	__le64 value;
	__le64 time_enabled;
	__le64 time_running;
	__le32 state;
	__le32 reserved;
};

struct virtio_perf_page {
	__le32 sequence;
	__le32 nmi_count;
	struct virtio_perf_sample nmi_sample;
	__le32 doorbell_call;	/* arm64: an SMCCC function ID, or 0 */
	__le32 batch_head;	/* samples put into the batch so far */
	__le32 batch_time;	/* of this snapshot */
	__le32 reserved;
	struct virtio_perf_reading readings[VIRTIO_PERF_MAX_COUNTERS];
	/* The rest of the page is the device's own. */
};

#define VIRTIO_PERF_BATCH_SIZE		128
/* The batch's times count units of 16 ns, and wrap. */
#define VIRTIO_PERF_BATCH_TIME_SHIFT	4

struct virtio_perf_batched_sample {
	__le64 value;
	__le64 ip;
	__le32 time;
	__le16 counter;
	__le16 reserved;
};

/* A ring, at the start of a page of its own. */
struct virtio_perf_batch {
	struct virtio_perf_batched_sample samples[VIRTIO_PERF_BATCH_SIZE];
};

#endif /* _LINUX_VIRTIO_PERF_H */
