/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Starts another kernel now, or loads one for the next panic. */
#include <err.h>
#include <fcntl.h>
#include <linux/kexec.h>
#include <stdlib.h>
#include <string.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <unistd.h>

static long must_open(const char *path)
{
    int fd = open(path, O_RDONLY);

    if (fd < 0) {
        err(EXIT_FAILURE, "%s", path);
    }
    return fd;
}

int main(int argc, char **argv)
{
    bool now = argc == 5 && !strcmp(argv[1], "now");

    if (argc != 5 || (!now && strcmp(argv[1], "on-panic") != 0)) {
        errx(EXIT_FAILURE, "give now or on-panic, a kernel, an initramfs and "
             "a command line");
    }
    if (syscall(SYS_kexec_file_load, must_open(argv[2]), must_open(argv[3]),
                strlen(argv[4]) + 1, argv[4],
                now ? 0L : KEXEC_FILE_ON_CRASH)) {
        err(EXIT_FAILURE, "cannot load %s", argv[2]);
    }
    if (now && reboot(RB_KEXEC)) {
        err(EXIT_FAILURE, "cannot start %s", argv[2]);
    }
    return EXIT_SUCCESS;
}
