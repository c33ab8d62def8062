/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The broker's double. Its PMU's events are real perf events that count the
 * page faults of a thread, which takes none but those that the test asks for.
 */
#include "qemu/osdep.h"
#include <linux/perf_event.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "qemu/thread.h"
#include "virtio-perf-broker.h"

struct PerfBroker {
    const char *model;
    int listener;
    GThread *server;

    GThread *faulter;
    pid_t faulter_id;
    unsigned faults;    /* to take next; 0 to end */
    QemuSemaphore faults_wanted;
    QemuSemaphore faults_taken;

    bool is_stalled;    /* these two are atomic */
    bool holds_request;

    GMutex lock;        /* guards the rest */
    int connection;
    int broken_event;
    int records;
    unsigned refusing_vcpus;
    /* Each is all 0 unless it runs. */
    VPerfBrokerTraceRequest sources[VIRTIO_PERF_TRACE_SOURCES][PERF_VCPUS];
};

static void *take_faults(void *opaque)
{
    PerfBroker *broker = opaque;
    size_t size = qemu_real_host_page_size();
    char *page = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    g_assert_true(page != MAP_FAILED);
    broker->faulter_id = qemu_get_thread_id();
    for (;;) {
        qemu_sem_wait(&broker->faults_wanted);
        if (!broker->faults) {
            break;
        }
        for (unsigned i = 0; i < broker->faults; i++) {
            qatomic_set(page, 1);
            madvise(page, size, MADV_DONTNEED);
        }
        qemu_sem_post(&broker->faults_taken);
    }
    munmap(page, size);
    return NULL;
}

void perf_broker_fire(PerfBroker *broker, unsigned times)
{
    g_assert_cmpuint(times, >, 0);
    broker->faults = times;
    qemu_sem_post(&broker->faults_wanted);
    qemu_sem_wait(&broker->faults_taken);
}

void perf_broker_start_pmu(PerfBroker *broker)
{
    /* Get over the faults that a new thread and the fork of QEMU bring. */
    broker->faulter = g_thread_new("faulter", take_faults, broker);
    perf_broker_fire(broker, 1);
    perf_broker_fire(broker, 1);
}

void perf_broker_break_next_event(PerfBroker *broker, VPerfCount only_reading)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&broker->lock);
    int ends[2];

    g_assert_no_errno(pipe(ends));
    g_assert_no_errno(write(ends[1], &only_reading, sizeof(only_reading)));
    close(ends[1]);
    broker->broken_event = ends[0];
}

/* As perf-lib/host/host.h describes it. */
static int open_event(PerfBroker *broker, const VPerfBrokerRequest *request)
{
    bool is_clock = request->event.type == VIRTIO_PERF_TYPE_VCPU &&
                    request->event.config == VIRTIO_PERF_VCPU_CLOCK;
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = is_clock ? PERF_COUNT_SW_TASK_CLOCK
                           : PERF_COUNT_SW_PAGE_FAULTS,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                       PERF_FORMAT_TOTAL_TIME_RUNNING,
        .disabled = 1,
    };
    int fd;

    if (broker->broken_event >= 0) {
        fd = broker->broken_event;
        broker->broken_event = -1;
        return fd;
    }
    if (request->event.flags & VIRTIO_PERF_EVENT_SAMPLING) {
        attr.sample_type = PERF_SAMPLE_CPU | PERF_SAMPLE_READ;
        attr.sample_period = VPERF_PERIOD_NEVER;
        attr.wakeup_events = 1;
    }
    if (request->event.flags & VIRTIO_PERF_EVENT_BATCH) {
        attr.sample_type |= PERF_SAMPLE_IP;
    }
    fd = syscall(SYS_perf_event_open, &attr,
                 is_clock ? request->thread : broker->faulter_id,
                 -1, -1, PERF_FLAG_FD_CLOEXEC);
    g_assert_no_errno(fd);
    return fd;
}

static int start_tracer(PerfBroker *broker)
{
    int ends[2];

    g_assert_cmpint(broker->records, <, 0);
    g_assert_no_errno(pipe(ends));
    g_assert_no_errno(fcntl(ends[0], F_SETFL, O_NONBLOCK));
    broker->records = ends[1];
    return ends[0];
}

static void start_source(PerfBroker *broker,
                         const VPerfBrokerTraceRequest *request,
                         VPerfBrokerReply *reply)
{
    if (broker->refusing_vcpus & BIT(request->head.vcpu)) {
        reply->status = VIRTIO_PERF_S_LIMIT;
        g_strlcpy(reply->reason, "full", sizeof(reply->reason));
        return;
    }
    broker->sources[request->head.counter][request->head.vcpu] = *request;
    g_strlcpy(reply->description, request->selection,
              sizeof(reply->description));
}

/* Returns the reply's descriptor, or -1. */
static int answer(PerfBroker *broker, const VPerfBrokerTraceRequest *request,
                  VPerfBrokerReply *reply)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&broker->lock);
    const VPerfBrokerRequest *head = &request->head;

    g_assert_cmpuint(head->counter, <, VIRTIO_PERF_TRACE_SOURCES);
    g_assert_cmpuint(head->vcpu, <, PERF_VCPUS);
    switch (head->op) {
    case VPERF_BROKER_HELLO:
    case VPERF_BROKER_FORWARD_RECORDS:
        return -1;
    case VPERF_BROKER_PROBE:
        reply->host.hardware_events = BIT(VIRTIO_PERF_HW_COUNT) - 1;
        reply->host.vcpu_events = BIT(VIRTIO_PERF_VCPU_CLOCK);
        reply->host.slots = PERF_SLOTS;
        reply->host.core_types = 1;
        g_strlcpy(reply->host.model, broker->model, sizeof(reply->host.model));
        return -1;
    case VPERF_BROKER_FIT:
        reply->fitting = BIT(PERF_SLOTS) - 1;
        return -1;
    case VPERF_BROKER_ROOM_BESIDE_ALL:
    case VPERF_BROKER_ROOM_BESIDE_PINNED:
        reply->room.slots = PERF_SLOTS;
        return -1;
    case VPERF_BROKER_OPEN:
    case VPERF_BROKER_OPEN_EXITS:
        return open_event(broker, head);
    case VPERF_BROKER_START_TRACER:
        return start_tracer(broker);
    case VPERF_BROKER_START_SOURCE:
        start_source(broker, request, reply);
        return -1;
    case VPERF_BROKER_STOP_SOURCE:
        memset(broker->sources[head->counter], 0, sizeof(broker->sources[0]));
        return -1;
    default:
        /* Without KVM, nothing may ask for the kernel's filler. */
        g_assert_not_reached();
    }
}

/* Passes the descriptor on, unless it is -1. QEMU may have gone. */
static void send_reply(int connection, VPerfBrokerReply *reply, int fd)
{
    PerfRights rights = {
        .header = { CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS },
    };
    struct msghdr message = {
        .msg_iov = &(struct iovec) { reply, sizeof(*reply) },
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = fd < 0 ? 0 : CMSG_LEN(sizeof(fd)),
    };

    memcpy(rights.space + CMSG_LEN(0), &fd, sizeof(fd));
    sendmsg(connection, &message, MSG_NOSIGNAL);
    if (fd >= 0) {
        close(fd);
    }
}

static void serve_connection(PerfBroker *broker)
{
    VPerfBrokerTraceRequest request;

    while (recv(broker->connection, &request, sizeof(request), 0) > 0) {
        VPerfBrokerReply reply;

        while (qatomic_read(&broker->is_stalled)) {
            qatomic_set(&broker->holds_request, true);
            g_usleep(1000);
        }
        /* The thread that the request names may have gone meanwhile. */
        if (qatomic_xchg(&broker->holds_request, false) &&
            poll(&(struct pollfd) { broker->connection }, 1, 0)) {
            return;
        }
        memset(&reply, 0, sizeof(reply));
        reply.version = VPERF_BROKER_VERSION;
        send_reply(broker->connection, &reply,
                   answer(broker, &request, &reply));
    }
}

static void *serve(void *opaque)
{
    PerfBroker *broker = opaque;
    int fd;

    while ((fd = accept4(broker->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
        g_mutex_lock(&broker->lock);
        close(broker->connection);
        close(broker->records);
        broker->connection = fd;
        broker->records = -1;
        g_mutex_unlock(&broker->lock);
        serve_connection(broker);
    }
    return NULL;
}

void perf_broker_stall(PerfBroker *broker, bool stall)
{
    qatomic_set(&broker->is_stalled, stall);
    WAIT_UNTIL(stall || !perf_broker_holds_request(broker));
}

bool perf_broker_holds_request(PerfBroker *broker)
{
    return qatomic_read(&broker->holds_request);
}

PerfBroker *perf_broker_start(const char *path, const char *model)
{
    PerfBroker *broker = g_new0(PerfBroker, 1);
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    broker->model = model;
    broker->connection = broker->broken_event = broker->records = -1;
    g_mutex_init(&broker->lock);
    qemu_sem_init(&broker->faults_wanted, 0);
    qemu_sem_init(&broker->faults_taken, 0);

    broker->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    g_strlcpy(address.sun_path, path, sizeof(address.sun_path));
    g_assert_no_errno(bind(broker->listener, (struct sockaddr *)&address,
                           sizeof(address)));
    g_assert_no_errno(listen(broker->listener, 4));
    broker->server = g_thread_new("broker", serve, broker);
    return broker;
}

void perf_broker_stop(PerfBroker *broker)
{
    int *fds[] = { &broker->listener, &broker->connection, &broker->records };

    perf_broker_stall(broker, false);
    g_mutex_lock(&broker->lock);
    shutdown(broker->listener, SHUT_RDWR);
    shutdown(broker->connection, SHUT_RDWR);
    g_mutex_unlock(&broker->lock);
    g_thread_join(broker->server);
    broker->faults = 0;
    qemu_sem_post(&broker->faults_wanted);
    g_thread_join(broker->faulter);

    for (unsigned i = 0; i < ARRAY_SIZE(fds); i++) {
        if (*fds[i] >= 0) {
            close(*fds[i]);
        }
    }
    qemu_sem_destroy(&broker->faults_wanted);
    qemu_sem_destroy(&broker->faults_taken);
    g_mutex_clear(&broker->lock);
    g_free(broker);
}

bool perf_broker_has_source(PerfBroker *broker, unsigned source, unsigned vcpu,
                            VPerfBrokerTraceRequest *request)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&broker->lock);

    if (request) {
        *request = broker->sources[source][vcpu];
    }
    return broker->sources[source][vcpu].head.op;
}

void perf_broker_refuse_sources(PerfBroker *broker, unsigned vcpu)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&broker->lock);

    broker->refusing_vcpus |= BIT(vcpu);
}

static bool is_empty(int pipe_fd)
{
    int unread;

    g_assert_no_errno(ioctl(pipe_fd, FIONREAD, &unread));
    return !unread;
}

void perf_broker_send_records(PerfBroker *broker,
                              const VPerfBrokerRecord *records, unsigned count)
{
    /* More would not be atomic. */
    const unsigned most = PIPE_BUF / sizeof(*records);

    for (unsigned sent = 0; sent < count; sent += most) {
        size_t size = MIN(count - sent, most) * sizeof(*records);

        g_assert_cmpint(write(broker->records, records + sent, size), ==, size);
    }
    WAIT_UNTIL(is_empty(broker->records));
}
