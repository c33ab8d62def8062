/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../common/common.h"
#include "control/control.h"
#include "guests.h"

#define CONNECT_SECONDS 5
#define HELLO_SECONDS 10
/* Turning on function tracing rewrites the kernel's code. */
#define ACCEPT_SECONDS 60
#define STOP_SECONDS 30

/* It has to fit an empty socket. */
#define MAX_REQUEST_SIZE (32 * 1024)
#define MAX_TEXT_SIZE 1024

typedef enum Phase {
    PHASE_HELLO,
    PHASE_ACCEPT,
    PHASE_SERVICE,
    PHASE_ENDED,
} Phase;

struct AgentClient {
    int fd;
    uint64_t clock_epoch;
    VPerfFrameReader reader;
    Phase phase;
    gint64 phase_began;
    gint64 stop_was_sent;   /* or 0 */
};

char *agent_text(const void *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? data : "",
                                      MIN(size, MAX_TEXT_SIZE));

    return cli_printable(text);
}

static void enter(AgentClient *client, Phase phase)
{
    client->phase = phase;
    client->phase_began = g_get_monotonic_time();
}

/* If the agent is gone, the next read says so. */
static void send_frame(AgentClient *client, uint16_t type, uint16_t channel,
                       const char *data, size_t size)
{
    VPerfFrameHeader header = { size, type, channel };
    struct iovec parts[] = {
        { &header, sizeof(header) },
        { (void *)data, size },
    };

    sendmsg(client->fd, &(struct msghdr) { .msg_iov = parts, .msg_iovlen = 2 },
            MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Not O_NONBLOCK, which the QEMU that passed the descriptor could clear. */
static ssize_t receive_now(int fd, void *buffer, size_t size)
{
    return recv(fd, buffer, size, MSG_DONTWAIT);
}

AgentClient *agent_client_new(int fd, uint64_t clock_epoch, const char *service,
                              const char *const *fields, GError **error)
{
    g_autoptr(AgentClient) client = g_new0(AgentClient, 1);
    g_autoptr(GString) request = g_string_new_len(service, strlen(service) + 1);

    client->fd = fd;
    client->clock_epoch = clock_epoch;
    for (; fields && *fields; fields++) {
        g_string_append_len(request, *fields, strlen(*fields) + 1);
    }
    if (request->len > MAX_REQUEST_SIZE) {
        vperf_fail_plain(error, "the request is over %d KiB; use patterns",
                         MAX_REQUEST_SIZE / 1024);
        return NULL;
    }
    send_frame(client, VPERF_FRAME_HELLO, VPERF_AGENT_VERSION, request->str,
               request->len);
    enter(client, PHASE_HELLO);
    return g_steal_pointer(&client);
}

AgentClient *agent_client_start(const Guest *guest, const char *service,
                                const char *const *fields, GError **error)
{
    int fd = guest_ask_for_descriptor(guest, VPERF_CONTROL_AGENT,
                                      CONNECT_SECONDS, error);

    if (fd < 0) {
        return NULL;
    }
    return agent_client_new(fd, member_number(guest->device, "clock-epoch"),
                            service, fields, error);
}

int agent_client_fd(const AgentClient *client)
{
    return client->fd;
}

static bool deliver(AgentClient *client, VPerfFrame frame,
                    AgentFrameFunc *on_frame, void *opaque, GError **error)
{
    VPerfClockFrame clock;

    if (frame.type == VPERF_FRAME_CLOCK) {
        if (!vperf_frame_get(&frame, &clock, sizeof(clock), error)) {
            return false;
        }
        clock.host_ns += client->clock_epoch;
        frame.data = (const uint8_t *)&clock;
    }
    return on_frame(opaque, &frame, error);
}

static bool take_frame(AgentClient *client, const VPerfFrame *frame,
                       AgentFrameFunc *on_frame, void *opaque, GError **error)
{
    bool in_service = client->phase == PHASE_SERVICE;

    if (client->phase == PHASE_HELLO && frame->type == VPERF_FRAME_HELLO) {
        enter(client, PHASE_ACCEPT);
        return frame->channel == VPERF_AGENT_VERSION ||
               vperf_fail_plain(error, "the agent speaks version %u, and this "
                                "program %d; upgrade the older one",
                                frame->channel, VPERF_AGENT_VERSION);
    }
    if (client->phase == PHASE_ACCEPT && frame->type == VPERF_FRAME_ACCEPT) {
        enter(client, PHASE_SERVICE);
        return true;
    }
    if (frame->type == VPERF_FRAME_ERROR) {
        g_autofree char *text = agent_text(frame->data, frame->size);

        return vperf_fail_plain(error, "%s", text);
    }
    if (in_service && frame->type == VPERF_FRAME_END) {
        enter(client, PHASE_ENDED);
        return true;
    }
    if (in_service && (frame->type == VPERF_FRAME_CLOCK ||
                       frame->type >= VPERF_FRAME_SERVICE)) {
        return deliver(client, *frame, on_frame, opaque, error);
    }
    return vperf_fail_plain(error, "the agent breaks the protocol, with a frame"
                            " of type %u", frame->type);
}

/* Takes the frames that are in hand, until the session is in that phase. */
static bool take_frames(AgentClient *client, Phase until,
                        AgentFrameFunc *on_frame, void *opaque, GError **error)
{
    GError *cause = NULL;
    VPerfFrame frame;

    while (client->phase < until &&
           vperf_frame_reader_next(&client->reader, &frame, &cause)) {
        if (!take_frame(client, &frame, on_frame, opaque, error)) {
            return false;
        }
    }
    if (cause) {
        g_propagate_prefixed_error(error, cause,
                                   "the agent breaks the protocol: ");
    }
    return !cause;
}

static bool is_over(gint64 start, unsigned seconds)
{
    return g_get_monotonic_time() - start > seconds * G_TIME_SPAN_SECOND;
}

static bool check_deadlines(const AgentClient *client, GError **error)
{
    unsigned seconds = client->phase == PHASE_HELLO ? HELLO_SECONDS
                                                    : ACCEPT_SECONDS;

    if (client->phase < PHASE_SERVICE &&
        is_over(client->phase_began, seconds)) {
        return vperf_fail_plain(error, "the agent has not answered in %u "
                                "seconds; it may be stopped or stuck", seconds);
    }
    if (client->stop_was_sent && is_over(client->stop_was_sent, STOP_SECONDS)) {
        return vperf_fail_plain(error, "the agent has not finished in %d "
                                "seconds", STOP_SECONDS);
    }
    return true;
}

static bool advance(AgentClient *client, Phase until, AgentFrameFunc *on_frame,
                    void *opaque, GError **error)
{
    ssize_t size;

    if (!take_frames(client, until, on_frame, opaque, error)) {
        return false;
    }
    if (client->phase >= until) {
        return true;
    }
    size = vperf_frame_reader_fill(&client->reader, client->fd, receive_now);
    if (!size || (size < 0 && errno != EAGAIN)) {
        return vperf_fail_plain(error, "the stream was cut: the agent died, or "
                                "the guest was reset, migrated or shut down, "
                                "or lost its device");
    }
    return take_frames(client, until, on_frame, opaque, error) &&
           (client->phase >= until || check_deadlines(client, error));
}

bool agent_client_await(AgentClient *client, GError **error)
{
    while (advance(client, PHASE_SERVICE, NULL, NULL, error)) {
        if (client->phase >= PHASE_SERVICE) {
            return true;
        }
        poll(&(struct pollfd) { client->fd, POLLIN }, 1, 1000);
    }
    return false;
}

AgentState agent_client_receive(AgentClient *client, AgentFrameFunc *on_frame,
                                void *opaque, GError **error)
{
    if (!advance(client, PHASE_ENDED, on_frame, opaque, error)) {
        return AGENT_FAILED;
    }
    return client->phase == PHASE_ENDED ? AGENT_ENDED : AGENT_RUNNING;
}

void agent_client_stop(AgentClient *client)
{
    if (!client->stop_was_sent) {
        client->stop_was_sent = g_get_monotonic_time();
        send_frame(client, VPERF_FRAME_STOP, 0, NULL, 0);
    }
}

void agent_client_free(AgentClient *client)
{
    if (client) {
        close(client->fd);
        vperf_frame_reader_clear(&client->reader);
        g_free(client);
    }
}
