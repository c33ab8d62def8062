/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Uses perf_event_open() as profilers and debuggers do, on instructions in
 * user mode. Prints "name value" lines, for test_perf_api.py to judge.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

/* Every scenario works in multiples of this many instructions. */
#define UNIT UINT64_C(1000000)
#define RING_PAGES 16
#define NEVER (UINT64_C(1) << 60)
#define MAX_GROUP 12

static int sampler = -1;
static volatile sig_atomic_t signals, hangups;
static volatile uint64_t count_at_signal; /* volatile: a handler sets it */

static void show(const char *name, uint64_t value)
{
    printf("%s %" PRIu64 "\n", name, value);
}

static struct perf_event_attr instructions(uint64_t period)
{
    return (struct perf_event_attr) {
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_HARDWARE,
        .config = PERF_COUNT_HW_INSTRUCTIONS,
        .sample_period = period,
        .sample_type = PERF_SAMPLE_IP,
        .wakeup_events = 1,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
}

static int try_open(struct perf_event_attr attr, pid_t pid, int group)
{
    return syscall(SYS_perf_event_open, &attr, pid, -1, group, 0);
}

static int must_open(struct perf_event_attr attr, pid_t pid, int group)
{
    int fd = try_open(attr, pid, group);

    if (fd < 0) {
        err(EXIT_FAILURE, "perf_event_open");
    }
    return fd;
}

static void control(int fd, unsigned long request, unsigned long argument)
{
    if (ioctl(fd, request, argument)) {
        err(EXIT_FAILURE, "ioctl 0x%lx", request);
    }
}

static void set_period(int fd, uint64_t period)
{
    control(fd, PERF_EVENT_IOC_PERIOD, (unsigned long)&period);
}

static uint64_t count(int fd)
{
    uint64_t value;

    if (read(fd, &value, sizeof(value)) != sizeof(value)) {
        err(EXIT_FAILURE, "read");
    }
    return value;
}

static struct perf_event_mmap_page *map_ring(int fd)
{
    void *ring = mmap(NULL, (1 + RING_PAGES) * getpagesize(),
                      PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (ring == MAP_FAILED) {
        err(EXIT_FAILURE, "mmap");
    }
    return ring;
}

/* No scenario fills the ring, so it never wraps. */
static uint64_t samples_in(const struct perf_event_mmap_page *ring)
{
    uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
    const char *data = (const char *)ring + ring->data_offset;
    uint64_t samples = 0;

    for (uint64_t at = 0; at < head;) {
        const struct perf_event_header *header = (const void *)(data + at);

        samples += header->type == PERF_RECORD_SAMPLE;
        at += header->size;
    }
    return samples;
}

static void note_signal(int number, siginfo_t *info, void *context)
{
    signals++;
    hangups += number == SIGRTMIN && info->si_code == POLL_HUP;
    count_at_signal = count(sampler);
}

static void note_signal_and_stop_sampling(int number, siginfo_t *info,
                                          void *context)
{
    note_signal(number, info, context);
    set_period(sampler, NEVER);
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *))
{
    struct sigaction action = {
        .sa_sigaction = handler,
        .sa_flags = SA_SIGINFO,
    };

    sigaction(number, &action, NULL);
}

static struct perf_event_mmap_page *
open_signalling(uint64_t period, void (*handler)(int, siginfo_t *, void *))
{
    sampler = must_open(instructions(period), 0, -1);
    handle(SIGRTMIN, handler);
    if (fcntl(sampler, F_SETOWN, getpid()) ||
        fcntl(sampler, F_SETSIG, SIGRTMIN) ||
        fcntl(sampler, F_SETFL, O_ASYNC)) {
        err(EXIT_FAILURE, "fcntl");
    }
    return map_ring(sampler);
}

static void show_signals(void)
{
    show("count", count(sampler));
    show("signals", signals);
    show("hangups", hangups);
    show("count_at_last_signal", count_at_signal);
}

static void enable_disable_reset(void)
{
    int fd = must_open(instructions(0), 0, -1);

    spin(UNIT);
    show("before_enable", count(fd));
    control(fd, PERF_EVENT_IOC_ENABLE, 0);
    spin(2 * UNIT);
    control(fd, PERF_EVENT_IOC_DISABLE, 0);
    spin(UNIT);
    show("after_disable", count(fd));
    control(fd, PERF_EVENT_IOC_ENABLE, 0);
    spin(3 * UNIT);
    show("while_enabled_again", count(fd));
    control(fd, PERF_EVENT_IOC_RESET, 0);
    spin(UNIT);
    show("after_reset", count(fd));
}

/* Equal events may share a counter on the host, but nothing else. */
static void equal_events(void)
{
    int first = must_open(instructions(0), 0, -1);
    int second = must_open(instructions(0), 0, -1);

    control(first, PERF_EVENT_IOC_ENABLE, 0);
    spin(UNIT);
    control(second, PERF_EVENT_IOC_ENABLE, 0);
    spin(2 * UNIT);
    control(first, PERF_EVENT_IOC_RESET, 0);
    spin(4 * UNIT);
    show("first", count(first));
    close(first);
    spin(8 * UNIT);
    show("second", count(second));
}

static void change_period(void)
{
    int fd = must_open(instructions(UNIT), 0, -1);
    struct perf_event_mmap_page *ring = map_ring(fd);
    uint64_t before;

    control(fd, PERF_EVENT_IOC_ENABLE, 0);
    spin(20 * UNIT + UNIT / 2);
    before = samples_in(ring);
    set_period(fd, 4 * UNIT);
    spin(42 * UNIT);
    show("samples_before", before);
    show("samples_after", samples_in(ring) - before);
}

static void overflow_signals(void)
{
    open_signalling(UNIT, note_signal);
    control(sampler, PERF_EVENT_IOC_ENABLE, 0);
    spin(20 * UNIT + UNIT / 2);
    show_signals();
}

static void refresh(void)
{
    open_signalling(UNIT, note_signal);
    for (int i = 0; i < 2; i++) {
        control(sampler, PERF_EVENT_IOC_REFRESH, 3);
        spin(10 * UNIT);
    }
    show_signals();
}

/* How a replaying debugger runs to a known count. */
static void one_shot(void)
{
    struct perf_event_mmap_page *ring =
        open_signalling(3 * UNIT, note_signal_and_stop_sampling);

    control(sampler, PERF_EVENT_IOC_ENABLE, 0);
    spin(20 * UNIT);
    show_signals();
    show("samples", samples_in(ring));
}

static void sigtrap(void)
{
    struct perf_event_attr attr = instructions(UNIT);

    attr.sigtrap = 1;
    attr.remove_on_exec = 1;
    sampler = must_open(attr, 0, -1);
    handle(SIGTRAP, note_signal);
    control(sampler, PERF_EVENT_IOC_ENABLE, 0);
    spin(20 * UNIT + UNIT / 2);
    show_signals();
}

/* A sample of sampled_group(), whose leader has one other member. */
typedef struct GroupSample {
    struct perf_event_header header;
    uint64_t ip;
    uint32_t pid, tid;
    uint64_t time, id;
    uint32_t cpu, reserved;
    uint64_t period;
    uint64_t members, enabled, running, counts[2];
} GroupSample;

static void show_group_samples(const struct perf_event_mmap_page *ring)
{
    const char *data = (const char *)ring + ring->data_offset;
    uint64_t id, time = 0, wrong = 0, samples = 0;

    control(sampler, PERF_EVENT_IOC_ID, (unsigned long)&id);
    for (uint64_t at = 0; at < ring->data_head;) {
        const GroupSample *it = (const void *)(data + at);

        at += it->header.size;
        if (it->header.type != PERF_RECORD_SAMPLE) {
            continue;
        }
        samples++;
        printf("leader_%" PRIu64 " %" PRIu64 "\n", samples, it->counts[0]);
        printf("member_%" PRIu64 " %" PRIu64 "\n", samples, it->counts[1]);
        printf("period_%" PRIu64 " %" PRIu64 "\n", samples, it->period);
        wrong += it->header.misc != PERF_RECORD_MISC_USER ||
                 it->pid != getpid() || it->tid != it->pid || it->id != id ||
                 it->time <= time || it->cpu != sched_getcpu() ||
                 it->members != 2 || it->running != it->enabled;
        time = it->time;
    }
    show("samples", samples);
    show("wrong_fields", wrong);
}

static struct perf_event_mmap_page *open_sampled_group(void)
{
    struct perf_event_attr leader = instructions(UNIT);
    struct perf_event_attr member = instructions(0);
    cpu_set_t here = { 0 };

    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof(here), &here);
    leader.sample_type |= PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
                          PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD |
                          PERF_SAMPLE_READ;
    leader.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED |
                         PERF_FORMAT_TOTAL_TIME_RUNNING;
    member.disabled = 0;
    sampler = must_open(leader, 0, -1);
    must_open(member, 0, sampler);
    return map_ring(sampler);
}

/* The loop ends just past its last period. */
static void sampled_group(void)
{
    struct perf_event_mmap_page *ring = open_sampled_group();

    control(sampler, PERF_EVENT_IOC_ENABLE, 0);
    spin(3 * UNIT + UNIT / 1000);
    control(sampler, PERF_EVENT_IOC_DISABLE, 0);
    show_group_samples(ring);
}

static void sampled_group_refresh(void)
{
    struct perf_event_mmap_page *ring = open_sampled_group();

    for (int i = 0; i < 2; i++) {
        control(sampler, PERF_EVENT_IOC_REFRESH, 2);
        spin(5 * UNIT);
    }
    show_group_samples(ring);
}

static void sampled_group_period(void)
{
    struct perf_event_mmap_page *ring = open_sampled_group();

    control(sampler, PERF_EVENT_IOC_ENABLE, 0);
    spin(UNIT + UNIT / 2);
    set_period(sampler, 2 * UNIT);
    spin(5 * UNIT);
    control(sampler, PERF_EVENT_IOC_DISABLE, 0);
    show_group_samples(ring);
}

static void enable_on_exec(void)
{
    struct perf_event_attr attr = instructions(0);
    pid_t child = fork();
    int fd;

    if (!child) {
        raise(SIGSTOP);
        spin(5 * UNIT);
        execlp("virtio-perf-workload", "workload", "loop", "20e6", NULL);
        err(EXIT_FAILURE, "virtio-perf-workload");
    }
    waitpid(child, NULL, WUNTRACED);
    attr.enable_on_exec = 1;
    fd = must_open(attr, child, -1);
    kill(child, SIGCONT);
    waitpid(child, NULL, 0);
    show("count", count(fd));
}

static void show_refusal(const char *name, struct perf_event_attr attr)
{
    show(name, try_open(attr, 0, -1) < 0 ? errno : 0);
}

static void hardware_features(void)
{
    struct perf_event_attr precise = instructions(UNIT);
    struct perf_event_attr branches = instructions(UNIT);
    int fd = must_open(instructions(0), 0, -1);

    precise.precise_ip = 1;
    show_refusal("precise_errno", precise);
    branches.sample_type |= PERF_SAMPLE_BRANCH_STACK;
    branches.branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
    show_refusal("branch_stack_errno", branches);
    control(fd, PERF_EVENT_IOC_ENABLE, 0);
    show("cap_user_rdpmc", map_ring(fd)->cap_user_rdpmc);
}

/* Adds members that need a counter each, until one is refused. */
static void largest_group(void)
{
    static const uint64_t configs[] = {
        PERF_COUNT_HW_CPU_CYCLES,
        PERF_COUNT_HW_INSTRUCTIONS,
        PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
        PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
    };
    int leader = must_open(instructions(0), 0, -1);
    int members = 1, refusal = 0;

    for (int i = 0; i < MAX_GROUP && !refusal; i++) {
        struct perf_event_attr attr = instructions(0);

        attr.disabled = 0;
        attr.config = configs[i % 4];
        attr.exclude_kernel = i / 4 == 2;
        attr.exclude_user = i / 4 == 1;
        refusal = try_open(attr, 0, leader) < 0 ? errno : 0;
        members += !refusal;
    }
    control(leader, PERF_EVENT_IOC_ENABLE, 0);
    spin(20 * UNIT);
    show("count", count(leader));
    show("members", members);
    show("errno", refusal);
}

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    { "enable-disable-reset", enable_disable_reset },
    { "equal-events", equal_events },
    { "change-period", change_period },
    { "overflow-signals", overflow_signals },
    { "refresh", refresh },
    { "one-shot", one_shot },
    { "sigtrap", sigtrap },
    { "sampled-group", sampled_group },
    { "sampled-group-refresh", sampled_group_refresh },
    { "sampled-group-period", sampled_group_period },
    { "enable-on-exec", enable_on_exec },
    { "hardware-features", hardware_features },
    { "largest-group", largest_group },
};

int main(int argc, char **argv)
{
    size_t total = sizeof(scenarios) / sizeof(scenarios[0]);

    for (size_t i = 0; i < total && argc == 2; i++) {
        if (!strcmp(argv[1], scenarios[i].name)) {
            scenarios[i].run();
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "usage: %s SCENARIO, which is one of:\n", argv[0]);
    for (size_t i = 0; i < total; i++) {
        fprintf(stderr, "  %s\n", scenarios[i].name);
    }
    return EXIT_FAILURE;
}
