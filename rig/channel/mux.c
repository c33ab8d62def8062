/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Carry many packet streams over one byte stream. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "channel.h"

#define STREAMS_MAX 256
/* The inner end announces itself on this stream after each boot. */
#define STREAM_GREETING 0

typedef struct FrameHeader {
    uint32_t stream;
    uint32_t size; /* 0 closes the stream */
} FrameHeader;

typedef struct Frame {
    FrameHeader header;
    Packet packet;
} Frame;

enum { POLL_LINK, POLL_LISTENER, POLL_STREAMS };

typedef struct Mux {
    int link;
    int listener; /* -1 at the inner end */
    uint32_t newest_id;
    int count;
    struct {
        uint32_t id;
        int fd;
    } streams[STREAMS_MAX];
    int next_turn;
    Frame in, out;
    size_t received, sent, to_send;
} Mux;

static void add_stream(Mux *mux, uint32_t id, int fd)
{
    mux->newest_id = id;
    mux->streams[mux->count].id = id;
    mux->streams[mux->count++].fd = fd;
}

static void drop_stream(Mux *mux, int index)
{
    close(mux->streams[index].fd);
    mux->streams[index] = mux->streams[--mux->count];
}

static void drop_all_streams(Mux *mux)
{
    while (mux->count) {
        drop_stream(mux, 0);
    }
}

static void queue_frame(Mux *mux, uint32_t stream, uint32_t size)
{
    mux->out.header = (FrameHeader) { .stream = stream, .size = size };
    mux->sent = 0;
    mux->to_send = sizeof(FrameHeader) + size;
}

static void start_session(Mux *mux, uint32_t id)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair)) {
        err(EXIT_CHANNEL, "socketpair");
    }
    add_stream(mux, id, pair[0]);
    if (fork() == 0) {
        close(mux->link);
        drop_all_streams(mux);
        _exit(session_main(pair[1]));
    }
    close(pair[1]);
}

static void deliver_frame(Mux *mux)
{
    const FrameHeader *header = &mux->in.header;

    if (header->stream == STREAM_GREETING) {
        drop_all_streams(mux);
        puts("ready");
        fflush(stdout);
        return;
    }
    if (header->stream > mux->newest_id && mux->count < STREAMS_MAX) {
        start_session(mux, header->stream);
        return;
    }
    for (int i = 0; i < mux->count; i++) {
        if (mux->streams[i].id != header->stream) {
            continue;
        }
        if (header->size) {
            send(mux->streams[i].fd, &mux->in.packet, header->size,
                 MSG_NOSIGNAL);
        } else {
            drop_stream(mux, i);
        }
        return;
    }
}

static bool read_link(Mux *mux)
{
    for (;;) {
        size_t wanted = sizeof(FrameHeader);
        ssize_t size;

        if (mux->received >= wanted) {
            if (mux->in.header.size > sizeof(Packet)) {
                return false;
            }
            wanted += mux->in.header.size;
        }
        if (mux->received == wanted) {
            deliver_frame(mux);
            mux->received = 0;
            return true;
        }
        size = read(mux->link, (char *)&mux->in + mux->received,
                    wanted - mux->received);
        if (size <= 0) {
            return size < 0 && errno == EAGAIN;
        }
        mux->received += size;
    }
}

static bool write_link(Mux *mux)
{
    ssize_t size = write(mux->link, (char *)&mux->out + mux->sent,
                         mux->to_send - mux->sent);

    if (size < 0) {
        return errno == EAGAIN;
    }
    mux->sent += size;
    return true;
}

/* The first frame of a stream is empty, and opens it. */
static void accept_stream(Mux *mux)
{
    int fd = accept4(mux->listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd >= 0) {
        add_stream(mux, mux->newest_id + 1, fd);
        queue_frame(mux, mux->newest_id, 0);
    }
}

static void read_one_stream(Mux *mux, const struct pollfd *polled)
{
    for (int turn = 0; turn < mux->count; turn++) {
        int i = (mux->next_turn + turn) % mux->count;

        if (polled[i].revents) {
            int size = packet_receive(mux->streams[i].fd, &mux->out.packet);

            queue_frame(mux, mux->streams[i].id, size + 1);
            if (size < 0) {
                drop_stream(mux, i);
            }
            mux->next_turn = i + 1;
            return;
        }
    }
}

static bool run_once(Mux *mux)
{
    struct pollfd polled[POLL_STREAMS + STREAMS_MAX];
    bool sending = mux->sent < mux->to_send;

    polled[POLL_LINK] = (struct pollfd) {
        .fd = mux->link, .events = POLLIN | (sending ? POLLOUT : 0),
    };
    polled[POLL_LISTENER] = (struct pollfd) {
        .fd = mux->count < STREAMS_MAX ? mux->listener : -1, .events = POLLIN,
    };
    for (int i = 0; i < mux->count; i++) {
        polled[POLL_STREAMS + i] = (struct pollfd) {
            .fd = mux->streams[i].fd, .events = POLLIN,
        };
    }
    if (poll(polled, sending ? 1 : POLL_STREAMS + mux->count, -1) < 0) {
        return errno == EINTR;
    }

    if (!sending && polled[POLL_LISTENER].revents) {
        accept_stream(mux);
    } else if (!sending) {
        read_one_stream(mux, &polled[POLL_STREAMS]);
    }
    if (mux->sent < mux->to_send && !write_link(mux)) {
        return false;
    }
    return !(polled[POLL_LINK].revents & ~POLLOUT) || read_link(mux);
}

static void run(int link, int listener)
{
    Mux mux = { .link = link, .listener = listener };

    fcntl(link, F_SETFL, O_NONBLOCK);
    while (run_once(&mux)) {
        continue;
    }
    drop_all_streams(&mux);
    fcntl(link, F_SETFL, 0);
}

void mux_run_outer(int link, int listener)
{
    run(link, listener);
}

void mux_run_inner(int link)
{
    const FrameHeader greeting = { .stream = STREAM_GREETING };

    /* This sleeps until a hub is connected. */
    if (write_all(link, &greeting, sizeof(greeting))) {
        run(link, -1);
    }
}
