/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Talks to the running broker as an unprivileged QEMU would, and as it should
 * not. The one argument is a setuid-root copy of cat.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "broker/broker.h"

static const VPerfCodeRange no_code;

#define VCPUS 2
#define PATIENCE_US (30 * G_USEC_PER_SEC)

static const VPerfEvent vcpu_clock = {
    .type = VIRTIO_PERF_TYPE_VCPU,
    .config = VIRTIO_PERF_VCPU_CLOCK,
};
static const char *setuid_cat;

static VPerfBroker *connect_broker(void)
{
    g_autoptr(GError) error = NULL;
    VPerfBroker *broker = vperf_broker_connect(VPERF_BROKER_SOCKET, &error);

    g_assert_no_error(error);
    return broker;
}

static int start_filler(VPerfBroker *broker)
{
    g_autoptr(GError) error = NULL;
    int pages = -1;

    vperf_broker_start_filler(broker, VCPUS, &pages, &error);
    g_assert_no_error(error);
    return pages;
}

static void assert_thread_refused(VPerfBroker *broker, pid_t thread)
{
    g_autoptr(GError) error = NULL;

    g_assert_cmpint(vperf_broker_open(broker, &vcpu_clock, 0, 0, thread,
                                      no_code, &error),
                    ==, -1);
    g_assert_error(error, VPERF_ERROR, VIRTIO_PERF_S_DENIED);
    g_clear_error(&error);
    g_assert_false(vperf_broker_bind_vcpu(broker, 0, thread, &error));
    g_assert_error(error, VPERF_ERROR, VIRTIO_PERF_S_DENIED);
}

static void test_only_own_threads(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    VPerfHost host;
    pid_t child;

    vperf_host_probe(&host);
    g_assert_cmpint(vperf_host_open(&host, &vcpu_clock, 0, 0, NULL), ==, -1);
    g_assert_cmpint(vperf_broker_open(broker, &vcpu_clock, 0, 0, gettid(),
                                      no_code, NULL),
                    >=, 0);
    start_filler(broker);
    g_assert_true(vperf_broker_bind_vcpu(broker, 0, gettid(), NULL));

    child = fork();
    if (!child) {
        _exit(pause());
    }
    assert_thread_refused(broker, child);
    assert_thread_refused(broker, 1);
    kill(child, SIGKILL);
    g_assert_cmpint(waitpid(child, NULL, 0), ==, child);
}

/* Leaves a child with the connection, and becomes the setuid program. */
static void exec_under_connection(int verdict_fd)
{
    VPerfBroker *broker = connect_broker();
    int input[2], output[2];
    char byte = 'x';

    start_filler(broker);
    g_assert_no_errno(pipe2(input, O_CLOEXEC));
    g_assert_no_errno(pipe2(output, O_CLOEXEC));
    if (fork()) {
        dup2(input[0], STDIN_FILENO);
        dup2(output[1], STDOUT_FILENO);
        _exit(execl(setuid_cat, "cat", NULL));
    }
    close(output[1]);
    g_assert_cmpint(write(input[1], &byte, 1), ==, 1);
    g_assert_cmpint(read(output[0], &byte, 1), ==, 1);
    assert_thread_refused(broker, getppid());
    _exit(write(verdict_fd, &byte, 1) != 1);
}

static void test_setuid_exec(void)
{
    int verdict[2];
    char byte;

    g_assert_no_errno(pipe2(verdict, O_CLOEXEC));
    if (!fork()) {
        exec_under_connection(verdict[1]);
    }
    close(verdict[1]);
    g_assert_cmpint(read(verdict[0], &byte, 1), ==, 1);
}

static void test_exits_take_no_filter(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    VPerfEvent exits = { VIRTIO_PERF_TYPE_VCPU, 0, VIRTIO_PERF_VCPU_EXITS };
    int fds[] = {
        vperf_broker_open(broker, &exits, 0, 0, gettid(), no_code, NULL),
        vperf_broker_open(broker, &exits, 0, 0, gettid(),
                          (VPerfCodeRange) { 4, 8 }, NULL),
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(fds); i++) {
        g_assert_cmpint(ioctl(fds[i], PERF_EVENT_IOC_SET_FILTER,
                              "common_pid != 0"), ==, -1);
        g_assert_cmpint(errno, ==, EEXIST);
    }
}

static void test_takes_back_pages(void)
{
    VPerfBroker *first = connect_broker();
    g_autoptr(VPerfBroker) second = connect_broker();
    int pages = start_filler(first);
    int other = memfd_create("not pages", 0);
    g_autoptr(GError) error = NULL;

    g_assert_true(mmap(NULL, VPERF_PAGES_SIZE(VCPUS), PROT_READ | PROT_WRITE,
                       MAP_SHARED, pages, 0) != MAP_FAILED);
    vperf_broker_free(first);

    g_assert_false(vperf_broker_start_filler(second, VCPUS, &other, &error));
    g_assert_error(error, VPERF_ERROR, VIRTIO_PERF_S_INVALID);
    g_assert_false(vperf_broker_start_filler(second, 100, &pages, NULL));
    g_assert_true(vperf_broker_start_filler(second, VCPUS, &pages, NULL));
    g_assert_false(vperf_broker_bind_event(second, 0, 0, 0, other, NULL));
}

/* Returns an epoll set, which lists the event for as long as anyone has it. */
static int leave_event_with(VPerfBroker *broker, unsigned counter)
{
    int event = vperf_broker_open(broker, &vcpu_clock, 0, 0, gettid(), no_code,
                                  NULL);
    int watcher = epoll_create1(0);
    struct epoll_event nothing = { 0 };

    g_assert_no_errno(epoll_ctl(watcher, EPOLL_CTL_ADD, event, &nothing));
    g_assert_true(vperf_broker_bind_event(broker, VCPUS - 1, counter, 1, event,
                                          NULL));
    close(event);
    return watcher;
}

static bool is_alive(int watcher)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fdinfo/%d", watcher);
    g_autofree char *text = NULL;

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    return strstr(text, "tfd:");
}

static void assert_dies(int watcher)
{
    int64_t deadline = g_get_monotonic_time() + PATIENCE_US;

    while (is_alive(watcher)) {
        g_assert_cmpint(g_get_monotonic_time(), <, deadline);
        g_usleep(10000);
    }
}

static void test_lets_go_of_events(void)
{
    VPerfBroker *broker = connect_broker();
    int unbound, kept;

    start_filler(broker);
    unbound = leave_event_with(broker, 0);
    kept = leave_event_with(broker, VIRTIO_PERF_MAX_COUNTERS - 1);

    vperf_broker_unbind_counter(broker, 0);
    assert_dies(unbound);
    g_assert_true(is_alive(kept));
    vperf_broker_free(broker);
    assert_dies(kept);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_assert_cmpint(argc, ==, 2);
    setuid_cat = argv[1];

    g_test_add_func("/broker/only-own-threads", test_only_own_threads);
    g_test_add_func("/broker/setuid-exec", test_setuid_exec);
    g_test_add_func("/broker/exits-take-no-filter", test_exits_take_no_filter);
    g_test_add_func("/broker/takes-back-pages", test_takes_back_pages);
    g_test_add_func("/broker/lets-go-of-events", test_lets_go_of_events);
    return g_test_run();
}
