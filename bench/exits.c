/* SPDX-License-Identifier: GPL-2.0-or-later */
/* On the host: count a QEMU's exits between the two marks of a workload. */
#include <err.h>
#include <glob.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "marks.h"

#define THREADS_MAX 128

typedef struct Counter {
    const char *tracepoint;
    int fds[THREADS_MAX];
    size_t threads;
    uint64_t previous, growth;
} Counter;

static uint64_t tracepoint_id(const char *name)
{
    char path[PATH_MAX], text[32];
    FILE *file;

    snprintf(path, sizeof(path), "/sys/kernel/tracing/events/kvm/%s/id", name);
    file = fopen(path, "r");
    if (!file || !fgets(text, sizeof(text), file)) {
        err(EXIT_FAILURE, "%s", path);
    }
    fclose(file);
    return strtoull(text, NULL, 10);
}

static void counter_open(Counter *counter, const char *pid)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_TRACEPOINT,
        .config = tracepoint_id(counter->tracepoint),
    };
    char pattern[PATH_MAX];
    glob_t tasks;

    snprintf(pattern, sizeof(pattern), "/proc/%s/task/[0-9]*", pid);
    if (glob(pattern, 0, NULL, &tasks) || tasks.gl_pathc > THREADS_MAX) {
        errx(EXIT_FAILURE, "cannot list the threads of process %s", pid);
    }
    for (size_t i = 0; i < tasks.gl_pathc; i++) {
        int fd = syscall(SYS_perf_event_open, &attr,
                         atoi(basename(tasks.gl_pathv[i])), -1, -1,
                         PERF_FLAG_FD_CLOEXEC);

        /* A worker thread may have ended since. */
        if (fd >= 0) {
            counter->fds[counter->threads++] = fd;
        }
    }
    if (!counter->threads) {
        err(EXIT_FAILURE, "cannot count %s", counter->tracepoint);
    }
    globfree(&tasks);
}

static void counter_read(Counter *counter)
{
    uint64_t total = 0, value;

    for (size_t i = 0; i < counter->threads; i++) {
        if (read(counter->fds[i], &value, sizeof(value)) != sizeof(value)) {
            err(EXIT_FAILURE, "cannot read %s", counter->tracepoint);
        }
        total += value;
    }
    counter->growth = total - counter->previous;
    counter->previous = total;
}

static FILE *start_workload(char **command, int *input)
{
    int in[2], out[2];

    if (pipe(in) || pipe(out)) {
        err(EXIT_FAILURE, "pipe");
    }
    if (fork() == 0) {
        dup2(in[0], STDIN_FILENO);
        dup2(out[1], STDOUT_FILENO);
        execvp(command[0], command);
        err(EXIT_FAILURE, "%s", command[0]);
    }
    close(out[1]);
    *input = in[1];
    return fdopen(out[0], "r");
}

int main(int argc, char **argv)
{
    Counter exits = { "kvm_exit" }, user_exits = { "kvm_userspace_exit" };
    int input, status, marks = 0;
    char line[256];
    FILE *output;

    if (argc < 3) {
        errx(2, "usage: virtio-perf-bench-exits QEMU-PID CMD...");
    }
    counter_open(&exits, argv[1]);
    counter_open(&user_exits, argv[1]);

    output = start_workload(&argv[2], &input);
    if (!output) {
        err(EXIT_FAILURE, "fdopen");
    }
    while (fgets(line, sizeof(line), output)) {
        if (strcmp(line, MARK)) {
            fputs(line, stdout);
            continue;
        }
        counter_read(&exits);
        counter_read(&user_exits);
        marks += write(input, "\n", 1) == 1;
    }
    fclose(output);
    if (wait(&status) < 0 || status || marks != 2) {
        errx(EXIT_FAILURE, "the workload failed");
    }
    printf("exits=%" PRIu64 "\nuser_exits=%" PRIu64 "\n", exits.growth,
           user_exits.growth);
    return 0;
}
