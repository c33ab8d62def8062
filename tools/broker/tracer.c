/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Rings are read by the clock. Waking up for a record would cost the vCPU an
 * interrupt, and often its CPU, both of which make more records.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "encoder.h"
#include "event/event.h"
#include "host/host.h"
#include "perf/perf.h"
#include "tracer.h"

#define FORWARD_INTERVAL_US 10000
/* While some ring gets a quarter full in that time. */
#define BUSY_INTERVAL_US 2000
/* 64 vCPUs with every source, or 1024 with the named ones. */
#define MAX_EVENTS 4096
/* So many go through a pipe whole or not at all. */
#define BATCH (PIPE_BUF / sizeof(VPerfBrokerRecord))

typedef struct Stream {
    unsigned vcpu;
    pid_t thread;
    int ring_fd;            /* -1 until a source needs the ring */
    VPerfRing *ring;
    int events[VIRTIO_PERF_TRACE_SOURCES];
    uint64_t lost;          /* that the peer has not heard of */
} Stream;

struct Tracer {
    const Peer *peer;
    int pipe_fd;
    GPtrArray *streams;
    unsigned events;
    /* By source, while it runs: */
    char *selections[VIRTIO_PERF_TRACE_SOURCES];
    Encoder *encoders[VIRTIO_PERF_TRACE_SOURCES];
    uint64_t forwarded;     /* bitmap of the sources that use the rings */
    int64_t forwarded_at;
    int64_t interval;
};

typedef struct HostRecord {
    struct perf_event_header header;
    union {
        struct {
            uint64_t time;
            uint64_t period;
            uint32_t size;
            uint8_t raw[ENCODER_RAW_SIZE];
        } sample;
        struct {
            uint64_t id;
            uint64_t count;
        } lost;
    };
} HostRecord;

static bool fail(GError **error, const char *action, const char *advice)
{
    return vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                      "the host's broker cannot %s: %s; %s", action,
                      g_strerror(errno), advice);
}

static int open_attr(pid_t thread, void *attr, GError **error)
{
    int fd = vperf_perf_event_open(attr, thread, -1, -1);

    if (fd < 0) {
        fail(error, "trace the vCPU's thread",
             "the operator must run \"virtio-perf doctor\"");
    }
    return fd;
}

static struct perf_event_attr timed_attr(uint32_t type, uint64_t config)
{
    return (struct perf_event_attr) {
        .size = sizeof(struct perf_event_attr),
        .type = type,
        .config = config,
        .sample_period = 1,
        /* Without the period, an event that counts N would give N records. */
        .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
        .disabled = 1,
        .remove_on_exec = 1,
    };
}

static void close_event(Tracer *tracer, Stream *stream, unsigned source)
{
    if (stream->events[source] >= 0) {
        close(stream->events[source]);
        stream->events[source] = -1;
        tracer->events--;
    }
}

static void close_ring(Stream *stream)
{
    if (stream->ring) {
        vperf_ring_unmap(g_steal_pointer(&stream->ring));
        close(stream->ring_fd);
    }
}

static void clear_stream(Tracer *tracer, Stream *stream)
{
    for (unsigned source = 0; source < VIRTIO_PERF_TRACE_SOURCES; source++) {
        close_event(tracer, stream, source);
    }
    close_ring(stream);
}

/* A vCPU that was unplugged comes back with another thread. */
static Stream *get_stream(Tracer *tracer, unsigned vcpu, pid_t thread)
{
    Stream *stream;

    for (unsigned i = 0; i < tracer->streams->len; i++) {
        stream = tracer->streams->pdata[i];
        if (stream->vcpu == vcpu) {
            if (stream->thread != thread) {
                clear_stream(tracer, stream);
                stream->thread = thread;
            }
            return stream;
        }
    }
    stream = g_new0(Stream, 1);
    stream->vcpu = vcpu;
    stream->thread = thread;
    memset(stream->events, -1, sizeof(stream->events));
    g_ptr_array_add(tracer->streams, stream);
    return stream;
}

/* The ring belongs to an event of its own, as sources come and go. */
static bool open_ring(Tracer *tracer, Stream *stream, GError **error)
{
    struct perf_event_attr attr = timed_attr(PERF_TYPE_SOFTWARE,
                                             PERF_COUNT_SW_DUMMY);

    stream->ring_fd = peer_open_on_thread(tracer->peer, stream->thread,
                                          open_attr, &attr, error);
    if (stream->ring_fd < 0) {
        return false;
    }
    stream->ring = vperf_ring_map(stream->ring_fd,
                                  vperf_broker_ring_size() - getpagesize());
    if (!stream->ring) {
        fail(error, "lock memory for records", "raise its RLIMIT_MEMLOCK");
        close(stream->ring_fd);
    }
    return stream->ring;
}

static int open_forwarded(Tracer *tracer, Stream *stream,
                          struct perf_event_attr *attr,
                          VPerfCodeRange own_exits, GError **error)
{
    int fd;

    if (!stream->ring && !open_ring(tracer, stream, error)) {
        return -1;
    }
    fd = peer_open_on_thread(tracer->peer, stream->thread, open_attr, attr,
                             error);
    if (fd < 0) {
        return -1;
    }
    if (own_exits.start < own_exits.end) {
        vperf_tracepoint_filter(fd, own_exits, 0);
    }
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, stream->ring_fd)) {
        fail(error, "route the records", "try again");
        close(fd);
        return -1;
    }
    return fd;
}

/*
 * Signals a thread as it loses its CPU without having gone to sleep. It then
 * finds the gap in its switch log, before the guest runs on.
 */
static int open_alarm(pid_t thread, void *attr, GError **error)
{
    int fd = open_attr(thread, attr, error);

    if (fd >= 0 &&
        (ioctl(fd, PERF_EVENT_IOC_SET_FILTER, "!(prev_state & 255)") ||
         !vperf_signal_overflows(fd, thread, VPERF_BROKER_PREEMPT_SIGNAL))) {
        fail(error, "watch for preemptions", "try again");
        close(fd);
        return -1;
    }
    return fd;
}

static int open_preemptions(Tracer *tracer, Stream *stream,
                            struct perf_event_attr *attr, int *log_fd,
                            GError **error)
{
    struct perf_event_attr log_attr = vperf_switch_log_attr();

    *log_fd = peer_open_on_thread(tracer->peer, stream->thread, open_attr,
                                  &log_attr, error);
    return *log_fd < 0 ? -1 : peer_open_on_thread(tracer->peer, stream->thread,
                                                  open_alarm, attr, error);
}

static Encoder *load_encoder(const Peer *peer, char **words, GError **error)
{
    const char *hazard = vperf_tracepoint_hazard(words[0]);
    g_autofree char *format = NULL;
    Encoder *encoder;

    if (hazard) {
        vperf_fail(error, VIRTIO_PERF_S_DENIED,
                   "no policy can allow %.60s, which %s", words[0], hazard);
        return NULL;
    }
    format = vperf_tracepoint_format(VPERF_TRACEFS, words[0], NULL);
    if (!format) {
        vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                   "the host has no tracepoint %.60s, or no tracefs; the "
                   "operator must run \"virtio-perf policy check\"", words[0]);
        return NULL;
    }
    encoder = encoder_new(words, format, error);
    if (encoder && *encoder_omissions(encoder)) {
        g_printerr("process %d gets %s without some fields: %s\n",
                   peer->credentials.pid, words[0], encoder_omissions(encoder));
    }
    return encoder;
}

static bool select_source(Tracer *tracer, unsigned source, const char *text,
                          char **words, GError **error)
{
    if (tracer->selections[source]) {
        if (!g_str_equal(tracer->selections[source], text)) {
            return vperf_fail(error, VIRTIO_PERF_S_INVALID,
                              "the broker got a request for a source that runs "
                              "another tracepoint");
        }
        return true;
    }
    tracer->encoders[source] = load_encoder(tracer->peer, words, error);
    if (tracer->encoders[source]) {
        tracer->selections[source] = g_strdup(text);
    }
    return tracer->encoders[source];
}

bool tracer_start(Tracer *tracer, const VPerfBrokerTraceRequest *request,
                  char **words, VPerfBrokerReply *reply, int *reply_fd,
                  GError **error)
{
    unsigned source = request->head.counter;
    struct perf_event_attr attr;
    Stream *stream;
    int fd;

    if (tracer->events == MAX_EVENTS) {
        return vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                          "the host's broker holds too many tracepoints for "
                          "this guest; disable some");
    }
    if (!select_source(tracer, source, request->selection, words, error)) {
        return false;
    }
    attr = timed_attr(PERF_TYPE_TRACEPOINT,
                      encoder_id(tracer->encoders[source]));
    stream = get_stream(tracer, request->head.vcpu, request->head.thread);
    close_event(tracer, stream, source);

    if (vperf_tracepoint_source(words[0]) == VIRTIO_PERF_TRACE_PREEMPT) {
        fd = open_preemptions(tracer, stream, &attr, reply_fd, error);
    } else {
        fd = open_forwarded(tracer, stream, &attr, request->own_exits, error);
        tracer->forwarded |= (uint64_t)(fd >= 0) << source;
    }
    if (fd < 0) {
        return false;
    }
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    stream->events[source] = fd;
    tracer->events++;
    g_strlcpy(reply->description, encoder_description(tracer->encoders[source]),
              sizeof(reply->description));
    return true;
}

static bool encode(Tracer *tracer, const Stream *stream, const HostRecord *host,
                   VPerfBrokerRecord *record)
{
    uint16_t id;

    memcpy(&id, host->sample.raw, sizeof(id));
    VPERF_FOR_EACH_BIT(source, tracer->forwarded) {
        if (encoder_id(tracer->encoders[source]) == id) {
            *record = (VPerfBrokerRecord) {
                .vcpu = stream->vcpu,
                .trace = { .source = source, .time = host->sample.time },
            };
            return encoder_encode(tracer->encoders[source], stream->thread,
                                  host->sample.raw, &record->trace);
        }
    }
    return false;
}

/* Never waits: what does not fit is lost, and the next batch says so. */
static void send_batch(Tracer *tracer, Stream *stream, VPerfBrokerRecord *batch,
                       unsigned count)
{
    if (!count) {
        if (!stream->lost) {
            return;
        }
        batch[0] = (VPerfBrokerRecord) { .vcpu = stream->vcpu };
    }
    batch[0].trace.lost = MIN(stream->lost, UINT32_MAX);
    if (write(tracer->pipe_fd, batch, MAX(count, 1) * sizeof(*batch)) > 0) {
        stream->lost -= batch[0].trace.lost;
    } else {
        stream->lost += count;
    }
}

/* Returns the share of the ring that was in use. */
static double forward_stream(Tracer *tracer, Stream *stream)
{
    uint64_t end = vperf_ring_head(stream->ring);
    double used = end - stream->ring->data_tail;
    VPerfBrokerRecord batch[BATCH];
    unsigned count = 0;
    HostRecord host;

    while (stream->ring->data_tail < end &&
           vperf_ring_read(stream->ring, &host, sizeof(host))) {
        bool is_loss = host.header.type == PERF_RECORD_LOST;

        if (host.header.type == PERF_RECORD_SAMPLE) {
            count += encode(tracer, stream, &host, &batch[count]);
        }
        if (count == BATCH || is_loss) {
            send_batch(tracer, stream, batch, count);
            count = 0;
        }
        stream->lost += is_loss ? host.lost.count : 0;
    }
    send_batch(tracer, stream, batch, count);
    return used / stream->ring->data_size;
}

void tracer_forward_now(Tracer *tracer)
{
    double fullest = 0;

    for (unsigned i = 0; i < tracer->streams->len; i++) {
        Stream *stream = tracer->streams->pdata[i];
        double used = stream->ring ? forward_stream(tracer, stream) : 0;

        fullest = MAX(fullest, used);
    }
    tracer->interval = fullest * FORWARD_INTERVAL_US > tracer->interval / 4.0 ?
                       BUSY_INTERVAL_US : FORWARD_INTERVAL_US;
    tracer->forwarded_at = g_get_monotonic_time();
}

void tracer_stop(Tracer *tracer, unsigned source)
{
    for (unsigned i = 0; i < tracer->streams->len; i++) {
        close_event(tracer, tracer->streams->pdata[i], source);
    }
    if (tracer->forwarded & VPERF_BIT(source)) {
        tracer_forward_now(tracer);
    }
    tracer->forwarded &= ~VPERF_BIT(source);
    for (unsigned i = 0; !tracer->forwarded && i < tracer->streams->len; i++) {
        Stream *stream = tracer->streams->pdata[i];

        close_ring(stream);
        stream->lost = 0;
    }
    g_clear_pointer(&tracer->encoders[source], encoder_free);
    g_clear_pointer(&tracer->selections[source], g_free);
}

int tracer_forward(Tracer *tracer)
{
    int64_t wait = tracer->forwarded_at + tracer->interval -
                   g_get_monotonic_time();

    if (!tracer->forwarded) {
        return -1;
    }
    if (wait <= 0) {
        tracer_forward_now(tracer);
        wait = tracer->interval;
    }
    return (wait + 999) / 1000;
}

Tracer *tracer_new(const Peer *peer, int *read_fd, GError **error)
{
    Tracer *tracer;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK)) {
        fail(error, "make a pipe", "raise its limit on open files");
        return NULL;
    }
    /* A smaller one only loses more. */
    fcntl(ends[1], F_SETPIPE_SZ, VPERF_BROKER_PIPE_SIZE);

    tracer = g_new0(Tracer, 1);
    tracer->peer = peer;
    tracer->pipe_fd = ends[1];
    tracer->streams = g_ptr_array_new_with_free_func(g_free);
    *read_fd = ends[0];
    return tracer;
}

void tracer_free(Tracer *tracer)
{
    for (unsigned source = 0; source < VIRTIO_PERF_TRACE_SOURCES; source++) {
        tracer_stop(tracer, source);
    }
    g_ptr_array_unref(tracer->streams);
    close(tracer->pipe_fd);
    g_free(tracer);
}
