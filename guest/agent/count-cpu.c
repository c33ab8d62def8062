/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Counts on one CPU. Each task switch writes two samples: sched_switch says who
 * ran, and then the group whose turn it is gives its counts.
 */
#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "count.h"
#include "perf/perf.h"

/* Some 1,500 task switches. */
#define RING_SIZE (256 * 1024)
#define TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

typedef struct Reading {
    uint64_t members;
    uint64_t enabled;
    uint64_t running;
    uint64_t switches;          /* the leader's count */
    uint64_t counts[VPERF_COUNT_MAX_EVENTS];
} Reading;

typedef struct Record {
    struct perf_event_header header;
    uint64_t id;
    union {
        Reading reading;
        struct {
            uint32_t pid;
            uint32_t tid;
            uint64_t time;
            uint32_t size;
            char data[96];
        } task;
    };
} Record;

/* As many events as the PMU counts at once, led by one that samples. */
typedef struct Group {
    int leader;
    uint64_t id;
    unsigned size;
    int fds[VPERF_COUNT_MAX_EVENTS];
    unsigned events[VPERF_COUNT_MAX_EVENTS];
    Reading last;
    uint64_t last_switch;
    /* The share of the group's time in which the host gave it counters. */
    double host_share;
    uint64_t leader_running;
    uint64_t member_running;
} Group;

struct CountCpu {
    CountPlan *plan;
    int number;
    int fd;
    uint64_t id;
    VPerfRing *ring;
    Group groups[VPERF_COUNT_MAX_EVENTS];
    unsigned group_count;
    unsigned turn;
    bool enabled;
    uint64_t time_enabled;      /* of fd, as count_cpu_has_stopped() saw it */
    /* The last switch: its number and time, and who had run for how long. */
    uint64_t switches;
    uint64_t time;
    VPerfCountProgram *program;
    uint64_t slice;
    bool lost;
};

static int open_event(const CountCpu *cpu, struct perf_event_attr attr,
                      int leader)
{
    attr.size = sizeof(attr);
    return vperf_perf_event_open(&attr, -1, cpu->number, leader);
}

static bool open_switches(CountCpu *cpu)
{
    cpu->fd = open_event(cpu, (struct perf_event_attr) {
        .type = PERF_TYPE_TRACEPOINT,
        .config = cpu->plan->switch_id,
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID |
                       PERF_SAMPLE_TIME | PERF_SAMPLE_RAW,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED,
    }, -1);
    if (cpu->fd < 0 || ioctl(cpu->fd, PERF_EVENT_IOC_ID, &cpu->id)) {
        return false;
    }
    cpu->ring = vperf_ring_map(cpu->fd, RING_SIZE);
    return cpu->ring;
}

static bool join_group(const CountCpu *cpu, Group *group, unsigned index)
{
    const VPerfEvent *event = &cpu->plan->events[index];
    int fd = open_event(cpu, (struct perf_event_attr) {
        .type = event->type == VIRTIO_PERF_TYPE_RAW ? PERF_TYPE_RAW :
                event->type == VIRTIO_PERF_TYPE_CACHE ? PERF_TYPE_HW_CACHE :
                                                        PERF_TYPE_HARDWARE,
        .config = event->config,
        .read_format = TIMES,
        .exclude_user = !(event->flags & VIRTIO_PERF_EVENT_USER),
        .exclude_kernel = !(event->flags & VIRTIO_PERF_EVENT_KERNEL),
    }, group->leader);

    if (fd >= 0) {
        group->fds[group->size] = fd;
        group->events[group->size++] = index;
    }
    return fd >= 0;
}

static bool start_group(CountCpu *cpu, unsigned index)
{
    Group *group = &cpu->groups[cpu->group_count];

    group->leader = open_event(cpu, (struct perf_event_attr) {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CONTEXT_SWITCHES,
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_READ,
        .read_format = PERF_FORMAT_GROUP | TIMES,
        .disabled = 1,
    }, -1);
    if (group->leader < 0) {
        return false;
    }
    if (ioctl(group->leader, PERF_EVENT_IOC_ID, &group->id) ||
        ioctl(group->leader, PERF_EVENT_IOC_SET_OUTPUT, cpu->fd) ||
        !join_group(cpu, group, index)) {
        close(group->leader);
        return false;
    }
    cpu->group_count++;
    return true;
}

/* Only a group that is full is worth another try, in a new one. */
static void add_event(CountCpu *cpu, unsigned index)
{
    bool first = !cpu->group_count;

    if (!first && join_group(cpu, &cpu->groups[cpu->group_count - 1], index)) {
        return;
    }
    if ((!first && errno != EINVAL) || !start_group(cpu, index)) {
        cpu->plan->refused_events |= 1ULL << index;
    }
}

CountCpu *count_cpu_new(CountPlan *plan, int number)
{
    CountCpu *cpu = g_new0(CountCpu, 1);

    cpu->plan = plan;
    cpu->number = number;
    if (!open_switches(cpu)) {
        int cause = errno;

        count_cpu_free(cpu);
        errno = cause;
        return NULL;
    }
    for (unsigned i = 0; i < plan->event_count; i++) {
        if (!(plan->refused_events & 1ULL << i)) {
            add_event(cpu, i);
        }
    }
    return cpu;
}

void count_cpu_free(void *opaque)
{
    CountCpu *cpu = opaque;

    if (!cpu) {
        return;
    }
    for (unsigned i = 0; i < cpu->group_count; i++) {
        Group *group = &cpu->groups[i];

        while (group->size) {
            close(group->fds[--group->size]);
        }
        close(group->leader);
    }
    if (cpu->ring) {
        vperf_ring_unmap(cpu->ring);
    }
    vperf_close(&cpu->fd);
    g_free(cpu);
}

int count_cpu_fd(const CountCpu *cpu)
{
    return cpu->fd;
}

bool count_cpu_has_stopped(CountCpu *cpu)
{
    uint64_t before = cpu->time_enabled;
    struct {
        uint64_t count;
        uint64_t enabled;
    } now;

    if (read(cpu->fd, &now, sizeof(now)) > 0) {
        cpu->time_enabled = now.enabled;
    }
    return cpu->time_enabled == before;
}

static void take_switch(CountCpu *cpu, Record *record)
{
    const CountPlan *plan = cpu->plan;
    const char *name = record->task.data + plan->name_offset;

    record->task.data[sizeof(record->task.data) - 1] = '\0';
    cpu->slice = cpu->time ? record->task.time - cpu->time : 0;
    cpu->time = record->task.time;
    cpu->switches++;
    cpu->program = cpu->lost ?
                   plan->find_program(plan->opaque, 0, 0, VPERF_COUNT_LOST) :
                   plan->find_program(plan->opaque, record->task.pid,
                                      record->task.tid,
                                      record->task.tid ? name
                                                       : VPERF_COUNT_IDLE);
    cpu->program->time += cpu->slice;
    cpu->lost = false;
}

static void take_reading(CountCpu *cpu, Group *group, const Reading *now)
{
    double enabled = now->enabled - group->last.enabled;
    double running = now->running - group->last.running;
    /* Else others' events had its counters at a switch, and it spans tasks. */
    bool is_one_slice = cpu->switches == group->last_switch + 1;

    for (unsigned i = 0; is_one_slice && cpu->program && cpu->slice &&
                         enabled > 0 && i < group->size; i++) {
        unsigned event = group->events[i];

        cpu->program->counts[event] += now->counts[i] - group->last.counts[i];
        cpu->program->counted[event] +=
            cpu->slice * (running / enabled * group->host_share);
    }
    group->last = *now;
    group->last_switch = cpu->switches;
}

/*
 * The driver takes the host's downtime off its own events' running time, and
 * a sample has only the leader's.
 */
static void measure_host_share(Group *group)
{
    struct {
        uint64_t count;
        uint64_t enabled;
        uint64_t running;
    } member;
    double enabled, running;
    Reading all;

    if (read(group->leader, &all, sizeof(all)) <= 0 ||
        read(group->fds[0], &member, sizeof(member)) <= 0) {
        return;
    }
    enabled = all.running - group->leader_running;
    running = (int64_t)(member.running - group->member_running);
    group->host_share = enabled > 0 ? CLAMP(running / enabled, 0, 1) : 1;
    group->leader_running = all.running;
    group->member_running = member.running;
}

void count_cpu_drain(CountCpu *cpu)
{
    Group *group = cpu->group_count ? &cpu->groups[cpu->turn] : NULL;
    Record record;

    if (group) {
        measure_host_share(group);
    }
    /* The last report has taken the programs away. */
    cpu->program = NULL;
    while (vperf_ring_read(cpu->ring, &record, sizeof(record))) {
        if (record.header.type == PERF_RECORD_LOST) {
            cpu->lost = true;
            cpu->switches += 2;
        } else if (record.header.type != PERF_RECORD_SAMPLE) {
            continue;
        } else if (record.id == cpu->id) {
            take_switch(cpu, &record);
        } else if (group && record.id == group->id) {
            take_reading(cpu, group, &record.reading);
        }
    }
}

void count_cpu_visit(CountCpu *cpu)
{
    size_t size = CPU_ALLOC_SIZE(cpu->number + 1);
    g_autofree cpu_set_t *only = g_malloc0(size);

    /* Where that is forbidden, a task is charged whenever it does leave. */
    CPU_SET_S(cpu->number, size, only);
    sched_setaffinity(0, size, only);
    count_cpu_drain(cpu);
    if (cpu->group_count > 1) {
        ioctl(cpu->groups[cpu->turn].leader, PERF_EVENT_IOC_DISABLE, 0);
        cpu->turn = (cpu->turn + 1) % cpu->group_count;
    }
    if (cpu->group_count > 1 || (cpu->group_count && !cpu->enabled)) {
        cpu->enabled = true;
        cpu->groups[cpu->turn].last_switch = cpu->switches;
        ioctl(cpu->groups[cpu->turn].leader, PERF_EVENT_IOC_ENABLE, 0);
    }
}
