/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Process 1 of every VM: assemble the root file system, then serve commands. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "channel.h"

#define RETRY_MICROSECONDS 2000

static void load_modules(void)
{
    glob_t found;

    if (glob("/*.ko", 0, NULL, &found)) {
        return;
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int fd = open(found.gl_pathv[i], O_RDONLY);

        /* ENODEV: an accelerated variant that this CPU cannot run. */
        if (syscall(SYS_finit_module, fd, "", 0) && errno != ENODEV) {
            err(EXIT_FAILURE, "%s", found.gl_pathv[i]);
        }
        close(fd);
    }
    globfree(&found);
}

static void mount_on(const char *target, const char *type, const char *options)
{
    mkdir(target, 0755);
    if (mount(type, target, type, 0, options)) {
        err(EXIT_FAILURE, "mount %s", target);
    }
}

static void mount_disk(const char *disk, const char *target)
{
    while (access(disk, F_OK)) {
        usleep(RETRY_MICROSECONDS);
    }
    mkdir(target, 0755);
    if (mount(disk, target, "erofs", MS_RDONLY, NULL)) {
        err(EXIT_FAILURE, "mount %s", disk);
    }
}

static void switch_to_overlay(void)
{
    mount_disk("/dev/vda", "/debian");
    mount_disk("/dev/vdb", "/product");
    mount_on("/memory", "tmpfs", "size=90%");
    mkdir("/memory/upper", 0755);
    mkdir("/memory/work", 0755);
    mount_on("/new", "overlay", "lowerdir=/product:/debian,"
             "upperdir=/memory/upper,workdir=/memory/work");
    if (chdir("/new") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".")) {
        err(EXIT_FAILURE, "switch root");
    }
}

static void mount_system_directories(void)
{
    static const char *const links[][2] = {
        { "/proc/self/fd", "/dev/fd" },
        { "fd/0", "/dev/stdin" },
        { "fd/1", "/dev/stdout" },
        { "fd/2", "/dev/stderr" },
    };

    mount_on("/dev", "devtmpfs", NULL);
    mount_on("/dev/pts", "devpts", NULL);
    mount_on("/dev/shm", "tmpfs", NULL);
    mount_on("/proc", "proc", NULL);
    mount_on("/run", "tmpfs", "mode=755");
    mount_on("/tmp", "tmpfs", "size=90%");
    mount_on("/sys", "sysfs", NULL);
    mount_on("/sys/fs/bpf", "bpf", NULL);
    mount_on("/sys/fs/cgroup", "cgroup2", NULL);
    mount_on("/sys/kernel/debug", "debugfs", NULL);
    mount_on("/sys/kernel/tracing", "tracefs", NULL);
    for (size_t i = 0; i < sizeof(links) / sizeof(links[0]); i++) {
        if (symlink(links[i][0], links[i][1])) {
            warn("%s", links[i][1]);
        }
    }
}

static void raise_loopback(void)
{
    struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    ioctl(fd, SIOCSIFFLAGS, &request);
    close(fd);
}

/* The port's number depends on which other virtio devices there are. */
static int open_link(void)
{
    for (;;) {
        glob_t found;

        if (!glob("/dev/vport*p1", 0, NULL, &found)) {
            int link = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);

            globfree(&found);
            if (link >= 0) {
                return link;
            }
        }
        usleep(RETRY_MICROSECONDS);
    }
}

/* With rig_init=PROGRAM on the kernel's command line, that is process 1. */
static void start_other_init(void)
{
    const char *program = getenv("rig_init");

    if (program && fork()) {
        execl(program, program, NULL);
        err(EXIT_FAILURE, "%s", program);
    }
}

int init_main(void)
{
    int link;

    mount_on("/dev", "devtmpfs", NULL);
    load_modules();
    switch_to_overlay();
    mount_system_directories();
    raise_loopback();
    start_other_init();

    clearenv();
    setenv("PATH", "/usr/local/bin:/usr/sbin:/usr/bin", 1);
    setenv("HOME", "/root", 1);
    setenv("LANG", "C.UTF-8", 1);
    setenv("TERM", "xterm", 1);
    if (chdir("/root")) {
        warn("/root");
    }
    signal(SIGCHLD, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);

    link = open_link();
    for (;;) {
        mux_run_inner(link);
    }
}
