/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finding the broker, and opening events with it or without. */
#include <errno.h>
#include <poll.h>

#include "link.h"

bool vperf_link_drop_dead_broker(VPerfLink *link)
{
    if (!link->broker ||
        poll(&(struct pollfd) { vperf_broker_fd(link->broker) }, 1, 0) <= 0) {
        return false;
    }
    vperf_vm_log(link->vm, "the broker %s; open events keep counting, on the "
                 "slow path", vperf_broker_loss(link->broker));
    g_clear_pointer(&link->broker, vperf_broker_free);
    return true;
}

static void greet(VPerfLink *link, GError **error)
{
    VPerfGreeting greeting = vperf_broker_greet(link->dialled, error);

    if (greeting == VPERF_GREETING_ANSWERED) {
        link->broker = g_steal_pointer(&link->dialled);
    } else if (greeting == VPERF_GREETING_FAILED) {
        g_clear_pointer(&link->dialled, vperf_broker_free);
    }
}

void vperf_link_connect(VPerfLink *link)
{
    const char *path = link->vm->config.broker_path;
    g_autoptr(GError) error = NULL;
    bool is_refused;

    if (link->broker || !path) {
        return;
    }
    if (link->dialled) {
        greet(link, &error);
    }
    /* A broker that never answered may have been replaced. */
    if (!link->dialled && !link->broker) {
        g_clear_error(&error);
        link->dialled = vperf_broker_dial(path, &link->patience, &error);
        if (link->dialled) {
            greet(link, &error);
        }
    }
    /* A broker may see more of the host than this process could. */
    link->host_is_probed &= !link->broker;

    /* It is normal to have no broker. Being turned away is logged, once. */
    is_refused = error && !link->patience.was_hurried &&
                 g_file_test(path, G_FILE_TEST_EXISTS);
    if (is_refused && !link->was_refused) {
        vperf_vm_log(link->vm, "%s", error->message);
    }
    link->was_refused = is_refused;
}

void vperf_link_close(VPerfLink *link)
{
    g_clear_pointer(&link->broker, vperf_broker_free);
    g_clear_pointer(&link->dialled, vperf_broker_free);
}

void vperf_link_probe(VPerfLink *link)
{
    VPerfHost *host = &link->host;

    if (link->host_is_probed) {
        return;
    }
    if (!link->broker || !vperf_broker_probe(link->broker, host, NULL)) {
        vperf_host_probe(host);
    }
    host->guest_in_user_mode = !link->vm->config.kvm;
    link->host_is_probed = true;
    link->room = (VPerfRoom) { host->slots, host->fixed_events };
    link->room_expires_at = 0;
    vperf_link_follow_policy(link);
}

bool vperf_link_allows(const VPerfLink *link, const VPerfEvent *event,
                       VPerfDenial *denial)
{
    VPerfModels models = {
        .host = link->host.model,
        .guest = link->vm->config.guest_model ?: link->host.model,
    };

    return vperf_policy_allows(link->vm->policy, event, &models, denial);
}

static int open_part(VPerfLink *link, const VPerfEvent *event, unsigned counter,
                     unsigned part, pid_t thread, GError **error)
{
    int fd;

    if (link->broker) {
        return vperf_broker_open(link->broker, event, counter, part, thread,
                                 link->vm->own_exits, error);
    }
    fd = vperf_host_open(&link->host, event, part, thread, error);
    if (fd < 0 && vperf_link_is_stalled(link)) {
        g_clear_error(error);
        vperf_broker_fail_silent(error);
    }
    if (fd >= 0 && vperf_event_is_vm_exits(event) &&
        !vperf_tracepoint_filter(fd, link->vm->own_exits, event->flags)) {
        vperf_fail(error, VIRTIO_PERF_S_CANNOT_COUNT,
                   "the host cannot filter KVM's exits: %s", g_strerror(errno));
        vperf_close(&fd);
    }
    return fd;
}

VPerfHostCounter *vperf_link_open(VPerfLink *link, const VPerfEvent *event,
                                  unsigned counter, pid_t thread,
                                  GError **error)
{
    g_autoptr(VPerfHostCounter) it = g_new0(VPerfHostCounter, 1);

    it->event = *event;
    while (it->parts < vperf_host_parts(&link->host, event)) {
        int fd = open_part(link, event, counter, it->parts, thread, error);

        if (fd < 0) {
            return NULL;
        }
        it->fds[it->parts++] = fd;
        /* The probe found no PMU, so whatever hid it then has gone. */
        if (vperf_event_needs_slot(event) && !link->host.slots) {
            link->host_is_probed = false;
            vperf_link_probe(link);
        }
    }
    return g_steal_pointer(&it);
}
