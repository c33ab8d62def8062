/* SPDX-License-Identifier: GPL-2.0-or-later */
/* QEMU makes an agent's stream, and may keep both ends to stall a command. */
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guests/guests.h"

static void test_blocking_stream(void)
{
    g_autoptr(AgentClient) client = NULL;
    int ends[2];

    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    client = agent_client_new(ends[0], 0, "trace", NULL, NULL);
    g_assert_no_errno(fcntl(ends[0], F_SETFL, 0));
    while (send(ends[0], "x", 1, MSG_DONTWAIT) > 0) {
        continue;
    }

    /* There is nothing to read, and no room to write. */
    g_assert_cmpint(agent_client_receive(client, NULL, NULL, NULL), ==,
                    AGENT_RUNNING);
    agent_client_stop(client);
    close(ends[1]);
    g_assert_cmpint(agent_client_receive(client, NULL, NULL, NULL), ==,
                    AGENT_FAILED);
}

static void test_not_a_socket(void)
{
    g_autoptr(AgentClient) client = NULL;
    int ends[2];

    g_assert_no_errno(pipe(ends));
    client = agent_client_new(ends[0], 0, "trace", NULL, NULL);
    g_assert_cmpint(agent_client_receive(client, NULL, NULL, NULL), ==,
                    AGENT_FAILED);
    close(ends[1]);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/agent-client/blocking-stream", test_blocking_stream);
    g_test_add_func("/agent-client/not-a-socket", test_not_a_socket);
    return g_test_run();
}
