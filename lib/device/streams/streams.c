/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A stream is one end of a socket pair, whose other end a host program holds.
 * The driver's calls read and write it without waiting, and a notice says when
 * to try again. So the device keeps no data and no buffer, a slow reader holds
 * up its own stream alone, and there is nothing to migrate.
 */
#include <errno.h>
#include <glib-unix.h>
#include <sys/socket.h>

#include "streams.h"

/* Bounds the time for which one call holds the front end's lock. */
#define SOCKET_BUFFER_SIZE (256 * 1024)

typedef struct Stream {
    VPerfStreams *streams;
    bool is_open;           /* in the guest */
    int fd;                 /* -1 until a host program takes it */
    unsigned data_watch;
    unsigned room_watch;
} Stream;

struct VPerfStreams {
    VPerfVm *vm;
    Stream all[VIRTIO_PERF_AGENT_STREAMS];
    struct virtio_perf_agent_notice notice;     /* the next one */
};

static bool has_driver(const VPerfStreams *streams)
{
    return vperf_vm_has_feature(streams->vm, VIRTIO_PERF_F_AGENT);
}

void vperf_streams_send_notice(VPerfStreams *streams)
{
    VPerfVm *vm = streams->vm;
    unsigned noticeq = VIRTIO_PERF_VQ_AGENT_NOTICE(vm->config.max_vcpus);
    struct virtio_perf_agent_notice notice = streams->notice;
    VPerfBuffer *buffer;

    if (!(notice.readable | notice.writable) || !has_driver(streams) ||
        !VPERF_FRONTEND(vm, is_running)) {
        return;
    }
    buffer = vperf_vm_pop_writable(vm, noticeq, sizeof(notice));
    if (buffer) {
        streams->notice.readable = streams->notice.writable = 0;
        vperf_vm_push(vm, noticeq, buffer, &notice, sizeof(notice));
        VPERF_FRONTEND(vm, interrupt, noticeq);
    }
}

static gboolean data_arrived(int fd, GIOCondition condition, void *opaque)
{
    Stream *stream = opaque;

    stream->data_watch = 0;
    stream->streams->notice.readable |= 1U << (stream - stream->streams->all);
    vperf_streams_send_notice(stream->streams);
    return G_SOURCE_REMOVE;
}

static gboolean room_freed(int fd, GIOCondition condition, void *opaque)
{
    Stream *stream = opaque;

    stream->room_watch = 0;
    stream->streams->notice.writable |= 1U << (stream - stream->streams->all);
    vperf_streams_send_notice(stream->streams);
    return G_SOURCE_REMOVE;
}

static void watch(Stream *stream, bool for_data)
{
    unsigned *id = for_data ? &stream->data_watch : &stream->room_watch;

    *id = *id ?: g_unix_fd_add(stream->fd, for_data ? G_IO_IN : G_IO_OUT,
                               for_data ? data_arrived : room_freed, stream);
}

static void close_stream(Stream *stream)
{
    g_clear_handle_id(&stream->data_watch, g_source_remove);
    g_clear_handle_id(&stream->room_watch, g_source_remove);
    vperf_close(&stream->fd);
    stream->is_open = false;
}

/* The data of a call follows its header, in either direction. */
static uint32_t transfer(Stream *stream, bool to_guest,
                         const VPerfSegments *segments, size_t header,
                         uint32_t *size)
{
    size_t wanted = segments->size - header;
    g_autofree struct iovec *iov = g_new(struct iovec, segments->count);
    struct msghdr message = { .msg_iov = iov, .msg_iovlen = segments->count };
    ssize_t done;

    if (!wanted) {
        return VIRTIO_PERF_AGENT_S_INVALID;
    }
    if (!stream->is_open) {
        return VIRTIO_PERF_AGENT_S_ENDED;
    }
    if (stream->fd < 0) {
        /* The host speaks first. */
        return to_guest ? VIRTIO_PERF_AGENT_S_AGAIN
                        : VIRTIO_PERF_AGENT_S_INVALID;
    }
    for (unsigned i = 0; i < segments->count; i++) {
        size_t skipped = MIN(header, segments->iov[i].iov_len);

        iov[i].iov_base = (char *)segments->iov[i].iov_base + skipped;
        iov[i].iov_len = segments->iov[i].iov_len - skipped;
        header -= skipped;
    }
    done = to_guest ? recvmsg(stream->fd, &message, MSG_DONTWAIT)
                    : sendmsg(stream->fd, &message,
                              MSG_DONTWAIT | MSG_NOSIGNAL);
    if (!done || (done < 0 && errno != EAGAIN)) {
        return VIRTIO_PERF_AGENT_S_ENDED;
    }
    *size = MAX(done, 0);
    if (to_guest || *size < wanted) {
        watch(stream, to_guest);
    }
    return *size ? VIRTIO_PERF_AGENT_S_OK : VIRTIO_PERF_AGENT_S_AGAIN;
}

static uint32_t serve(VPerfStreams *streams, VPerfBuffer *buffer,
                      const struct virtio_perf_agent_call *call, uint32_t *size)
{
    Stream *stream;

    if (call->stream >= VIRTIO_PERF_AGENT_STREAMS || call->reserved) {
        return VIRTIO_PERF_AGENT_S_INVALID;
    }
    stream = &streams->all[call->stream];
    switch (call->op) {
    case VIRTIO_PERF_AGENT_OP_OPEN:
    case VIRTIO_PERF_AGENT_OP_CLOSE:
        close_stream(stream);
        stream->is_open = call->op == VIRTIO_PERF_AGENT_OP_OPEN;
        return VIRTIO_PERF_AGENT_S_OK;
    case VIRTIO_PERF_AGENT_OP_READ:
        return transfer(stream, true, &buffer->writable,
                        sizeof(struct virtio_perf_agent_result), size);
    case VIRTIO_PERF_AGENT_OP_WRITE:
        return transfer(stream, false, &buffer->readable, sizeof(*call), size);
    default:
        return VIRTIO_PERF_AGENT_S_INVALID;
    }
}

static bool serve_next_call(VPerfStreams *streams, unsigned callq)
{
    VPerfBuffer *buffer = VPERF_FRONTEND(streams->vm, pop, callq);
    struct virtio_perf_agent_result result = { 0 };
    struct virtio_perf_agent_call call;

    if (!buffer) {
        return false;
    }
    if (buffer->writable.size < sizeof(result) ||
        vperf_buffer_read(buffer, &call, sizeof(call)) < sizeof(call)) {
        VPERF_FRONTEND(streams->vm, drop, callq, buffer,
                       "an agent's call is too short");
        return false;
    }
    result.status = serve(streams, buffer, &call, &result.size);
    vperf_buffer_write(buffer, &result, sizeof(result));
    VPERF_FRONTEND(streams->vm, push, callq, buffer, sizeof(result) +
                   (call.op == VIRTIO_PERF_AGENT_OP_READ ? result.size : 0));
    return true;
}

void vperf_streams_serve_calls(VPerfStreams *streams, unsigned most)
{
    unsigned callq = VIRTIO_PERF_VQ_AGENT_CALL(streams->vm->config.max_vcpus);
    unsigned served = 0;

    while (served < most && has_driver(streams) &&
           serve_next_call(streams, callq)) {
        served++;
    }
    if (served) {
        VPERF_FRONTEND(streams->vm, interrupt, callq);
    }
}

static Stream *find_idle_stream(VPerfStreams *streams, GError **error)
{
    const char *cause = has_driver(streams) ?
        "no agent runs in the guest; its admin can start virtio-perf-agent" :
        "no agent runs in the guest, nor a driver for one; its admin can load "
        "virtio_perf and start virtio-perf-agent";

    if (!VPERF_FRONTEND(streams->vm, is_running)) {
        vperf_fail(error, 0, "the guest is not running; resume it first");
        return NULL;
    }
    for (unsigned i = 0; i < VIRTIO_PERF_AGENT_STREAMS; i++) {
        if (streams->all[i].is_open && streams->all[i].fd < 0) {
            return &streams->all[i];
        }
        if (streams->all[i].is_open) {
            cause = "the guest's agent serves all the sessions that it can; "
                    "wait for one to end";
        }
    }
    vperf_fail(error, 0, "%s", cause);
    return NULL;
}

int vperf_streams_connect(VPerfStreams *streams, GError **error)
{
    Stream *stream = find_idle_stream(streams, error);
    int buffer_size = SOCKET_BUFFER_SIZE;
    int ends[2];

    if (!stream) {
        return -1;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
        vperf_fail(error, 0, "QEMU cannot create a socket pair: %s",
                   g_strerror(errno));
        return -1;
    }
    /* The default size works too, with more wake-ups. */
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &buffer_size,
               sizeof(buffer_size));
    stream->fd = ends[0];
    watch(stream, true);
    return ends[1];
}

void vperf_streams_resume(VPerfStreams *streams)
{
    for (unsigned i = 0; i < VIRTIO_PERF_AGENT_STREAMS; i++) {
        if (has_driver(streams) && !streams->all[i].is_open) {
            streams->notice.readable |= 1U << i;
            streams->notice.writable |= 1U << i;
        }
    }
    vperf_streams_send_notice(streams);
}

void vperf_streams_close_all(VPerfStreams *streams)
{
    for (unsigned i = 0; i < VIRTIO_PERF_AGENT_STREAMS; i++) {
        close_stream(&streams->all[i]);
    }
    streams->notice.readable = streams->notice.writable = 0;
}

VPerfStreams *vperf_streams_new(VPerfVm *vm)
{
    VPerfStreams *streams = g_new0(VPerfStreams, 1);

    streams->vm = vm;
    for (unsigned i = 0; i < VIRTIO_PERF_AGENT_STREAMS; i++) {
        streams->all[i] = (Stream) { streams, .fd = -1 };
    }
    return streams;
}
