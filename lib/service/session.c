/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One session: the greeting, the consent, and the stream beneath a service. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "service.h"
#include "uapi/virtio_perf_agent.h"

/* Frames go out as they lie in memory. */
static_assert(G_BYTE_ORDER == G_LITTLE_ENDIAN);

#define HELLO_TIMEOUT_MS 10000
/* For a slow host, once the agent has been told to exit. */
#define LAST_WORDS_MS 2000

/* False if the time ran out, or a signal has come. */
static bool await_stream(AgentSession *session, short events, int timeout_ms)
{
    struct pollfd fds[] = {
        { session->stream, events },
        { session->terminated ? -1 : session->signals, POLLIN },
    };

    TEMP_FAILURE_RETRY(poll(fds, G_N_ELEMENTS(fds), timeout_ms));
    session->terminated |= fds[1].revents;
    return fds[0].revents;
}

static void fill(AgentSession *session)
{
    ssize_t size = vperf_frame_reader_fill(&session->reader, session->stream,
                                           read);

    session->hung_up |= !size || (size < 0 && errno != EAGAIN);
}

/* After a write has failed: whether to try it again. */
static bool await_room(AgentSession *session, GError **error)
{
    if (errno == EAGAIN &&
        ((!session->terminated && await_stream(session, POLLOUT, -1)) ||
         await_stream(session, POLLOUT, LAST_WORDS_MS))) {
        return true;
    }
    session->hung_up = true;
    return vperf_fail_plain(error, "the host has stopped reading");
}

/* With NULL data, the payload is the caller's to send. */
static bool send_frame(AgentSession *session, VPerfFrameHeader header,
                       const void *data, GError **error)
{
    struct iovec parts[] = {
        { &header, sizeof(header) },
        { (void *)data, data ? header.size : 0 },
    };

    if (session->hung_up) {
        return vperf_fail_plain(error, "the host has hung up");
    }
    while (parts[0].iov_len || parts[1].iov_len) {
        ssize_t sent = writev(session->stream, parts, G_N_ELEMENTS(parts));

        if (sent < 0 && !await_room(session, error)) {
            return false;
        }
        for (unsigned i = 0; i < G_N_ELEMENTS(parts) && sent > 0; i++) {
            size_t part = MIN(sent, parts[i].iov_len);

            parts[i].iov_base = (char *)parts[i].iov_base + part;
            parts[i].iov_len -= part;
            sent -= part;
        }
    }
    return true;
}

bool agent_send(AgentSession *session, uint16_t type, uint16_t channel,
                const void *data, size_t size, GError **error)
{
    g_assert(size <= VPERF_FRAME_MAX_SIZE);
    return send_frame(session, (VPerfFrameHeader) { size, type, channel }, data,
                      error);
}

bool agent_send_pipe(AgentSession *session, uint16_t type, uint16_t channel,
                     int pipe, size_t size, GError **error)
{
    if (!agent_send(session, type, channel, NULL, size, error)) {
        return false;
    }
    while (size) {
        ssize_t sent = splice(pipe, NULL, session->stream, NULL, size, 0);

        if (sent > 0) {
            size -= sent;
        } else if (!await_room(session, error)) {
            return false;
        }
    }
    return true;
}

bool agent_send_clock(AgentSession *session, GError **error)
{
    struct vperf_agent_clock clock;
    VPerfClockFrame frame;

    if (ioctl(session->stream, VPERF_AGENT_SYNC_CLOCK, &clock)) {
        return vperf_fail_plain(error, "cannot read the device's clock: %s",
                                g_strerror(errno));
    }
    frame = (VPerfClockFrame) { clock.guest, clock.device, clock.error };
    return agent_send(session, VPERF_FRAME_CLOCK, 0, &frame, sizeof(frame),
                      error);
}

bool agent_accept(AgentSession *session, GError **error)
{
    return agent_send(session, VPERF_FRAME_ACCEPT, 0, NULL, 0, error);
}

static bool should_finish(AgentSession *session)
{
    g_autoptr(GError) error = NULL;
    VPerfFrame frame;

    while (vperf_frame_reader_next(&session->reader, &frame, &error)) {
        session->stopped |= frame.type == VPERF_FRAME_STOP;
    }
    session->hung_up |= error != NULL;
    return session->stopped || session->terminated || session->hung_up;
}

bool agent_wait(AgentSession *session, struct pollfd *fds, unsigned count,
                int timeout_ms)
{
    g_autofree struct pollfd *all = g_new0(struct pollfd, count + 2);

    if (should_finish(session)) {
        return false;
    }
    all[0] = (struct pollfd) { session->stream, POLLIN };
    all[1] = (struct pollfd) { session->signals, POLLIN };
    for (unsigned i = 0; i < count; i++) {
        all[2 + i] = (struct pollfd) { fds[i].fd, fds[i].events };
    }
    TEMP_FAILURE_RETRY(poll(all, count + 2, timeout_ms));
    for (unsigned i = 0; i < count; i++) {
        fds[i].revents = all[2 + i].revents;
    }
    session->terminated |= all[1].revents;
    if (all[0].revents) {
        fill(session);
    }
    return !should_finish(session);
}

/* False with no error if no host program was there after all. */
static bool await_hello(AgentSession *session, VPerfFrame *hello,
                        GError **error)
{
    while (!vperf_frame_reader_next(&session->reader, hello, error)) {
        if (*error || session->hung_up ||
            !await_stream(session, POLLIN, HELLO_TIMEOUT_MS)) {
            return false;
        }
        fill(session);
    }
    return true;
}

/* Returns the service's name, which lasts as long as the frame. */
static const char *read_request(AgentSession *session, const VPerfFrame *hello,
                                GError **error)
{
    const char *name = (const char *)hello->data;
    const char *end = name + hello->size;
    GPtrArray *fields;

    if (hello->channel != VPERF_AGENT_VERSION) {
        vperf_fail_plain(error, "the agent speaks version %d, and the host %u",
                         VPERF_AGENT_VERSION, hello->channel);
        return NULL;
    }
    if (hello->type != VPERF_FRAME_HELLO || !hello->size || end[-1]) {
        vperf_fail_plain(error, "the host's request is malformed");
        return NULL;
    }
    fields = g_ptr_array_new();
    for (const char *field = name + strlen(name) + 1; field < end;
         field += strlen(field) + 1) {
        g_ptr_array_add(fields, g_strdup(field));
    }
    g_ptr_array_add(fields, NULL);
    session->request = (GStrv)g_ptr_array_free(fields, false);
    return name;
}

static bool run_if_allowed(AgentSession *session, const AgentService *service,
                           const AgentService *const *services,
                           const char *path, GError **error)
{
    const char *name = service->consent.word;
    g_autoptr(GPtrArray) sections = consent_load(path, services, NULL);

    if (!sections) {
        return vperf_fail_plain(error, "the guest allows nothing, since %s has "
                                "a mistake; its admin can find it with "
                                "\"virtio-perf-agent --check\"", path);
    }
    session->consent = consent_find(sections, service);
    if (!session->consent) {
        return vperf_fail_plain(error, "the guest does not allow \"%s\"; its "
                                "admin can set \"allow = true\" under [%s] in "
                                "%s", name, name, path);
    }
    g_message("the host asks for \"%s\"", name);
    return service->run(session, error);
}

static bool run(AgentSession *session, const VPerfFrame *hello,
                const AgentService *const *services, const char *consent_path,
                GError **error)
{
    const char *name = read_request(session, hello, error);

    if (!name) {
        return false;
    }
    for (const AgentService *const *service = services; *service; service++) {
        if (g_str_equal(name, (*service)->consent.word)) {
            return consent_path ? run_if_allowed(session, *service, services,
                                                 consent_path, error)
                                : (*service)->run(session, error);
        }
    }
    return vperf_fail_plain(error, "the guest's agent has no service \"%.40s\";"
                            " its admin can upgrade it", name);
}

static int catch_signals(void)
{
    sigset_t signals;

    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static void converse(AgentSession *session, const AgentService *const *services,
                     const char *consent_path, GError **error)
{
    VPerfFrame hello;

    if (!await_hello(session, &hello, error) ||
        !agent_send(session, VPERF_FRAME_HELLO, VPERF_AGENT_VERSION, NULL, 0,
                    error)) {
        return;
    }
    if (run(session, &hello, services, consent_path, error) &&
        session->terminated && !session->stopped) {
        vperf_fail_plain(error, "the agent was told to exit");
    }
    if (*error) {
        agent_send(session, VPERF_FRAME_ERROR, 0, (*error)->message,
                   MIN(strlen((*error)->message), VPERF_FRAME_MAX_SIZE), NULL);
    } else {
        agent_send(session, VPERF_FRAME_END, 0, NULL, 0, error);
    }
}

bool agent_serve(int stream, const AgentService *const *services,
                 const char *consent_path, GError **error)
{
    AgentSession session = { .stream = stream, .signals = catch_signals() };
    GError *cause = NULL;

    converse(&session, services, consent_path, &cause);
    g_strfreev(session.request);
    vperf_frame_reader_clear(&session.reader);
    close(session.signals);
    if (cause) {
        g_propagate_error(error, cause);
    }
    return !cause;
}
