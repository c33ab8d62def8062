/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: the streams to a guest's agent. */
#include "qemu/osdep.h"

#include "hw/virtio/perf-lib/control.h"
#include "qemu/bitops.h"
#include "qemu/units.h"
#include "virtio-perf-util.h"

#define CALLQ VIRTIO_PERF_VQ_AGENT_CALL(PERF_VCPUS)
#define NOTICEQ VIRTIO_PERF_VQ_AGENT_NOTICE(PERF_VCPUS)
#define PIECE (32 * KiB)

typedef struct virtio_perf_agent_call Call;
typedef struct virtio_perf_agent_result Result;
typedef struct virtio_perf_agent_notice Notice;

/* Data follows the call in the request buffer, or the result in the other. */
static Result call(PerfVm *vm, uint16_t op, uint16_t stream, uint32_t size)
{
    bool reads = op == VIRTIO_PERF_AGENT_OP_READ;
    Call header = { op, stream };
    Result result;
    uint32_t used;

    qtest_memwrite(vm->qts, vm->request_buffer, &header, sizeof(header));
    used = perf_exchange(vm, CALLQ, (PerfBuffer[]) {
        { vm->request_buffer, sizeof(header) + (reads ? 0 : size) },
        { vm->response_buffer, sizeof(result) + (reads ? size : 0), true },
        { 0 }
    });
    qtest_memread(vm->qts, vm->response_buffer, &result, sizeof(result));
    g_assert_cmpuint(used, ==, sizeof(result) + (reads ? result.size : 0));
    return result;
}

#define CALL(vm, op, stream, size) \
    call(vm, VIRTIO_PERF_AGENT_OP_##op, stream, size)
#define assert_call(vm, op, stream, size, name)                         \
    g_assert_cmpuint(CALL(vm, op, stream, size).status, ==,             \
                     VIRTIO_PERF_AGENT_S_##name)

static Notice next_notice(PerfVm *vm)
{
    Notice notice;

    perf_submit(vm, NOTICEQ, (PerfBuffer[]) {
        { vm->sample_buffers, sizeof(notice), true }, { 0 }
    });
    WAIT_UNTIL(qvirtqueue_get_buf(vm->qts, vm->queues[NOTICEQ], NULL, NULL));
    vm->queues[NOTICEQ]->free_head = 0;
    qtest_memread(vm->qts, vm->sample_buffers, &notice, sizeof(notice));
    return notice;
}

/* Returns the host's end of a stream, or -1 after an error that matches. */
static int take_stream(PerfVm *vm, const char *error_pattern)
{
    g_autofree char *prefix = g_strdup_printf("@" VPERF_CONTROL_PREFIX "%d/",
                                              qtest_pid(vm->qts));
    g_autofree char *reply = g_malloc0(VPERF_CONTROL_MAX_REPLY + 1);
    g_autofree char *sockets = NULL;
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    struct msghdr message = {
        .msg_iov = &(struct iovec) { reply, VPERF_CONTROL_MAX_REPLY },
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0), stream = -1;
    struct sockaddr_un address;
    socklen_t size;
    char *name;

    g_assert_true(g_file_get_contents("/proc/net/unix", &sockets, NULL, NULL));
    name = strstr(sockets, prefix);
    g_assert_nonnull(name);
    size = vperf_control_address(&address, strsep(&name, "\n") + 1);
    g_assert_no_errno(connect(fd, (struct sockaddr *)&address, size));
    g_assert_no_errno(send(fd, VPERF_CONTROL_AGENT,
                           strlen(VPERF_CONTROL_AGENT), 0));
    g_assert_no_errno(recvmsg(fd, &message, 0));
    close(fd);

    if (message.msg_controllen) {
        memcpy(&stream, CMSG_DATA(&control.header), sizeof(stream));
    }
    g_assert_cmpint(stream < 0, ==, !!error_pattern);
    g_assert_true(g_pattern_match_simple(error_pattern ?: "*", reply));
    return stream;
}

static void test_conversation(PerfVm *vm)
{
    char text[4] = "";
    int stream;

    take_stream(vm, "*no agent runs*");
    assert_call(vm, OPEN, 3, 0, OK);
    assert_call(vm, READ, 3, 8, AGAIN);
    stream = take_stream(vm, NULL);
    take_stream(vm, "*all the sessions*");

    g_assert_cmpint(write(stream, "ask", 3), ==, 3);
    g_assert_cmphex(next_notice(vm).readable, ==, BIT(3));
    g_assert_cmpuint(CALL(vm, READ, 3, 8).size, ==, 3);
    qtest_memread(vm->qts, vm->response_buffer + sizeof(Result), text, 3);
    g_assert_cmpstr(text, ==, "ask");

    qtest_memwrite(vm->qts, vm->request_buffer + sizeof(Call), "yes", 3);
    g_assert_cmpuint(CALL(vm, WRITE, 3, 3).size, ==, 3);
    g_assert_cmpint(read(stream, text, sizeof(text)), ==, 3);
    g_assert_cmpstr(text, ==, "yes");

    close(stream);
    g_assert_cmphex(next_notice(vm).readable, ==, BIT(3));
    assert_call(vm, READ, 3, 8, ENDED);
    assert_call(vm, WRITE, 3, 8, ENDED);
}

static void test_slow_reader(PerfVm *vm)
{
    g_autofree char *piece = g_malloc(PIECE);
    size_t taken = 0;
    Result result;
    int slow, other;

    assert_call(vm, OPEN, 0, 0, OK);
    slow = take_stream(vm, NULL);
    assert_call(vm, OPEN, 1, 0, OK);
    other = take_stream(vm, NULL);
    do {
        result = CALL(vm, WRITE, 0, PIECE);
        taken += result.size;
        g_assert_cmpuint(taken, <, MiB);
    } while (result.status == VIRTIO_PERF_AGENT_S_OK);
    g_assert_cmpuint(result.status, ==, VIRTIO_PERF_AGENT_S_AGAIN);
    assert_call(vm, WRITE, 1, PIECE, OK);

    while (taken) {
        taken -= read(slow, piece, PIECE);
    }
    g_assert_cmphex(next_notice(vm).writable, ==, BIT(0));
    assert_call(vm, WRITE, 0, PIECE, OK);
    close(slow);
    close(other);
}

static void test_reset(PerfVm *vm)
{
    char byte;
    int stream;

    assert_call(vm, OPEN, 0, 0, OK);
    stream = take_stream(vm, NULL);
    perf_start_driver(vm);
    g_assert_cmpint(read(stream, &byte, 1), ==, 0);
    assert_call(vm, READ, 0, 8, ENDED);
    take_stream(vm, "*no agent runs*");
    close(stream);
}

static void test_malformed(PerfVm *vm)
{
    assert_call(vm, OPEN, VIRTIO_PERF_AGENT_STREAMS, 0, INVALID);
    g_assert_cmpuint(call(vm, 99, 0, 0).status, ==,
                     VIRTIO_PERF_AGENT_S_INVALID);
    assert_call(vm, OPEN, 0, 0, OK);
    assert_call(vm, READ, 0, 0, INVALID);
    /* Nobody has asked. */
    assert_call(vm, WRITE, 0, 8, INVALID);
    g_assert_false(perf_is_broken(vm));

    perf_submit(vm, CALLQ, (PerfBuffer[]) {
        { vm->request_buffer, sizeof(Call) },
        { vm->response_buffer, sizeof(Result) - 1, true }, { 0 }
    });
    g_assert_true(perf_is_broken(vm));
}

void perf_add_agent_tests(void)
{
    const PerfSetup plain = { 0 };

    perf_add_test("agent/conversation", test_conversation, plain);
    perf_add_test("agent/slow-reader", test_slow_reader, plain);
    perf_add_test("agent/reset", test_reset, plain);
    perf_add_test("agent/malformed", test_malformed, plain);
}
