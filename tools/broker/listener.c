/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/base.h"
#include "broker/broker.h"
#include "listener.h"

static bool find_group(const char *name, gid_t *gid, GError **error)
{
    const struct group *group = getgrnam(name ?: VPERF_BROKER_GROUP);

    if (!group && name) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NOENT,
                    "there is no group \"%s\"; create it, or name another",
                    name);
        return false;
    }
    if (!group) {
        g_printerr("there is no group \"" VPERF_BROKER_GROUP "\", so only root "
                   "can connect; create it, or use --group\n");
    }
    *gid = group ? group->gr_gid : getegid();
    return true;
}

/* A dead broker's socket may be replaced, and nothing else. */
static bool is_in_use(const char *path)
{
    struct sockaddr_un address;
    struct stat file;
    bool dead;
    int fd;

    if (lstat(path, &file) || !vperf_packet_address(path, &address)) {
        return false;
    }
    fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        return true;
    }
    dead = S_ISSOCK(file.st_mode) &&
           connect(fd, (struct sockaddr *)&address, sizeof(address)) &&
           errno == ECONNREFUSED;
    close(fd);
    return !dead;
}

/* The socket gets its name only when it is ready. Sets errno. */
static bool listen_at(int fd, const char *path, gid_t gid, mode_t mode)
{
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    struct sockaddr_un address;

    umask(0022);
    if (!vperf_packet_address(draft, &address) ||
        g_mkdir_with_parents(directory, 0755)) {
        return false;
    }
    unlink(draft);
    umask(0177);
    return !bind(fd, (struct sockaddr *)&address, sizeof(address)) &&
           !chown(draft, -1, gid) && !chmod(draft, mode) &&
           !listen(fd, SOMAXCONN) && !rename(draft, path);
}

static int create_socket(const char *path, const char *group, GError **error)
{
    gid_t gid;
    int fd;

    if (!find_group(group, &gid, error)) {
        return -1;
    }
    if (is_in_use(path)) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_EXIST,
                    "%s is in use; stop the other broker, or use --socket",
                    path);
        return -1;
    }
    fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && listen_at(fd, path, gid, gid == getegid() && !group ?
                                            0600 : 0660)) {
        return fd;
    }
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno),
                "cannot listen on %s: %s; run the broker as root", path,
                g_strerror(errno));
    vperf_close(&fd);
    return -1;
}

int listener_open(const char *path, const char *group, GError **error)
{
    int passed = sd_listen_fds(true);

    if (passed == 0) {
        return create_socket(path, group, error);
    }
    if (passed != 1 ||
        sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_SEQPACKET, 1) <= 0) {
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                            "systemd passed the wrong sockets; give the socket "
                            "unit one ListenSequentialPacket= line");
        return -1;
    }
    return SD_LISTEN_FDS_START;
}
