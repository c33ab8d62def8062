/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One peer's conversation with the broker. The input is a run of Messages,
 * each a few bytes about how to send it and then the request.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "broker-kernel.h"
#include "ceiling.h"
#include "client.h"
#include "fuzz.h"
#include "policy/policy.h"

typedef struct Message {
    uint8_t pass_descriptor;    /* the one from the latest reply */
    uint8_t own_thread;         /* no input could guess its number */
    uint8_t bytes_short;
    uint8_t padding[5];
    VPerfBrokerRequest request;
} Message;

static VPerfPolicy *ceiling;
static Peer peer;

static void discard(const char *text)
{
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const char policy[] = "[events]\nallow = cycles; L*; v*\n"
                                 "[raw some]\nmodel = " DOUBLE_MODEL "\n"
                                 "config = 0xa3\nmask = 0xff\n";
    int policy_fd = memfd_create("ceiling", MFD_CLOEXEC);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", policy_fd);
    int sockets[2];

    g_assert_cmpint(write(policy_fd, policy, strlen(policy)), >, 0);
    g_set_printerr_handler(discard);
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
    g_assert_true(peer_identify(&peer, sockets[0], NULL));
    g_assert_true(ceiling_load(path, NULL));
    ceiling = vperf_policy_load(path, NULL);
    return 0;
}

static void check_open(const VPerfBrokerRequest *request, int fd)
{
    VPerfModels models = { DOUBLE_MODEL, DOUBLE_MODEL };
    g_autofree char *thread = g_strdup_printf("/proc/self/task/%d",
                                              request->thread);
    OpenedEvent opened;

    g_assert_cmpint(pread(fd, &opened, sizeof(opened), 0), ==, sizeof(opened));
    g_assert_cmpmem(&opened.event, sizeof(opened.event), &request->event,
                    sizeof(request->event));
    g_assert_cmpint(opened.thread, ==, request->thread);
    g_assert_no_errno(access(thread, F_OK));
    g_assert_true(vperf_policy_allows(ceiling, &opened.event, &models, NULL));
}

static int exchange(Client *client, Message *message, int held_fd)
{
    size_t size = sizeof(message->request) -
                  message->bytes_short % sizeof(message->request);
    VPerfBrokerRequest *request = g_malloc(size);
    VPerfBrokerReply reply;
    int fd;

    if (message->own_thread) {
        message->request.thread = gettid();
    }
    memcpy(request, &message->request, size);
    fd = client_serve(client, request, size,
                      message->pass_descriptor ? held_fd : -1, &reply);
    g_free(request);

    g_assert_cmpuint(reply.version, ==, VPERF_BROKER_VERSION);
    if (reply.status != VIRTIO_PERF_S_OK) {
        g_assert_cmpuint(reply.status, <=, VIRTIO_PERF_S_LIMIT);
        g_assert_cmpint(fd, ==, -1);
        /* Neither empty nor cut short, and free of paths. */
        g_assert_cmpstr(reply.reason, !=, "");
        g_assert_cmpuint(strlen(reply.reason), <, sizeof(reply.reason) - 1);
        g_assert_null(strchr(reply.reason, '/'));
    } else if (message->request.op == VPERF_BROKER_OPEN) {
        check_open(&message->request, fd);
    }
    return fd;
}

/* A leak of any of the few descriptors in use at once raises this. */
static int sum_of_free_descriptors(void)
{
    int fds[4], sum = 0;

    for (unsigned i = 0; i < G_N_ELEMENTS(fds); i++) {
        sum += fds[i] = dup(peer.directory_fd);
    }
    for (unsigned i = 0; i < G_N_ELEMENTS(fds); i++) {
        close(fds[i]);
    }
    return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int free_before = sum_of_free_descriptors();
    Client *client = client_new(&peer);
    int held_fd = dup(peer.directory_fd);
    Message message;

    for (size_t at = 0; at + sizeof(message) <= size; at += sizeof(message)) {
        int fd;

        memcpy(&message, data + at, sizeof(message));
        fd = exchange(client, &message, held_fd);
        if (fd >= 0) {
            close(held_fd);
            held_fd = fd;
        }
    }
    close(held_fd);
    client_free(client);

    g_assert_cmpint(double_live_vms(), ==, 0);
    g_assert_cmpint(sum_of_free_descriptors(), ==, free_before);
    return 0;
}
