/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A double of virtio-perf-broker, on a thread of the test. It gives the host
 * PERF_SLOTS counters and any tracepoint, whose events the test makes happen.
 */
#ifndef TESTS_VIRTIO_PERF_BROKER_H
#define TESTS_VIRTIO_PERF_BROKER_H

#include "hw/virtio/perf-lib/broker/broker.h"
#include "virtio-perf-util.h"

#define PERF_BROKER_MODEL "GenuineIntel-6-8F"
/* Its shortest period is well below PERF_FIRED_PERIOD. */
#define PERF_FIRED_EVENT(flags) HW_EVENT(CACHE_MISSES, flags)
#define PERF_FIRED_PERIOD 1200
#define PERF_WITH_BROKER(...) \
    ((PerfSetup) { __VA_ARGS__, .broker_model = PERF_BROKER_MODEL })

PerfBroker *perf_broker_start(const char *path, const char *model);
/* Call it once QEMU runs, and before that opens anything. */
void perf_broker_start_pmu(PerfBroker *broker);
/* To QEMU, it has died. */
void perf_broker_stop(PerfBroker *broker);
/* While it is stalled it answers nothing, as after SIGSTOP. */
void perf_broker_stall(PerfBroker *broker, bool stall);
bool perf_broker_holds_request(PerfBroker *broker);

/* Each event but vcpu_clock happens that many times, on each vCPU. */
void perf_broker_fire(PerfBroker *broker, unsigned times);
/* The next event to open reads once like this, and then fails. */
void perf_broker_break_next_event(PerfBroker *broker, VPerfCount only_reading);

/* Whether the source runs on the vCPU, and if so, how it was started. */
bool perf_broker_has_source(PerfBroker *broker, unsigned source, unsigned vcpu,
                            VPerfBrokerTraceRequest *request);
/* From now on, no source starts on that vCPU. */
void perf_broker_refuse_sources(PerfBroker *broker, unsigned vcpu);
/* Returns once QEMU has read them. */
void perf_broker_send_records(PerfBroker *broker,
                              const VPerfBrokerRecord *records, unsigned count);

#endif
