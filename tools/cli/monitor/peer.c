/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Looks a connection's other end up in the kernel's tables of TCP sockets. */
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

#include "peer.h"

/* An IPv6 address has four words, and a mapped IPv4 address is the last. */
#define WORDS 4
#define IPV4_WORD 3

/* The columns of a table that follow the two addresses. */
enum {
    COLUMN_UID = 4,
    COLUMN_INODE = 6,
};

typedef union Address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} Address;

typedef struct Socket {
    uid_t uid;
    ino_t inode;            /* 0 once its process has closed it */
} Socket;

static struct sockaddr_in6 as_ipv6(const Address *address)
{
    struct sockaddr_in6 mapped = {};

    if (address->any.sa_family == AF_INET6) {
        return address->v6;
    }
    mapped.sin6_port = address->v4.sin_port;
    mapped.sin6_addr.s6_addr16[5] = 0xffff;
    mapped.sin6_addr.s6_addr32[IPV4_WORD] = address->v4.sin_addr.s_addr;
    return mapped;
}

static bool is_loopback(const struct in6_addr *address)
{
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) &&
            ntohl(address->s6_addr32[IPV4_WORD]) >> IN_CLASSA_NSHIFT ==
            IN_LOOPBACKNET);
}

static void append_end(GString *text, const struct sockaddr_in6 *end,
                       unsigned first_word)
{
    for (unsigned i = first_word; i < WORDS; i++) {
        g_string_append_printf(text, "%08X", end->sin6_addr.s6_addr32[i]);
    }
    g_string_append_printf(text, ":%04X ", ntohs(end->sin6_port));
}

static bool parse_columns(const char *text, Socket *socket)
{
    g_auto(GStrv) columns = g_regex_split_simple(" +", text, 0, 0);

    if (g_strv_length(columns) <= COLUMN_INODE) {
        return false;
    }
    socket->uid = g_ascii_strtoull(columns[COLUMN_UID], NULL, 10);
    socket->inode = g_ascii_strtoull(columns[COLUMN_INODE], NULL, 10);
    return true;
}

/* The table shows addresses from first_word on. */
static bool find_socket(const char *path, unsigned first_word,
                        const struct sockaddr_in6 *from,
                        const struct sockaddr_in6 *to, Socket *socket)
{
    g_autoptr(GString) ends = g_string_new(": ");
    FILE *table = fopen(path, "re");
    const char *found = NULL;
    char line[256];

    if (!table) {
        return false;
    }
    append_end(ends, from, first_word);
    append_end(ends, to, first_word);
    while (!found && fgets(line, sizeof(line), table)) {
        found = strstr(line, ends->str);
    }
    fclose(table);
    return found && parse_columns(found + ends->len, socket);
}

bool peer_may_be_guest(int connection, const Vms *vms)
{
    socklen_t peer_size = sizeof(Address), own_size = sizeof(Address);
    Address peer = {}, own = {};
    struct sockaddr_in6 from, to;
    Socket socket;

    if (getpeername(connection, &peer.any, &peer_size) ||
        getsockname(connection, &own.any, &own_size)) {
        return true;
    }
    from = as_ipv6(&peer);
    to = as_ipv6(&own);
    /* An IPv6 socket can connect to an IPv4 address too. */
    if ((IN6_IS_ADDR_V4MAPPED(&from.sin6_addr) &&
         find_socket("/proc/net/tcp", IPV4_WORD, &from, &to, &socket)) ||
        find_socket("/proc/net/tcp6", 0, &from, &to, &socket)) {
        return !socket.inode || vms_own_socket(vms, socket.uid, socket.inode);
    }
    /* Only a peer on another machine has a reason to be in neither table. */
    return is_loopback(&from.sin6_addr);
}
