/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <glib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "device/samples/internal.h"

/* More than the ring of completions holds. */
#define MANY 1000

typedef struct Fixture {
    int fd;
    struct io_uring *uring;
} Fixture;

static void set_up(Fixture *fixture, const void *data)
{
    fixture->fd = eventfd(0, 0);
    fixture->uring = vperf_uring_watch(fixture->fd);
    if (!fixture->uring) {
        g_test_skip("io_uring is missing or forbidden");
    }
}

static void tear_down(Fixture *fixture, const void *data)
{
    g_clear_pointer(&fixture->uring, vperf_uring_free);
    close(fixture->fd);
}

static void wake(const Fixture *fixture)
{
    g_assert_no_errno(eventfd_write(fixture->fd, 1));
}

static gint was_interrupted;

/*
 * A wake-up leaves no trace if it comes before the wait, so keep them coming.
 */
static void *wake_until_interrupted(void *fixture)
{
    for (int i = 0; i < 100 && !g_atomic_int_get(&was_interrupted); i++) {
        g_usleep(20000);
        wake(fixture);
    }
    return NULL;
}

/* Like KVM_RUN, epoll_wait() returns for it and is not restarted. */
static void test_interrupts(Fixture *fixture, const void *data)
{
    struct epoll_event event;
    GThread *waker;
    int nothing;

    if (!fixture->uring) {
        return;
    }
    nothing = epoll_create1(0);
    waker = g_thread_new(NULL, wake_until_interrupted, fixture);
    g_assert_cmpint(epoll_wait(nothing, &event, 1, 60000), ==, -1);
    g_assert_cmpint(errno, ==, EINTR);
    g_atomic_int_set(&was_interrupted, true);
    g_thread_join(waker);
    close(nothing);
}

static void test_ends_unless_acknowledged(Fixture *fixture, const void *data)
{
    if (!fixture->uring) {
        return;
    }
    for (int i = 0; i < MANY; i++) {
        wake(fixture);
        g_assert_true(vperf_uring_acknowledge(fixture->uring));
    }
    for (int i = 0; i < MANY; i++) {
        wake(fixture);
    }
    g_assert_false(vperf_uring_acknowledge(fixture->uring));
}

static void test_bad_descriptor(void)
{
    g_assert_null(vperf_uring_watch(-1));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/uring/interrupts", Fixture, NULL, set_up, test_interrupts,
               tear_down);
    g_test_add("/uring/ends-unless-acknowledged", Fixture, NULL, set_up,
               test_ends_unless_acknowledged, tear_down);
    g_test_add_func("/uring/bad-descriptor", test_bad_descriptor);
    return g_test_run();
}
