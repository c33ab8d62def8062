/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Streams between host programs and the guest's agent. */
#ifndef VPERF_STREAMS_H
#define VPERF_STREAMS_H

#include "../vm/vm.h"

/* All of it needs the front end's lock. */
typedef struct VPerfStreams VPerfStreams;

/* Close its streams before freeing it with g_free(). */
VPerfStreams *vperf_streams_new(VPerfVm *vm);
void vperf_streams_close_all(VPerfStreams *streams);

/* Returns the host's end of a stream that the agent has open, or -1. */
int vperf_streams_connect(VPerfStreams *streams, GError **error);

/* Serves up to so many of the driver's calls. */
void vperf_streams_serve_calls(VPerfStreams *streams, unsigned most);
/* Tells the driver which streams it can use again, if there are any. */
void vperf_streams_send_notice(VPerfStreams *streams);
/* Has the driver look at its streams, which a migration may have ended. */
void vperf_streams_resume(VPerfStreams *streams);

#endif
