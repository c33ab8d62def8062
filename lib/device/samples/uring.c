/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Interrupting a thread's KVM_RUN, without a signal, each time that a
 * descriptor becomes readable.
 *
 * A signal needs a frame and a sigreturn, and also wakes whoever polls a
 * signalfd, as QEMU's main loop does. The completion of an io_uring poll is
 * work for the thread that submitted it, and KVM returns EINTR for that too.
 * Unlike a signal, it leaves no trace if the thread is outside KVM_RUN.
 */
#include <liburing.h>
#include <poll.h>

#include "internal.h"

/* With the rings' header, these fit in a page. */
#define COMPLETIONS 128

struct io_uring *vperf_uring_watch(int fd)
{
    g_autofree struct io_uring *uring = g_new(struct io_uring, 1);
    struct io_uring_params params = {
        .flags = IORING_SETUP_CQSIZE,
        .cq_entries = COMPLETIONS,
    };

    if (io_uring_queue_init_params(1, uring, &params)) {
        return NULL;
    }
    io_uring_prep_poll_multishot(io_uring_get_sqe(uring), fd, POLLIN);
    if (io_uring_submit(uring) != 1 || !vperf_uring_acknowledge(uring)) {
        io_uring_queue_exit(uring);
        return NULL;
    }
    return g_steal_pointer(&uring);
}

void vperf_uring_free(struct io_uring *uring)
{
    io_uring_queue_exit(uring);
    g_free(uring);
}

bool vperf_uring_acknowledge(struct io_uring *uring)
{
    struct io_uring_cqe *completion;
    unsigned head, count = 0;
    bool goes_on = true;

    io_uring_for_each_cqe(uring, head, completion) {
        goes_on = completion->flags & IORING_CQE_F_MORE;
        count++;
    }
    io_uring_cq_advance(uring, count);
    /* A full ring ends the poll, too. */
    return goes_on && count < COMPLETIONS;
}
