/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The client and the broker's core, over a real socket. */
#include <glib/gstdio.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/base.h"
#include "broker-kernel.h"
#include "broker/broker.h"
#include "ceiling.h"
#include "connection.h"

static const VPerfCodeRange no_code;

static const VPerfEvent cycles = {
    VIRTIO_PERF_TYPE_HARDWARE, VIRTIO_PERF_EVENT_USER, VIRTIO_PERF_HW_CYCLES,
};
static const VPerfBrokerRequest hello = {
    .version = VPERF_BROKER_VERSION,
    .op = VPERF_BROKER_HELLO,
};
static char *socket_path, *ceiling_path;
static int listen_fd;

/* Threads stand in for workers, and this for the supervisor's single thread. */
static GMutex supervisor;

static void *work(void *connection)
{
    connection_serve(connection, -1);
    g_mutex_lock(&supervisor);
    connection_free(connection);
    g_mutex_unlock(&supervisor);
    return NULL;
}

static void *accept_one(void *opaque)
{
    int fd = accept(listen_fd, NULL, NULL);
    VPERF_LOCK_GUARD(&supervisor);
    Connection *connection = connection_admit(fd);

    if (connection) {
        g_thread_unref(g_thread_new(NULL, work, connection));
    }
    return NULL;
}

static VPerfBroker *connect_to(GThreadFunc server, GError **error)
{
    GThread *thread = g_thread_new(NULL, server, NULL);
    VPerfBroker *broker = vperf_broker_connect(socket_path, error);

    g_thread_join(thread);
    return broker;
}

static VPerfBroker *connect_broker(void)
{
    VPerfBroker *broker = connect_to(accept_one, NULL);

    g_assert_nonnull(broker);
    return broker;
}

static bool set_ceiling(const char *text)
{
    g_assert_true(g_file_set_contents(ceiling_path, text, -1, NULL));
    return ceiling_load(ceiling_path, NULL);
}

static int open_status(VPerfBroker *broker, VPerfEvent event, unsigned part,
                       pid_t thread)
{
    g_autoptr(GError) error = NULL;
    int fd = vperf_broker_open(broker, &event, 0, part, thread, no_code,
                               &error);

    return fd >= 0 ? close(fd) : error->code;
}

static void test_probe_and_open(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    OpenedEvent opened, expected = { cycles, 1, gettid() };
    VPerfHost host;
    int fd;

    g_assert_true(vperf_broker_probe(broker, &host, NULL));
    g_assert_cmpuint(host.slots, ==, DOUBLE_SLOTS);
    g_assert_cmpstr(host.model, ==, DOUBLE_MODEL);

    fd = vperf_broker_open(broker, &cycles, 0, 1, gettid(), no_code, NULL);
    g_assert_cmpint(pread(fd, &opened, sizeof(opened), 0), ==, sizeof(opened));
    g_assert_cmpmem(&opened, sizeof(opened), &expected, sizeof(expected));
    close(fd);
}

static void test_bad_opens(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    /* To the kernel, 0 is the broker itself and -1 everyone. */
    const pid_t strangers[] = { getppid(), 0, -1 };
    VPerfEvent undefined = { .type = 99 };

    for (unsigned i = 0; i < G_N_ELEMENTS(strangers); i++) {
        g_assert_cmpint(open_status(broker, cycles, 0, strangers[i]), ==,
                        VIRTIO_PERF_S_DENIED);
    }
    g_assert_cmpint(open_status(broker, undefined, 0, gettid()), ==,
                    VIRTIO_PERF_S_INVALID);
    g_assert_cmpint(open_status(broker, cycles, DOUBLE_CORE_TYPES, gettid()),
                    ==, VIRTIO_PERF_S_INVALID);
}

static void test_ceiling(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    VPerfEvent in_host = cycles;

    in_host.flags = VIRTIO_PERF_EVENT_HOST;
    g_assert_cmpint(open_status(broker, in_host, 0, gettid()), ==,
                    VIRTIO_PERF_S_DENIED);

    g_assert_true(set_ceiling("[events]\nallow = instructions\n"));
    g_assert_false(set_ceiling("[events]\nallow = cycles\nbad line\n"));
    g_assert_cmpint(open_status(broker, cycles, 0, gettid()), ==,
                    VIRTIO_PERF_S_DENIED);

    g_assert_true(set_ceiling("[events]\nallow = cycles\n"));
    g_assert_cmpint(open_status(broker, cycles, 0, gettid()), ==,
                    VIRTIO_PERF_S_OK);
}

/* The double's descriptors take no filter. */
static void test_unfiltered_exits(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    VPerfEvent exits = { VIRTIO_PERF_TYPE_VCPU, 0, VIRTIO_PERF_VCPU_EXITS };
    g_autoptr(GError) error = NULL;

    g_assert_cmpint(vperf_broker_open(broker, &exits, 0, 0, gettid(),
                          (VPerfCodeRange) { 4, 8 },
                                            &error), ==, -1);
    g_assert_error(error, VPERF_ERROR, VIRTIO_PERF_S_DENIED);
    g_assert_true(set_ceiling("[events]\nallow = vm_exits\n"));
    g_assert_cmpint(open_status(broker, exits, 0, gettid()), ==,
                    VIRTIO_PERF_S_CANNOT_COUNT);
}

static void test_filler(void)
{
    VPerfBroker *broker = connect_broker();
    int pages = -1, copy;

    /* This is refused, and the refusal must not pass for the next reply. */
    vperf_broker_unbind_counter(broker, 0);
    g_assert_cmpint(open_status(broker, cycles, 0, gettid()), ==,
                    VIRTIO_PERF_S_OK);
    g_assert_false(vperf_broker_start_filler(broker, 0, &pages, NULL));
    g_assert_true(vperf_broker_start_filler(broker, 2, &pages, NULL));
    g_assert_false(vperf_broker_start_filler(broker, 2, &pages, NULL));

    g_assert_false(vperf_broker_bind_vcpu(broker, 2, gettid(), NULL));
    g_assert_false(vperf_broker_bind_event(broker, 2, 0, 0, pages, NULL));
    g_assert_false(vperf_broker_bind_event(broker, 0, 64, 0, pages, NULL));
    g_assert_false(vperf_broker_bind_event(broker, 0, 0, 2, pages, NULL));
    g_assert_false(vperf_broker_bind_event(broker, 0, 0, 0, -1, NULL));
    g_assert_true(vperf_broker_bind_event(broker, 1, 63, 1, pages, NULL));
    g_assert_true(vperf_broker_bind_event(broker, 0, 5, 0, pages, NULL));
    vperf_broker_unbind_counter(broker, 63);
    g_assert_true(vperf_broker_catch_up(broker, NULL));
    g_assert_cmpint(double_bound_events(), ==, 1);

    copy = dup(vperf_broker_fd(broker));
    vperf_broker_free(broker);
    while (double_live_vms()) {
        g_usleep(1000);
    }
    close(copy);
    close(pages);
}

static int status_of_message(int fd, const void *message, size_t size)
{
    VPerfBrokerReply reply;
    int reply_fd;

    g_assert_true(vperf_packet_send(fd, message, size, -1));
    g_assert_cmpint(poll(&(struct pollfd) { fd, POLLIN }, 1, -1), ==, 1);
    g_assert_cmpint(vperf_packet_receive(fd, &reply, sizeof(reply), &reply_fd),
                    ==, sizeof(reply));
    return reply.status;
}

static void test_malformed(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    VPerfBrokerRequest requests[2] = { hello };
    int fd = vperf_broker_fd(broker);

    g_assert_cmpint(status_of_message(fd, requests, sizeof(hello) - 1), ==,
                    VIRTIO_PERF_S_INVALID);
    g_assert_cmpint(status_of_message(fd, requests, sizeof(hello) + 1), ==,
                    VIRTIO_PERF_S_INVALID);
    requests->op = 99;
    g_assert_cmpint(status_of_message(fd, requests, sizeof(hello)), ==,
                    VIRTIO_PERF_S_UNKNOWN_OP);
    requests->version++;
    g_assert_cmpint(status_of_message(fd, requests, sizeof(hello)), ==,
                    VIRTIO_PERF_S_INVALID);
    g_assert_cmpint(status_of_message(fd, &hello, sizeof(hello)), ==,
                    VIRTIO_PERF_S_OK);
}

static void test_stuck_peer(void)
{
    g_autoptr(VPerfBroker) stuck = connect_broker();
    g_autoptr(VPerfBroker) other = NULL;
    struct pollfd room = { .fd = vperf_broker_fd(stuck), .events = POLLOUT };

    while (poll(&room, 1, 200) == 1) {
        g_assert_true(vperf_packet_send(room.fd, &hello, sizeof(hello), -1));
    }
    other = connect_broker();
    g_assert_cmpint(open_status(other, cycles, 0, gettid()), ==,
                    VIRTIO_PERF_S_OK);
}

static void test_connection_limit(void)
{
    g_autoptr(GError) error = NULL;
    VPerfBroker *brokers[CONNECTIONS_PER_PROCESS];

    for (int i = 0; i < CONNECTIONS_PER_PROCESS; i++) {
        brokers[i] = connect_broker();
    }
    g_assert_null(connect_to(accept_one, &error));
    g_assert_error(error, VPERF_ERROR, VIRTIO_PERF_S_LIMIT);

    vperf_broker_free(brokers[0]);
    do {
        g_usleep(1000);
        brokers[0] = connect_to(accept_one, NULL);
    } while (!brokers[0]);
    for (int i = 0; i < CONNECTIONS_PER_PROCESS; i++) {
        vperf_broker_free(brokers[i]);
    }
}

static void test_out_of_descriptors(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    int fd = vperf_broker_fd(broker);
    struct pollfd reply = { .fd = fd, .events = POLLIN };
    VPerfBrokerRequest start = hello;
    struct rlimit usual;

    /* Both ends share the limit, so have a reply with a descriptor waiting. */
    start.op = VPERF_BROKER_START_FILLER;
    start.vcpus = 1;
    g_assert_true(vperf_packet_send(fd, &start, sizeof(start), -1));
    g_assert_cmpint(poll(&reply, 1, -1), ==, 1);
    g_assert_no_errno(getrlimit(RLIMIT_NOFILE, &usual));
    /* The standard streams fill this limit. Under a lower one poll() fails. */
    g_assert_no_errno(setrlimit(RLIMIT_NOFILE,
                                &(struct rlimit) { 3, usual.rlim_max }));

    g_assert_cmpint(open_status(broker, cycles, 0, 0), ==, VIRTIO_PERF_S_LIMIT);
    /* LeakSanitizer opens files as the process ends. */
    g_assert_no_errno(setrlimit(RLIMIT_NOFILE, &usual));
}

static void *answer_as_other_version(void *opaque)
{
    VPerfBrokerReply reply = { .version = VPERF_BROKER_VERSION + 1 };

    vperf_packet_send(accept(listen_fd, NULL, NULL), &reply, sizeof(reply), -1);
    return NULL;
}

static void test_other_version(void)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(connect_to(answer_as_other_version, &error));
    g_assert_nonnull(strstr(error->message, "version"));
}

static void test_silent_broker(void)
{
    VPerfPatience patience = { .give_up_at = 1 };
    g_autoptr(VPerfBroker) broker = vperf_broker_dial(socket_path, &patience,
                                                      NULL);
    g_autoptr(GError) error = NULL;

    g_assert_cmpint(vperf_broker_greet(broker, &error), ==,
                    VPERF_GREETING_UNANSWERED);
    g_assert_nonnull(strstr(error->message, "broker does not answer"));
    g_assert_true(patience.was_hurried);
    g_assert_false(vperf_patience_has_run_out(&patience));

    patience = (VPerfPatience) {};
    g_assert_cmpint(vperf_broker_greet(broker, NULL), ==,
                    VPERF_GREETING_UNANSWERED);
    g_assert_false(patience.was_hurried);
    g_assert_true(vperf_patience_has_run_out(&patience));

    /* A late answer counts, and renews the patience. */
    accept_one(NULL);
    poll(&(struct pollfd) { vperf_broker_fd(broker), POLLIN }, 1, -1);
    g_assert_cmpint(vperf_broker_greet(broker, NULL), ==,
                    VPERF_GREETING_ANSWERED);
    g_assert_false(vperf_patience_has_run_out(&patience));
}

/* Each test has a process of its own, so that no connection outlives it. */
static void run_isolated(const void *test)
{
    struct sockaddr_un address;

    if (!g_test_subprocess()) {
        g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
        g_autofree char *socket_file = g_build_filename(directory, "s", NULL);
        g_autofree char *ceiling_file = g_build_filename(directory, "c", NULL);

        g_setenv("TEST_SOCKET", socket_file, true);
        g_setenv("TEST_CEILING", ceiling_file, true);
        g_test_trap_subprocess(NULL, 60 * G_USEC_PER_SEC,
                               G_TEST_SUBPROCESS_INHERIT_STDERR);
        g_unlink(socket_file);
        g_unlink(ceiling_file);
        g_rmdir(directory);
        g_test_trap_assert_passed();
        return;
    }
    socket_path = g_strdup(g_getenv("TEST_SOCKET"));
    ceiling_path = g_strdup(g_getenv("TEST_CEILING"));
    listen_fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    g_assert_true(vperf_packet_address(socket_path, &address));
    g_assert_no_errno(bind(listen_fd, (struct sockaddr *)&address,
                           sizeof(address)));
    g_assert_no_errno(listen(listen_fd, 1));
    g_assert_true(set_ceiling("[events]\nallow = cycles\n"));
    ((GTestFunc)test)();
}

static void add(const char *path, GTestFunc test)
{
    g_test_add_data_func(path, test, run_isolated);
}

static int source_status(VPerfBroker *broker, unsigned source, const char *text)
{
    VPerfBrokerTraceRequest request = {
        .head = { .thread = gettid(), .counter = source },
    };
    g_autoptr(GError) error = NULL;

    memcpy(request.selection, text,
           MIN(strlen(text), sizeof(request.selection)));
    g_assert_false(vperf_broker_start_source(broker, &request, NULL, NULL,
                                             &error));
    return error->code;
}

static void test_sources(void)
{
    g_autoptr(VPerfBroker) broker = connect_broker();
    g_autofree char *endless = g_strnfill(VIRTIO_PERF_REASON_SIZE, 'a');
    const struct {
        const char *text;
        int status;
    } cases[] = {
        { "", VIRTIO_PERF_S_INVALID },
        { endless, VIRTIO_PERF_S_INVALID },
        { "../made:up", VIRTIO_PERF_S_INVALID },
        { "made:up\n", VIRTIO_PERF_S_INVALID },
        { " ", VIRTIO_PERF_S_DENIED },
        { "made:other", VIRTIO_PERF_S_DENIED },
        { "made:up one two", VIRTIO_PERF_S_DENIED },
        { "sched:sched_waking", VIRTIO_PERF_S_DENIED },
        { "made:up one", VIRTIO_PERF_S_CANNOT_COUNT },
    };
    int pipe_fd;

    g_assert_true(set_ceiling("[tracepoint made:up]\nfields = one\n"
                              "[tracepoint sched:sched_waking]\nfields =\n"));
    g_assert_cmpint(source_status(broker, 4, "made:up"), ==,
                    VIRTIO_PERF_S_INVALID);
    pipe_fd = vperf_broker_start_tracer(broker, NULL);
    g_assert_no_errno(close(pipe_fd));
    g_assert_cmpint(vperf_broker_start_tracer(broker, NULL), ==, -1);
    g_assert_cmpint(source_status(broker, VIRTIO_PERF_TRACE_SOURCES, "made:up"),
                    ==, VIRTIO_PERF_S_INVALID);
    for (unsigned i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_assert_cmpint(source_status(broker, 4, cases[i].text), ==,
                        cases[i].status);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("/broker/probe-and-open", test_probe_and_open);
    add("/broker/bad-opens", test_bad_opens);
    add("/broker/ceiling", test_ceiling);
    add("/broker/unfiltered-exits", test_unfiltered_exits);
    add("/broker/filler", test_filler);
    add("/broker/sources", test_sources);
    add("/broker/malformed", test_malformed);
    add("/broker/stuck-peer", test_stuck_peer);
    add("/broker/connection-limit", test_connection_limit);
    add("/broker/out-of-descriptors", test_out_of_descriptors);
    add("/broker/other-version", test_other_version);
    add("/broker/silent", test_silent_broker);
    return g_test_run();
}
