/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The guest's half of the soak. It reads steps, one to a line, and answers
 * "sync" with "ok". It ends with a message at the first wrong count.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define DRIVER "/sys/bus/virtio/drivers/virtio_perf/"
#define EVENTS 16
#define WORK 500000
/* This program's instructions between two readings, with a fork. */
#define OVERHEAD 5000
#define PERIOD 200000

typedef struct Reading {
    uint64_t value;
    uint64_t enabled;
    uint64_t running;
} Reading;

typedef struct Kind {
    uint64_t config;
    uint64_t period;
    bool whole_cpu;
} Kind;

/* The soak's policies allow instructions always, and cycles at times. */
static const Kind kinds[] = {
    { PERF_COUNT_HW_INSTRUCTIONS },
    { PERF_COUNT_HW_INSTRUCTIONS, PERIOD },
    { PERF_COUNT_HW_INSTRUCTIONS, 0, true },
    { PERF_COUNT_HW_INSTRUCTIONS, PERIOD, true },
    { PERF_COUNT_HW_CPU_CYCLES },
    { PERF_COUNT_HW_CPU_CYCLES, PERIOD },
};

static struct Event {
    const Kind *kind;   /* NULL while closed */
    int fd;
    bool may_be_stopped;
    Reading last;
} events[EVENTS];

static bool cycles_allowed = true;
static unsigned step_number;

#define FAIL(format, ...) \
    errx(EXIT_FAILURE, "step %u: " format, step_number, __VA_ARGS__)

static void write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY);

    if (fd < 0 || write(fd, text, strlen(text)) < 0) {
        FAIL("%s: %s", path, strerror(errno));
    }
    close(fd);
}

static bool is_cycles(const Kind *kind)
{
    return kind->config == PERF_COUNT_HW_CPU_CYCLES;
}

static void close_event(unsigned index)
{
    struct Event *event = &events[index % EVENTS];

    if (event->kind) {
        close(event->fd);
        event->kind = NULL;
    }
}

/* The number chooses both the place and the kind. */
static void open_event(unsigned number)
{
    const Kind *kind = &kinds[number / EVENTS % (sizeof(kinds) / sizeof(Kind))];
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .config = kind->config,
        .sample_period = kind->period,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                       PERF_FORMAT_TOTAL_TIME_RUNNING,
        .inherit = !kind->whole_cpu,
        .exclude_kernel = 1,
    };
    bool allowed = cycles_allowed || !is_cycles(kind);
    int fd;

    close_event(number);
    fd = syscall(SYS_perf_event_open, &attr, kind->whole_cpu ? -1 : 0,
                 kind->whole_cpu ? 0 : -1, -1, 0);
    if (allowed ? fd < 0 : fd >= 0 || errno != ENXIO) {
        FAIL("an open that is %s gave: %s", allowed ? "allowed" : "denied",
             fd < 0 ? strerror(errno) : "success");
    }
    if (allowed) {
        events[number % EVENTS] = (struct Event) { kind, fd };
    }
}

/* Returns what was added since the last reading. */
static Reading read_event(struct Event *event)
{
    Reading last = event->last;
    Reading *now = &event->last;

    if (read(event->fd, now, sizeof(*now)) != sizeof(*now)) {
        FAIL("read: %s", strerror(errno));
    }
    if (now->value < last.value || now->running > now->enabled) {
        FAIL("from %" PRIu64 " to %" PRIu64 ", in %" PRIu64 " of %" PRIu64
             " ns", last.value, now->value, now->running, now->enabled);
    }
    return (Reading) { now->value - last.value, now->enabled - last.enabled,
                       now->running - last.running };
}

static void check_work(struct Event *event, unsigned cpu)
{
    const Kind *kind = event->kind;
    Reading added = read_event(event);
    bool ran = added.running == added.enabled;
    bool right;

    if (kind->whole_cpu) {
        /* Other tasks run there too. */
        right = ran && (cpu != 0 || added.value >= WORK);
    } else if (ran) {
        right = added.value >= WORK && added.value <= WORK + OVERHEAD;
    } else {
        right = event->may_be_stopped && added.value == 0;
    }
    if (!right) {
        FAIL("an event of kind %td read %" PRIu64 " for %d on CPU %u, in %"
             PRIu64 " of %" PRIu64 " ns", kind - kinds, added.value, WORK, cpu,
             added.running, added.enabled);
    }
}

static void work_on(unsigned cpu)
{
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (sched_setaffinity(0, sizeof(only), &only)) {
        FAIL("cannot move to CPU %u: %s", cpu, strerror(errno));
    }
    spin(WORK);
}

static void work_in_child(unsigned cpu)
{
    pid_t child = fork();
    int status = -1;

    if (child == 0) {
        work_on(cpu);
        _exit(EXIT_SUCCESS);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0 || status) {
        FAIL("a child ended with status %d", status);
    }
}

static void measure(void (*work)(unsigned cpu), unsigned cpu)
{
    for (unsigned i = 0; i < EVENTS; i++) {
        if (events[i].kind) {
            read_event(&events[i]);
        }
    }
    work(cpu);
    for (unsigned i = 0; i < EVENTS; i++) {
        if (events[i].kind) {
            check_work(&events[i], cpu);
        }
    }
}

static void step_work(unsigned cpu)
{
    measure(work_on, cpu);
}

static void step_fork(unsigned cpu)
{
    measure(work_in_child, cpu);
}

static void set_second_cpu(unsigned online)
{
    write_file("/sys/devices/system/cpu/cpu1/online", online ? "1" : "0");
}

static void note_policy(unsigned allows_cycles)
{
    cycles_allowed = allows_cycles;
    for (unsigned i = 0; i < EVENTS; i++) {
        events[i].may_be_stopped |= !allows_cycles && events[i].kind &&
                                    is_cycles(events[i].kind);
    }
}

static void reset_device(unsigned unused)
{
    glob_t found;

    if (glob(DRIVER "virtio*", 0, NULL, &found)) {
        FAIL("%s has no device", DRIVER);
    }
    write_file(DRIVER "unbind", found.gl_pathv[0] + strlen(DRIVER));
    write_file(DRIVER "bind", found.gl_pathv[0] + strlen(DRIVER));
    globfree(&found);
}

static void answer(unsigned unused)
{
    puts("ok");
    fflush(stdout);
}

static const struct {
    const char *name;
    void (*take)(unsigned argument);
} steps[] = {
    { "open", open_event },
    { "close", close_event },
    { "work", step_work },
    { "fork", step_fork },
    { "cpu", set_second_cpu },
    { "policy", note_policy },
    { "reset", reset_device },
    { "sync", answer },
};

static void take_step(const char *name, unsigned argument)
{
    for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]); i++) {
        if (!strcmp(name, steps[i].name)) {
            steps[i].take(argument);
            return;
        }
    }
    FAIL("there is no step \"%s\"", name);
}

int main(void)
{
    char line[64];

    /* NUMBER ARGUMENT NAME */
    while (fgets(line, sizeof(line), stdin)) {
        char *rest;
        unsigned argument;

        step_number = strtoul(line, &rest, 10);
        argument = strtoul(rest, &rest, 10);
        rest[strcspn(rest, "\n")] = '\0';
        take_step(rest + strspn(rest, " "), argument);
    }
    return EXIT_SUCCESS;
}
