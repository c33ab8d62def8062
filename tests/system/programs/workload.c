/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Programs whose counts and profiles are known in advance. */
#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "calls.h"
#include "../../../tools/cli/doctor/loops.h"
#include "spin.h"

/* A prime, so that no round sampling period keeps step with the rounds. */
#define ROUNDS 7
/* Not open, and so easy to filter on. */
#define SEEKS_FD 999
/* More than a first-level cache holds. */
#define LOADED_LINES 4096

/* Keeps a function's name and its frame, even if it is a leaf. */
#define PROFILED __attribute__((noipa))
#define KEEP_FRAME() asm volatile("" : : "r"(__builtin_frame_address(0)))

static const char pci_config[] = "/sys/bus/pci/devices/0000:00:00.0/config";

static PROFILED void loop(uint64_t instructions)
{
    KEEP_FRAME();
    spin(instructions);
}

static PROFILED void hot(uint64_t instructions)
{
    KEEP_FRAME();
    spin(instructions);
}

static PROFILED void cold(uint64_t instructions)
{
    KEEP_FRAME();
    spin(instructions);
}

static PROFILED void calls_hot(uint64_t instructions)
{
    hot(instructions);
}

static PROFILED void calls_cold(uint64_t instructions)
{
    cold(instructions);
}

static PROFILED void split(uint64_t instructions)
{
    uint64_t quarter = instructions / ROUNDS / 4;

    for (int i = 0; i < ROUNDS; i++) {
        calls_hot(3 * quarter);
        calls_cold(quarter);
    }
}

static void move_to(int cpu)
{
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (sched_setaffinity(0, sizeof(only), &only)) {
        err(EXIT_FAILURE, "cannot move to CPU %d", cpu);
    }
}

static PROFILED void hop(uint64_t instructions)
{
    cpu_set_t allowed;
    uint64_t stay;

    if (sched_getaffinity(0, sizeof(allowed), &allowed)) {
        err(EXIT_FAILURE, "sched_getaffinity");
    }
    stay = instructions / ROUNDS / CPU_COUNT(&allowed);
    for (int i = 0; i < ROUNDS; i++) {
        void (*work)(uint64_t) = calls_hot;

        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            if (CPU_ISSET(cpu, &allowed)) {
                move_to(cpu);
                work(stay);
                work = calls_cold;
            }
        }
    }
}

/* Each round is one load and one branch, and each load is from a new line. */
static PROFILED void loads(uint64_t rounds)
{
    static struct {
        const void *next;
        char padding[64 - sizeof(void *)];
    } lines[LOADED_LINES];

    for (unsigned i = 0; i < LOADED_LINES; i++) {
        lines[i].next = &lines[(i + 1) % LOADED_LINES];
    }
    chase_loop(rounds, lines);
}

static PROFILED void yield(uint64_t times)
{
    while (times--) {
        sched_yield();
    }
}

static PROFILED void nap(uint64_t times)
{
    while (times--) {
        usleep(100);
    }
}

/* Each word of a PCI device's configuration is an exit to QEMU. */
static PROFILED void exits(uint64_t times)
{
    uint32_t words[16];
    int fd = open(pci_config, O_RDONLY);

    for (uint64_t done = 0; done < times; done += 16) {
        if (fd < 0 || pread(fd, words, sizeof(words), 0) != sizeof(words)) {
            err(EXIT_FAILURE, "%s", pci_config);
        }
    }
    close(fd);
}

/* The failed calls are numbered by their offset, for sys_enter_lseek. */
static PROFILED void seeks(uint64_t times)
{
    for (uint64_t i = 0; i < times; i++) {
        lseek(SEEKS_FD, (off_t)i, SEEK_SET);
    }
}

static PROFILED void trips(uint64_t times)
{
    int fd = open(pci_config, O_RDONLY);
    uint32_t word;

    while (times--) {
        if (fd < 0 || pread(fd, &word, sizeof(word), 0) != sizeof(word)) {
            err(EXIT_FAILURE, "%s", pci_config);
        }
    }
    close(fd);
}

static PROFILED void reads(uint64_t times)
{
    /* vcpu_clock, in a guest without a native PMU */
    struct perf_event_attr attr = {
        .size = sizeof(attr), .type = PERF_TYPE_RAW, .config2 = 1 << 8,
    };
    int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    uint64_t count;

    while (times--) {
        if (fd < 0 || read(fd, &count, sizeof(count)) != sizeof(count)) {
            err(EXIT_FAILURE, "vcpu_clock");
        }
    }
    close(fd);
}

static uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static PROFILED void gaps(uint64_t nanoseconds)
{
    for (uint64_t last = now(), end = last + nanoseconds; last < end;) {
        uint64_t time = now();

        if (time - last > 1000000) {
            dprintf(STDOUT_FILENO, "gap=%llu\n", (unsigned long long)time - last);
        }
        last = time;
    }
}

static const struct {
    const char *name;
    void (*run)(uint64_t size);
    const char *help;
} workloads[] = {
    { "loop", loop, "N instructions in loop()" },
    { "split", split, "N instructions: 75% in hot(), 25% in cold()" },
    { "hop", hop, "N instructions, shared evenly among the allowed CPUs: "
                  "hot() on the first, cold() on the rest" },
    { "loads", loads, "N loads, each of which misses the first-level cache" },
    { "yield", yield, "N calls of sched_yield(), which masks interrupts" },
    { "nap", nap, "N short sleeps, each of which idles the vCPU" },
    { "exits", exits, "N reads of a device that QEMU emulates" },
    { "calls", make_calls, "N rounds of the system calls in calls.h" },
    { "trips", trips, "the same, each in a call of pread() of its own" },
    { "seeks", seeks, "N calls of lseek() on descriptor 999, to 0, 1, 2..." },
    { "reads", reads, "N reads of a counter, which ring the doorbell" },
    { "gaps", gaps, "N ns of watching the clock; prints each jump over 1 ms" },
};

int main(int argc, char **argv)
{
    size_t count = sizeof(workloads) / sizeof(workloads[0]);
    char *end = NULL;
    double size = argc == 3 ? strtod(argv[2], &end) : 0;

    for (size_t i = 0; i < count && end && !*end && size >= 1; i++) {
        if (!strcmp(argv[1], workloads[i].name)) {
            workloads[i].run(size);
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "usage: %s WORKLOAD N, with N such as 1e9\n", argv[0]);
    for (size_t i = 0; i < count; i++) {
        fprintf(stderr, "  %-6s %s\n", workloads[i].name, workloads[i].help);
    }
    return EXIT_FAILURE;
}
