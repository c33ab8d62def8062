/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The hardware counters that guests' policies keep for the host. */
#include <errno.h>
#include <fcntl.h>

#include "../common/common.h"
#include "base/base.h"
#include "guests.h"

/*
 * Commands that share a reserve take turns through this file. Each locks
 * LOCK_USERS; the one whose turn it is also locks LOCK_HOLDER.
 */
#define LOCK_PATH "/run/virtio-perf-reserve.lock"
enum { LOCK_USERS, LOCK_HOLDER };

struct Reserve {
    int fd;                 /* -1 if the file did not open */
    bool has_turn;
};

unsigned reserve_smallest(const GPtrArray *guests, const Guest **owner)
{
    unsigned smallest = RESERVE_NONE;

    for (unsigned i = 0; i < guests->len; i++) {
        const Guest *guest = guests->pdata[i];
        uint64_t size = member_number(member_object(guest->device, "limits"),
                                      "host-reserve");

        if (size && size < smallest) {
            smallest = size;
            if (owner) {
                *owner = guest;
            }
        }
    }
    return smallest;
}

/* Without the file, every lock is granted. */
static bool set_lock(const Reserve *reserve, off_t byte, short type)
{
    struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

    return reserve->fd < 0 || !fcntl(reserve->fd, F_OFD_SETLK, &lock);
}

Reserve *reserve_join(void)
{
    Reserve *reserve = g_new0(Reserve, 1);

    reserve->fd = open(LOCK_PATH, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (reserve->fd < 0) {
        cli_error("cannot open " LOCK_PATH ": %s; beside another stat, top, "
                  "export or record, this may exceed a host-reserve",
                  g_strerror(errno));
    }
    set_lock(reserve, LOCK_USERS, F_RDLCK);
    return reserve;
}

void reserve_leave(Reserve *reserve)
{
    vperf_close(&reserve->fd);
    g_free(reserve);
}

bool reserve_is_shared(const Reserve *reserve)
{
    struct flock lock = {
        .l_type = F_WRLCK, .l_start = LOCK_USERS, .l_len = 1,
    };

    return reserve->fd >= 0 && !fcntl(reserve->fd, F_OFD_GETLK, &lock) &&
           lock.l_type != F_UNLCK;
}

/* A command that yields sits out a turn, so that another can take the lock. */
bool reserve_take_turn(Reserve *reserve, bool is_shared)
{
    if (!reserve->has_turn) {
        reserve->has_turn = set_lock(reserve, LOCK_HOLDER, F_WRLCK);
    } else if (is_shared) {
        set_lock(reserve, LOCK_HOLDER, F_UNLCK);
        reserve->has_turn = false;
    }
    return reserve->has_turn;
}
