/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * QEMU's side of the broker protocol. Calls block, for a bounded time, and
 * only one thread may call at once. Errors are of the domain VPERF_ERROR.
 * A call that loses the broker also makes vperf_broker_fd() readable.
 */
#ifndef VPERF_BROKER_CLIENT_H
#define VPERF_BROKER_CLIENT_H

#include "broker-protocol.h"

#define VPERF_BROKER_SOCKET "/run/virtio-perf/broker.sock"
/* Its members, and root, may connect. */
#define VPERF_BROKER_GROUP "virtio-perf"

typedef struct VPerfBroker VPerfBroker;

VPerfBroker *vperf_broker_connect(const char *path, GError **error);
void vperf_broker_free(VPerfBroker *broker);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VPerfBroker, vperf_broker_free)

/* Reports G_IO_HUP once the broker is gone. */
int vperf_broker_fd(const VPerfBroker *broker);

/* The functions of host.h, with the broker's privilege. */
bool vperf_broker_probe(VPerfBroker *broker, VPerfHost *host, GError **error);
/* For these two, this process tries for itself if the broker is NULL or fails. */
uint32_t vperf_broker_fit(VPerfBroker *broker, const VPerfHost *host,
                          const VPerfFit *fit);
VPerfRoom vperf_broker_room(VPerfBroker *broker, const VPerfHost *host,
                            VPerfBeside beside);
int vperf_broker_open(VPerfBroker *broker, const VPerfEvent *event,
                      unsigned counter, unsigned part, pid_t thread,
                      GError **error);

/* For vm_exits, whose descriptor takes no filter once the broker has set one. */
int vperf_broker_open_exits(VPerfBroker *broker, const VPerfEvent *event,
                            VPerfCodeRange own_exits, pid_t thread,
                            GError **error);

/*
 * Starts the in-kernel filler for this process. *pages_fd is the descriptor
 * that an earlier broker gave, or -1 to get one: VPERF_PAGES_SIZE(vcpus) bytes
 * to map shared. Fails, with the cause, on a host that cannot run the filler.
 */
bool vperf_broker_start_filler(VPerfBroker *broker, unsigned vcpus,
                               int *pages_fd, GError **error);

/* Tells the filler which thread runs a vCPU. */
bool vperf_broker_bind_vcpu(VPerfBroker *broker, unsigned vcpu, pid_t thread,
                            GError **error);

/* Gives the filler an event to read; the caller keeps its descriptor. */
bool vperf_broker_bind_event(VPerfBroker *broker, unsigned vcpu,
                             unsigned counter, unsigned part, int fd,
                             GError **error);

/* Makes the filler let go of a counter's events, on every vCPU. */
bool vperf_broker_unbind_counter(VPerfBroker *broker, unsigned counter,
                                 GError **error);

/* Once for a connection. Returns the pipe that records will come from, or -1. */
int vperf_broker_start_tracer(VPerfBroker *broker, GError **error);

/* description, unless NULL, takes VIRTIO_PERF_REASON_SIZE bytes. */
bool vperf_broker_start_source(VPerfBroker *broker,
                               VPerfBrokerTraceRequest *request,
                               char *description, int *log_fd, GError **error);
bool vperf_broker_stop_source(VPerfBroker *broker, unsigned source,
                              GError **error);

#endif
