/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "kick.h"

#include <glib.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* With the rings' header, these fit in a page. */
#define COMPLETIONS 128

struct VPerfKick {
    int ring_fd;
    char *rings;
    size_t rings_size;
    struct io_cqring_offsets completions;
};

static unsigned *ring_field(const VPerfKick *kick, unsigned offset)
{
    return (unsigned *)(kick->rings + offset);
}

static bool submit_poll(VPerfKick *kick, const struct io_uring_params *params,
                        int fd)
{
    struct io_uring_sqe *request = mmap(NULL, sizeof(*request),
                                        PROT_READ | PROT_WRITE, MAP_SHARED,
                                        kick->ring_fd, IORING_OFF_SQES);
    bool submitted;

    if (request == MAP_FAILED) {
        return false;
    }
    *request = (struct io_uring_sqe) {
        .opcode = IORING_OP_POLL_ADD,
        .fd = fd,
        .len = IORING_POLL_ADD_MULTI,
        .poll32_events = POLLIN,
    };
    *ring_field(kick, params->sq_off.tail) = 1;
    submitted = syscall(SYS_io_uring_enter, kick->ring_fd, 1, 0, 0, NULL,
                        0) == 1;
    munmap(request, sizeof(*request));
    return submitted;
}

VPerfKick *vperf_kick_new(int fd)
{
    struct io_uring_params params = {
        .flags = IORING_SETUP_CQSIZE,
        .cq_entries = COMPLETIONS,
    };
    int ring_fd = syscall(SYS_io_uring_setup, 1, &params);
    VPerfKick *kick;

    if (ring_fd < 0) {
        return NULL;
    }
    kick = g_new(VPerfKick, 1);
    kick->ring_fd = ring_fd;
    kick->completions = params.cq_off;
    kick->rings_size = params.cq_off.cqes +
                       params.cq_entries * sizeof(struct io_uring_cqe);
    kick->rings = mmap(NULL, kick->rings_size, PROT_READ | PROT_WRITE,
                       MAP_SHARED, ring_fd, IORING_OFF_CQ_RING);
    if (kick->rings == MAP_FAILED ||
        !(params.features & IORING_FEAT_SINGLE_MMAP) ||
        !submit_poll(kick, &params, fd) || !vperf_kick_acknowledge(kick)) {
        vperf_kick_free(kick);
        return NULL;
    }
    return kick;
}

void vperf_kick_free(VPerfKick *kick)
{
    if (kick->rings != MAP_FAILED) {
        munmap(kick->rings, kick->rings_size);
    }
    close(kick->ring_fd);
    g_free(kick);
}

bool vperf_kick_acknowledge(VPerfKick *kick)
{
    const struct io_uring_cqe *completions =
        (const void *)(kick->rings + kick->completions.cqes);
    unsigned *head = ring_field(kick, kick->completions.head);
    unsigned tail = __atomic_load_n(ring_field(kick, kick->completions.tail),
                                    __ATOMIC_ACQUIRE);
    /* A full ring ends the poll, too. */
    bool goes_on = tail == *head ||
                   (tail - *head < COMPLETIONS &&
                    completions[(tail - 1) % COMPLETIONS].flags &
                    IORING_CQE_F_MORE);

    __atomic_store_n(head, tail, __ATOMIC_RELEASE);
    return goes_on;
}
