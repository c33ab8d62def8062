/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Using the broker while there is one, and doing without while there is not. */
#include "session-private.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void set_broker(VPerfSession *session, VPerfBroker *broker)
{
    VPERF_LOCK_GUARD(&session->lock);

    g_clear_pointer(&session->broker, vperf_broker_free);
    session->broker = broker;
    session->kernel_filler = false;
    session->filler_failed = false;
}

/* QEMU's own filler takes over until there is another broker. */
static void give_up_filler(VPerfSession *session, const GError *error)
{
    vperf_session_log(session, "snapshots take the slow path: %s",
                      error->message);
    g_mutex_lock(&session->lock);
    session->kernel_filler = false;
    session->filler_failed = true;
    g_mutex_unlock(&session->lock);
}

/* Moves the pages into the broker's memory, unseen by the guest. */
static bool adopt_pages(VPerfSession *session, GError **error)
{
    size_t size = VPERF_PAGES_SIZE(session->config.max_vcpus);
    void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                        session->pages_fd, 0);

    if (shared == MAP_FAILED) {
        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_LIMIT,
                    "cannot map the broker's pages: %s", g_strerror(errno));
        return false;
    }
    g_mutex_lock(&session->lock);
    memcpy(shared, session->pages, size);
    if (mremap(shared, size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
               session->pages) == MAP_FAILED) {
        /* The guest's view may be gone with the old mapping. */
        g_error("cannot move the counter pages: %s", g_strerror(errno));
    }
    g_mutex_unlock(&session->lock);
    return true;
}

static bool bind_meter(VPerfSession *session, unsigned vcpu, unsigned counter,
                       GError **error)
{
    const VPerfMeter *meter = session->vcpus[vcpu].meters[counter];

    for (unsigned part = 0; meter && part < meter->parts; part++) {
        if (!vperf_broker_bind_event(session->broker, vcpu, counter, part,
                                     meter->fds[part], error)) {
            return false;
        }
    }
    return true;
}

static bool bind_vcpu(VPerfSession *session, unsigned vcpu, GError **error)
{
    pid_t thread = vperf_session_live_thread(session, vcpu);

    if (!thread) {
        return true;
    }
    for (uint64_t open = session->open; open;) {
        if (!bind_meter(session, vcpu, vperf_take_counter(&open), error)) {
            return false;
        }
    }
    return vperf_broker_bind_vcpu(session->broker, vcpu, thread, error);
}

static bool start_filler(VPerfSession *session, GError **error)
{
    bool had_pages = session->pages_fd >= 0;

    if (!vperf_broker_start_filler(session->broker, session->config.max_vcpus,
                                   &session->pages_fd, error)) {
        return false;
    }
    if (!had_pages && !adopt_pages(session, error)) {
        close(session->pages_fd);
        session->pages_fd = -1;
        return false;
    }
    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        if (!bind_vcpu(session, vcpu, error)) {
            return false;
        }
    }
    g_mutex_lock(&session->lock);
    session->kernel_filler = true;
    g_mutex_unlock(&session->lock);
    return true;
}

/* A guest that has never counted leaves KVM's exit path alone. */
static void start_filler_if_due(VPerfSession *session)
{
    g_autoptr(GError) error = NULL;

    if (session->broker && session->config.ioeventfd && session->open &&
        !session->kernel_filler && !session->filler_failed &&
        !start_filler(session, &error)) {
        give_up_filler(session, error);
    }
}

void vperf_session_bind_vcpu(VPerfSession *session, unsigned vcpu)
{
    g_autoptr(GError) error = NULL;

    if (session->kernel_filler && !bind_vcpu(session, vcpu, &error)) {
        give_up_filler(session, error);
    }
}

void vperf_session_bind_counter(VPerfSession *session, unsigned counter)
{
    g_autoptr(GError) error = NULL;

    for (unsigned vcpu = 0;
         session->kernel_filler && vcpu < session->config.max_vcpus; vcpu++) {
        if (!bind_meter(session, vcpu, counter, &error)) {
            give_up_filler(session, error);
        }
    }
    start_filler_if_due(session);
}

void vperf_session_unbind_counter(VPerfSession *session, unsigned counter)
{
    /* A filler that was given up may still hold events. */
    if (session->kernel_filler || session->filler_failed) {
        vperf_broker_unbind_counter(session->broker, counter, NULL);
    }
}

void vperf_session_probe_host(VPerfSession *session)
{
    VPerfHost host;

    if (session->host_is_probed) {
        return;
    }
    if (!session->broker || !vperf_broker_probe(session->broker, &host, NULL)) {
        vperf_host_probe(&host);
    }
    host.guest_in_user_mode = !session->config.kvm;
    session->host_is_probed = true;
    session->room_expires_at = 0;

    g_mutex_lock(&session->lock);
    session->host = host;
    session->room = (VPerfRoom) { host.slots, host.fixed_events };
    g_mutex_unlock(&session->lock);
}

int vperf_session_open_part(VPerfSession *session, const VPerfEvent *event,
                            unsigned counter, unsigned part, pid_t thread,
                            GError **error)
{
    bool is_exits = vperf_event_is_vm_exits(event);
    int fd;

    if (!session->broker) {
        fd = vperf_host_open(&session->host, event, part, thread, error);
        if (fd >= 0 && is_exits) {
            vperf_tracepoint_skip_code(fd, session->own_exits);
        }
    } else if (is_exits) {
        fd = vperf_broker_open_exits(session->broker, event, session->own_exits,
                                     thread, error);
    } else {
        fd = vperf_broker_open(session->broker, event, counter, part, thread,
                               error);
    }
    /* Whatever hid the PMU from the probe has gone. */
    if (fd >= 0 && vperf_event_needs_slot(event) && !session->host.slots) {
        session->host_is_probed = false;
        vperf_session_probe_host(session);
    }
    return fd;
}

static bool is_gone(const VPerfBroker *broker)
{
    struct pollfd hangup = { .fd = vperf_broker_fd(broker) };

    return poll(&hangup, 1, 0) > 0;
}

static void connect_broker(VPerfSession *session)
{
    const char *path = session->config.broker_path;
    g_autoptr(GError) error = NULL;
    bool refused;

    set_broker(session, vperf_broker_connect(path, &error));
    /* Having no broker is in order. Being turned away is news, once. */
    refused = error && g_file_test(path, G_FILE_TEST_EXISTS);
    if (refused && !session->broker_refused) {
        vperf_session_log(session, "%s", error->message);
    }
    session->broker_refused = refused;
}

int vperf_session_check_broker(VPerfSession *session)
{
    VPERF_LOCK_GUARD(&session->slow_lock);

    if (session->broker && is_gone(session->broker)) {
        vperf_session_log(session, "the broker has gone; open events keep "
                          "counting, on the slow path");
        vperf_session_trace_lose_broker(session);
        set_broker(session, NULL);
    }
    if (!session->broker && session->config.broker_path) {
        connect_broker(session);
        /* It may see more of the host than this process could. */
        session->host_is_probed &= !session->broker;
    }
    if (!session->broker) {
        return -1;
    }
    start_filler_if_due(session);
    return fcntl(vperf_broker_fd(session->broker), F_DUPFD_CLOEXEC, 0);
}

bool vperf_session_wants_broker(VPerfSession *session)
{
    VPERF_LOCK_GUARD(&session->lock);

    return session->config.broker_path && session->config.ioeventfd &&
           session->open && !session->broker;
}

bool vperf_session_has_kernel_filler(VPerfSession *session)
{
    VPERF_LOCK_GUARD(&session->lock);

    return session->kernel_filler;
}

void vperf_session_set_doorbell(VPerfSession *session, uint64_t address)
{
    VPERF_LOCK_GUARD(&session->lock);

    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        session->pages[vcpu].doorbell = address;
    }
}

void vperf_session_set_doorbell_call(VPerfSession *session, uint32_t function)
{
    VPERF_LOCK_GUARD(&session->lock);

    for (unsigned vcpu = 0; vcpu < session->config.max_vcpus; vcpu++) {
        session->pages[vcpu].guest.doorbell_call = function;
    }
}
