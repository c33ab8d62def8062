/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The device's end of the control socket.
 *
 * Any local user can connect. A thread turns strangers away, so that they
 * cannot make the main loop run or contend for the front end's lock.
 */
#include <errno.h>
#include <poll.h>

#include "control.h"

/* Connections that have yet to ask. One more displaces the oldest. */
#define MAX_WAITING 16
/* Out of descriptors, accept() fails without waiting. */
#define ACCEPT_RETRY_US 50000

struct VPerfControl {
    VPerfControlHandler *handler;   /* NULL once stopped */
    void *opaque;
    int listener;
    bool admits_root_only;
    GThread *thread;
};

/* A request on its way from the thread to the main loop. */
typedef struct Call {
    VPerfControl *control;
    int fd;
} Call;

static gboolean serve(void *opaque)
{
    g_autofree Call *call = opaque;
    char request[32] = "";

    if (call->control->handler &&
        recv(call->fd, request, sizeof(request) - 1, MSG_DONTWAIT) > 0) {
        call->control->handler(call->control->opaque, request, call->fd);
    } else {
        close(call->fd);
    }
    g_atomic_rc_box_release(call->control);
    return G_SOURCE_REMOVE;
}

/* Returns the connection of somebody who may manage the VM, or -1. */
static int admit(const VPerfControl *control)
{
    int fd = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (fd < 0) {
        g_usleep(ACCEPT_RETRY_US);
    } else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
               !vperf_control_may_manage(peer.uid, control->admits_root_only ?
                                                   0 : geteuid())) {
        vperf_close(&fd);
    }
    return fd;
}

static void *listen_for_requests(void *opaque)
{
    VPerfControl *control = opaque;
    /* The listener, and then the waiting connections, oldest first. */
    struct pollfd fds[1 + MAX_WAITING] = { { control->listener, POLLIN } };
    unsigned count = 1;
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    while (poll(fds, count, -1) < 0 || !(fds[0].revents & POLLHUP)) {
        int fd = fds[0].revents ? admit(control) : -1;
        bool is_full = count == G_N_ELEMENTS(fds);
        unsigned kept = 1;

        for (unsigned i = 1; i < count; i++) {
            if (fds[i].revents || (i == 1 && is_full && fd >= 0)) {
                Call *call = g_new(Call, 1);

                *call = (Call) { g_atomic_rc_box_acquire(control), fds[i].fd };
                g_idle_add_full(G_PRIORITY_DEFAULT, serve, call, NULL);
            } else {
                fds[kept++] = fds[i];
            }
        }
        if (fd >= 0) {
            fds[kept++] = (struct pollfd) { fd, POLLIN };
        }
        count = kept;
    }
    while (--count) {
        close(fds[count].fd);
    }
    return NULL;
}

/*
 * libvirt runs all its QEMUs as one user and has AppArmor keep them apart, but
 * before Linux 6.17 AppArmor does not see who connects to an abstract socket.
 */
static bool shares_user_with_other_vms(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *label = NULL;

    if (!g_file_get_contents("/proc/self/attr/current", &label, NULL, &error)) {
        return g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_ACCES);
    }
    return g_str_has_prefix(label, "libvirt-");
}

VPerfControl *vperf_control_start(VPerfControlHandler *handler, void *opaque,
                                  GError **error)
{
    g_autofree char *random = g_uuid_string_random();
    g_autofree char *name =
        g_strdup_printf(VPERF_CONTROL_PREFIX "%d/%s", getpid(), random);
    struct sockaddr_un address;
    socklen_t size = vperf_control_address(&address, name);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    VPerfControl *control;

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) ||
        listen(fd, SOMAXCONN)) {
        vperf_fail(error, 0, "cannot listen on @%s: %s", name,
                   g_strerror(errno));
        vperf_close(&fd);
        return NULL;
    }
    control = g_atomic_rc_box_new(VPerfControl);
    *control = (VPerfControl) {
        handler, opaque, fd, shares_user_with_other_vms()
    };
    control->thread = g_thread_new("vperf-control", listen_for_requests,
                                   control);
    return control;
}

void vperf_control_stop(VPerfControl *control)
{
    shutdown(control->listener, SHUT_RDWR);
    g_thread_join(control->thread);
    close(control->listener);
    control->handler = NULL;
    g_atomic_rc_box_release(control);
}
