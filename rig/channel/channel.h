/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Run commands inside a VM, over one virtio-serial port:
 *
 *   client --\                        /-- session -- command
 *   client --- hub ==== link ==== init -- session -- command
 *
 * Clients and sessions exchange packets. The hub and init only carry them,
 * each pair as one numbered stream. Nothing here wakes up while idle.
 */
#ifndef RIG_CHANNEL_H
#define RIG_CHANNEL_H

#include <stddef.h>
#include <stdint.h>
#include <sys/un.h>

/*
 * Data packets that may be unacknowledged in each direction. They must fit in
 * a socket's buffer, so that a stalled reader never holds up other streams.
 */
#define WINDOW 4
#define PACKET_DATA_MAX 16384

/* The exit status that stands for a failure of the channel, as in ssh. */
#define EXIT_CHANNEL 255

typedef enum PacketType {
    PACKET_WORDS,   /* more of the NUL-terminated words of the command */
    PACKET_RUN,     /* start it; with a struct winsize, on a terminal */
    PACKET_STDIN,   /* empty at end of file */
    PACKET_STDOUT,
    PACKET_STDERR,
    PACKET_ACK,
    PACKET_SIGNAL,  /* one byte */
    PACKET_EXIT,    /* one byte */
} PacketType;

typedef struct Packet {
    uint8_t type;
    uint8_t data[PACKET_DATA_MAX];
} Packet;

bool packet_send(int fd, PacketType type, const void *data, size_t size);
/* Returns the size of the data, or -1 once the peer has gone. */
int packet_receive(int fd, Packet *packet);
bool write_all(int fd, const void *data, size_t size);
struct sockaddr_un socket_address(const char *path);
/* Returns -1 and sets errno on failure. */
int socket_connect(const char *path, int type);

/*
 * Both return when the link closes. The outer end takes its streams from
 * @listener; the inner end forks a session for each.
 */
void mux_run_outer(int link, int listener);
void mux_run_inner(int link);

int session_main(int peer);
int client_main(const char *guest, char **words);
int hub_main(const char *link_path, const char *listener_path);
int relay_main(const char *path);
int init_main(void);

#endif
