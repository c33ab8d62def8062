/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Small tools that any part may use, and that know nothing of perf events. */
#ifndef VPERF_BASE_H
#define VPERF_BASE_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/un.h>
#include <unistd.h>

/* The code of such an error is the VIRTIO_PERF_S_* status for the guest. */
#define VPERF_ERROR (vperf_error_quark())
GQuark vperf_error_quark(void);

/* Sets such an error and returns false. */
bool vperf_fail(GError **error, int status, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* The same for an error that has only a text, and no status. */
#define vperf_fail_plain(error, ...) vperf_fail(error, 0, __VA_ARGS__)

#define VPERF_BIT(number) (1ULL << (number))

/* Takes the lowest bit out of a bitmap that is not empty. */
static inline unsigned vperf_take_bit(uint64_t *bitmap)
{
    unsigned number = __builtin_ctzll(*bitmap);

    *bitmap &= *bitmap - 1;
    return number;
}

/* Declares bit, and runs through the bits that the bitmap has at the start. */
#define VPERF_FOR_EACH_BIT(bit, bitmap) \
    for (uint64_t bit##_rest = (bitmap), bit; \
         bit##_rest && ((bit) = vperf_take_bit(&bit##_rest), true);)

/* Holds a GMutex until the end of the block. */
#define VPERF_LOCK_GUARD(mutex) \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) G_PASTE(guard, __LINE__) = \
        g_mutex_locker_new(mutex)

/* Closes a descriptor unless it is -1, and leaves -1 in its place. */
static inline void vperf_close(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
    }
    *fd = -1;
}

/*
 * The clock that a guest reads: CLOCK_MONOTONIC, but from the device's start,
 * so that the guest does not learn the host's uptime.
 */

typedef struct VPerfClock {
    uint32_t id;        /* random, and never 0 */
    uint64_t epoch;     /* CLOCK_MONOTONIC at this clock's 0 */
} VPerfClock;

/* All times are in nanoseconds. */
uint64_t vperf_monotonic_time(void);

void vperf_clock_start(VPerfClock *clock);

static inline uint64_t vperf_clock_read(const VPerfClock *clock)
{
    return vperf_monotonic_time() - clock->epoch;
}

/* A rate limit that allows short bursts. Times are in microseconds. */

typedef struct VPerfRate {
    int64_t interval_ns;
    int64_t burst_ns;
    int64_t paid_until_ns;  /* when all that was taken will have been earned */
} VPerfRate;

/* Sets the limit, and forgives nothing that was taken under an earlier one. */
void vperf_rate_set(VPerfRate *rate, uint32_t per_second, uint32_t burst);

/* Takes one and returns 0, or returns how long to wait for it. */
int64_t vperf_rate_take(VPerfRate *rate, int64_t now);

/* Takes what has been used since a past time, even if that makes a debt. */
void vperf_rate_charge(VPerfRate *rate, int64_t since, uint32_t count);

/* How many could be taken at once. */
uint32_t vperf_rate_available(const VPerfRate *rate, int64_t now);

/* Whether less than half a burst is available. */
bool vperf_rate_is_low(const VPerfRate *rate, int64_t now);

/* Whether one in this time is more than an equal share of the rate. */
bool vperf_rate_exceeds_share(const VPerfRate *rate, int64_t time,
                              unsigned shares);

/* Whether a whole burst is available. */
bool vperf_rate_is_rested(const VPerfRate *rate, int64_t now);

/* Messages on a SOCK_SEQPACKET socket, each with at most one descriptor. */

/* Each of these sets errno when it fails. A descriptor of -1 means none. */

bool vperf_packet_address(const char *path, struct sockaddr_un *address);

bool vperf_packet_send(int socket_fd, const void *message, size_t size, int fd);

/*
 * Returns the size that was sent, even if it is more than fits; 0 at the end;
 * or -1. EMFILE says that the message came, but its descriptor did not.
 */
ssize_t vperf_packet_receive(int socket_fd, void *message, size_t size,
                             int *fd);

#endif
