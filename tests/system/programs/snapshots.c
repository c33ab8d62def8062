/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Makes the driver take many snapshots of one event. */
#include <err.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_event(const char *kind, const char *config)
{
    FILE *file = fopen("/sys/bus/event_source/devices/virtio_perf/type", "r");
    struct perf_event_attr attr = { .size = sizeof(attr) };
    char type[16];
    int fd;

    if (!file || !fgets(type, sizeof(type), file) || fclose(file)) {
        err(EXIT_FAILURE, "cannot find the virtio_perf PMU");
    }
    attr.type = strtoul(type, NULL, 0);
    attr.config = strtoul(config, NULL, 0);
    attr.config2 = strtoul(kind, NULL, 0);
    fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    if (fd < 0) {
        err(EXIT_FAILURE, "perf_event_open");
    }
    return fd;
}

static uint64_t read_count(int fd)
{
    uint64_t count;

    if (read(fd, &count, sizeof(count)) != sizeof(count)) {
        err(EXIT_FAILURE, "read");
    }
    return count;
}

/* Each round trip switches this task out and in; the child does not count. */
static void switch_tasks(long times)
{
    int there[2], back[2];
    char byte = 0;

    if (pipe(there) || pipe(back)) {
        err(EXIT_FAILURE, "pipe");
    }
    if (!fork()) {
        close(there[1]);
        while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {
            continue;
        }
        _exit(EXIT_SUCCESS);
    }
    while (times--) {
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) {
            err(EXIT_FAILURE, "the child is gone");
        }
    }
}

int main(int argc, char **argv)
{
    uint64_t first;
    long times;
    int fd;

    if (argc != 5) {
        errx(EXIT_FAILURE, "usage: read|switch TIMES KIND CONFIG");
    }
    times = strtol(argv[2], NULL, 0);
    fd = open_event(argv[3], argv[4]);
    first = read_count(fd);
    if (!strcmp(argv[1], "switch")) {
        switch_tasks(times);
    } else {
        for (long i = 0; i < times; i++) {
            read_count(fd);
        }
    }
    if (read_count(fd) - first < times) {
        errx(EXIT_FAILURE, "the event did not count");
    }
    return EXIT_SUCCESS;
}
