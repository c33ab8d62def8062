/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Each CPU has one event for guests and one for the host, since only that tells
 * them apart everywhere. They are a group, and have the same fixed period, so
 * every sample weighs the same.
 *
 * A signal can make a thread lose its CPU. If the CPU's events sent it, the
 * thread's time slices would end at samples, and it would get too many.
 *
 * A busy guest pays for each field of each sample. So a CPU's event for guests
 * has little more than the thread, and samples that are alike go on as one.
 */
#include "sampler.h"

#include <asm/perf_regs.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../common/common.h"
#include "base/base.h"
#include "host/host.h"
#include "symbols/symbols.h"

#define ONLINE_CPUS "/sys/devices/system/cpu/online"
#define NANOSECONDS_PER_SECOND 1000000000
/* For an event whose rate depends on the load. A prime. */
#define DEFAULT_PERIOD 100003
#define CALIBRATION_TIME (10 * G_TIME_SPAN_MILLISECOND)
#define HOST_RING_SIZE (512 * 1024)
#define GUEST_RING_SIZE (256 * 1024)
#define TRACKER_RING_SIZE (256 * 1024)
/* At the default frequency, a thread's rings can be so many times smaller. */
#define THREAD_RING_DIVISOR 4
/* Events that were off their counters for more of the time get a note. */
#define NEGLIGIBLE_SHARE 0.01

#if defined(__aarch64__)
#define REGISTER_PC PERF_REG_ARM64_PC
#else
#define REGISTER_PC PERF_REG_X86_IP
#endif

/* The clock cannot be kept to one side. */
typedef enum Side { SIDE_HOST, SIDE_GUEST, SIDE_BOTH } Side;
/* A ring's tag is its side, plus the first or its CPU times the second. */
#define TAG_FOLLOWED 4
#define TAG_CPU 8

/* Samples in a guest, with none between that was of the same mode. */
typedef struct Streak {
    uint64_t address;
    uint32_t pid;
    uint32_t tid;
    unsigned mode;
    unsigned tag;
    unsigned count;
} Streak;

/* The first event of a group, which starts and stops the whole group. */
typedef struct Leader {
    pid_t tid;              /* -1 for a CPU's */
    int fd;
} Leader;

struct Sampler {
    VPerfHost host;
    GArray *core_types;     /* of VPerfCoreType */
    VPerfEvent event;
    bool is_clock;
    bool call_graph;
    bool guest_addresses;
    bool is_enabled;
    bool is_paused;
    bool has_default_frequency;
    char *name;
    uint64_t period;
    Rings *rings;
    GArray *fds;            /* the CPUs' */
    GArray *leaders;        /* of Leader */
    GArray *trackers;       /* the descriptors from open_tracker() */
    char *online;           /* the kernel's list of CPUs, at the last look */
    bool *was_online;       /* by CPU, then */
    unsigned late_cpus;
    uint64_t changed_at;    /* when is_enabled or is_paused last did */
    uint64_t enabled_time;
    uint64_t paused_time;   /* a part of the enabled time */
    uint64_t lost;
    uint64_t followed_lost;
    uint64_t throttles;
    uint64_t drained_at;
    /* During a drain. */
    Streak streaks[2];      /* in the kernel, and in user mode */
    const SamplerListener *listener;
    void *opaque;
};

typedef struct Reading {
    uint64_t value;
    uint64_t enabled;
    uint64_t running;
    uint64_t lost;          /* since Linux 6.0 */
} Reading;

static bool is_hardware(const Sampler *sampler, unsigned config)
{
    return sampler->event.type == VIRTIO_PERF_TYPE_HARDWARE &&
           sampler->event.config == config;
}

static bool choose_event(Sampler *sampler, const char *text, GError **error)
{
    if (!text) {
        text = sampler->host.hardware_events & 1 << VIRTIO_PERF_HW_CYCLES ?
               "cycles" : SAMPLER_CLOCK;
    }
    if (!g_ascii_strcasecmp(text, SAMPLER_CLOCK)) {
        sampler->is_clock = true;
        sampler->name = g_strdup(SAMPLER_CLOCK);
        return true;
    }
    if (!cli_parse_event(text, sampler->host.model, true, &sampler->event,
                         error)) {
        return false;
    }
    if (!vperf_event_needs_slot(&sampler->event) ||
        g_regex_match_simple("[:/][uk]+$", text, 0, 0)) {
        g_set_error(error, VPERF_ERROR, 0, "cannot sample \"%s\"; give "
                    SAMPLER_CLOCK " or one hardware event, with no modifier",
                    text);
        return false;
    }
    if (sampler->host.mixes_guest_and_host) {
        g_set_error(error, VPERF_ERROR, 0, "cannot sample \"%s\": "
                    VPERF_MIXED_PMU_TEXT "; give -e " SAMPLER_CLOCK, text);
        return false;
    }
    sampler->name = vperf_event_name(&sampler->event);
    return true;
}

/* Cycles a second, as this thread gets them; 0 if there is no telling. */
static double measure_clock_rate(const VPerfHost *host)
{
    static const VPerfEvent cycles = {
        VIRTIO_PERF_TYPE_HARDWARE, VIRTIO_PERF_EVENT_HOST, VIRTIO_PERF_HW_CYCLES
    };
    Reading reading = { 0 };

    for (unsigned part = 0; part < host->core_types; part++) {
        int fd = vperf_host_open(host, &cycles, part, 0, NULL);
        int64_t end = g_get_monotonic_time() + CALIBRATION_TIME;
        bool has_run;

        if (fd < 0) {
            continue;
        }
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        while (g_get_monotonic_time() < end) {
            /* Spend cycles. */
        }
        has_run = read(fd, &reading, sizeof(reading)) > 0 && reading.running;
        close(fd);
        if (has_run) {
            return 1.0 * reading.value / reading.running *
                   NANOSECONDS_PER_SECOND;
        }
    }
    return 0;
}

static bool choose_period(Sampler *sampler, const SamplerOptions *options,
                          GError **error)
{
    double rate = NANOSECONDS_PER_SECOND;

    if (options->period) {
        sampler->period = options->period;
        return true;
    }
    if (is_hardware(sampler, VIRTIO_PERF_HW_CYCLES) ||
        is_hardware(sampler, VIRTIO_PERF_HW_REF_CYCLES) ||
        is_hardware(sampler, VIRTIO_PERF_HW_INSTRUCTIONS)) {
        rate = measure_clock_rate(&sampler->host) ?: rate;
    } else if (!sampler->is_clock) {
        sampler->period = DEFAULT_PERIOD;
        if (options->frequency) {
            vperf_fail(error, 0,
                       "\"%s\" has no steady rate; give a period with -c "
                       "instead of -F", sampler->name);
        }
        return !options->frequency;
    }
    sampler->has_default_frequency = !options->frequency;
    rate /= options->frequency ?: SAMPLER_DEFAULT_FREQUENCY;
    sampler->period = (uint64_t)rate | 1;
    return true;
}

static bool make_attr(const Sampler *sampler, Side side, unsigned part,
                      struct perf_event_attr *attr)
{
    uint32_t pmu_type = g_array_index(sampler->core_types, VPerfCoreType,
                                      part).pmu_type;
    VPerfEvent event = sampler->event;

    event.flags = side == SIDE_HOST ? VIRTIO_PERF_EVENT_HOST :
                  VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL;
    if (side == SIDE_BOTH) {
        *attr = (struct perf_event_attr) {
            .type = PERF_TYPE_SOFTWARE,
            .config = PERF_COUNT_SW_CPU_CLOCK,
            .exclude_idle = 1,
        };
    } else if (!vperf_host_attr(&sampler->host, &event, pmu_type, attr, NULL)) {
        return false;
    }
    attr->remove_on_exec = 0;
    attr->disabled = side != SIDE_GUEST;
    attr->sample_period = sampler->period;
    attr->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                        PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_FORMAT_LOST;
    attr->sample_type = RING_SAMPLE_TYPE;
    if (side != SIDE_GUEST && sampler->call_graph) {
        attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
    }
    if (side == SIDE_HOST) {
        attr->sample_type |= PERF_SAMPLE_REGS_INTR;
        attr->sample_regs_intr = 1ULL << REGISTER_PC;
    }
    return true;
}

static const char *explain(int cause)
{
    switch (cause) {
    case EACCES:
    case EPERM:
        return "that needs privilege; run as root";
    case EBUSY:
        return "a VM with KVM's mediated PMU has the counters; stop it, or "
               "give -e " SAMPLER_CLOCK;
    case ENOENT:
    case EINVAL:
    case EOPNOTSUPP:
        return "the host's PMU cannot sample it, or has lent its counters to a "
               "VM; try -e " SAMPLER_CLOCK;
    case ENOMEM:
        return "no memory can be locked for it; raise \"ulimit -l\"";
    }
    return g_strerror(cause);
}

/* Returns the descriptor, or -1 with errno. */
static int open_side(Sampler *sampler, Side side, unsigned part,
                     RingPlace place, int group_fd)
{
    size_t size = side == SIDE_GUEST ? GUEST_RING_SIZE : HOST_RING_SIZE;
    struct perf_event_attr attr;
    unsigned tag = side + (place.tid < 0 ? place.cpu * TAG_CPU : TAG_FOLLOWED);
    int fd;

    if (!make_attr(sampler, side, part, &attr)) {
        errno = ENOENT;
        return -1;
    }
    if (place.tid >= 0) {
        /* Ahead of the guest's own events, as a CPU's are. */
        attr.pinned = group_fd < 0;
        size /= sampler->has_default_frequency ? THREAD_RING_DIVISOR : 1;
    } else if (side == SIDE_GUEST) {
        attr.sample_type = PERF_SAMPLE_TID |
                           (sampler->guest_addresses ? PERF_SAMPLE_IP : 0);
    }
    fd = rings_open(sampler->rings, attr, place, group_fd, size, tag);
    if (fd < 0 && errno == EINVAL) {
        attr.read_format &= ~PERF_FORMAT_LOST;
        fd = rings_open(sampler->rings, attr, place, group_fd, size, tag);
    }
    return fd;
}

/* Appends its descriptors, the leader's first. Sets errno. */
static bool open_group(Sampler *sampler, unsigned part, RingPlace place,
                       GArray *fds)
{
    int fd = open_side(sampler, sampler->is_clock ? SIDE_BOTH : SIDE_HOST, part,
                       place, -1);
    Leader leader = { place.tid, fd };

    if (fd >= 0 && !sampler->is_clock) {
        g_array_append_val(fds, fd);
        fd = open_side(sampler, SIDE_GUEST, part, place, fd);
    }
    if (fd >= 0) {
        g_array_append_val(fds, fd);
        g_array_append_val(sampler->leaders, leader);
    }
    return fd >= 0;
}

/*
 * A paused event reports no new threads or mappings, so an event that needs no
 * counter does that. Sets errno.
 */
static bool open_tracker(Sampler *sampler, int cpu)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = RING_SAMPLE_TYPE,
        .disabled = 1,
    };
    int fd;

    tasks_prepare(&attr);
    fd = rings_open(sampler->rings, attr, (RingPlace) { -1, cpu }, -1,
                    TRACKER_RING_SIZE, SIDE_HOST + cpu * TAG_CPU);
    if (fd >= 0) {
        g_array_append_val(sampler->trackers, fd);
    }
    return fd >= 0;
}

static unsigned count_parts(const Sampler *sampler)
{
    return sampler->is_clock ? 1 : sampler->core_types->len;
}

/* Only the CPU's own core type opens, and none if it is offline. Sets errno. */
static bool open_cpu(Sampler *sampler, int cpu)
{
    bool is_open = false;

    for (unsigned part = 0; !is_open && part < count_parts(sampler); part++) {
        is_open = open_group(sampler, part, (RingPlace) { -1, cpu },
                             sampler->fds);
    }
    return is_open && open_tracker(sampler, cpu);
}

static bool open_events(Sampler *sampler, GError **error)
{
    sampler->was_online = g_new0(bool, rings_possible_cpus());
    for (int cpu = 0; cpu < rings_possible_cpus() && !*error; cpu++) {
        int cause;

        sampler->was_online[cpu] = open_cpu(sampler, cpu);
        cause = errno;
        if (!sampler->was_online[cpu] && vperf_cpu_is_online(cpu)) {
            vperf_fail(error, 0, "cannot sample \"%s\" on CPU %d: %s",
                       sampler->name, cpu, explain(cause));
        }
    }
    if (!*error && !sampler->fds->len) {
        vperf_fail(error, 0, "cannot sample \"%s\": %s", sampler->name,
                   explain(ENOENT));
    }
    return !*error;
}

Sampler *sampler_new(const SamplerOptions *options, GError **error)
{
    g_autoptr(Sampler) sampler = g_new0(Sampler, 1);

    sampler->call_graph = options->call_graph;
    sampler->guest_addresses = options->guest_addresses;
    sampler->rings = rings_new();
    sampler->fds = g_array_new(false, false, sizeof(int));
    sampler->leaders = g_array_new(false, false, sizeof(Leader));
    sampler->trackers = g_array_new(false, false, sizeof(int));
    sampler->core_types = vperf_core_types();
    vperf_host_probe(&sampler->host);
    return choose_event(sampler, options->event, error) &&
           choose_period(sampler, options, error) &&
           open_events(sampler, error) ? g_steal_pointer(&sampler) : NULL;
}

void sampler_free(Sampler *sampler)
{
    rings_free(sampler->rings);
    g_array_unref(sampler->fds);
    g_array_unref(sampler->leaders);
    g_array_unref(sampler->trackers);
    g_array_unref(sampler->core_types);
    g_free(sampler->was_online);
    g_free(sampler->online);
    g_free(sampler->name);
    g_free(sampler);
}

bool sampler_is_clock(const Sampler *sampler)
{
    return sampler->is_clock;
}

static bool is_sampling(const Sampler *sampler)
{
    return sampler->is_enabled && !sampler->is_paused;
}

static void switch_event(int fd, bool on)
{
    ioctl(fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

static void set_state(Sampler *sampler, bool is_enabled, bool is_paused)
{
    uint64_t now = vperf_monotonic_time();
    uint64_t elapsed = sampler->is_enabled ? now - sampler->changed_at : 0;

    sampler->enabled_time += elapsed;
    sampler->paused_time += sampler->is_paused ? elapsed : 0;
    sampler->changed_at = now;
    sampler->is_enabled = is_enabled;
    sampler->is_paused = is_paused;
    for (unsigned i = 0; i < sampler->leaders->len; i++) {
        switch_event(g_array_index(sampler->leaders, Leader, i).fd,
                     is_sampling(sampler));
    }
}

void sampler_enable(Sampler *sampler, bool enable)
{
    for (unsigned i = 0; i < sampler->trackers->len; i++) {
        switch_event(g_array_index(sampler->trackers, int, i), enable);
    }
    set_state(sampler, enable, sampler->is_paused);
}

void sampler_pause(Sampler *sampler, bool pause)
{
    if (pause != sampler->is_paused) {
        set_state(sampler, sampler->is_enabled, pause);
    }
}

bool sampler_follow(Sampler *sampler, pid_t tid, int signal, GError **error)
{
    g_autoptr(GArray) fds = g_array_new(false, false, sizeof(int));
    struct f_owner_ex owner = { F_OWNER_TID, tid };
    bool is_open = true;

    for (unsigned part = 0; is_open && part < count_parts(sampler); part++) {
        is_open = open_group(sampler, part, (RingPlace) { tid, -1 }, fds);
    }
    for (unsigned i = fds->len; is_open && i--;) {
        int fd = g_array_index(fds, int, i);

        is_open = !fcntl(fd, F_SETOWN_EX, &owner) &&
                  !fcntl(fd, F_SETSIG, signal) &&
                  !fcntl(fd, F_SETFL, O_ASYNC) &&
                  !(is_sampling(sampler) &&
                    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0));
    }
    if (!is_open) {
        vperf_fail(error, 0, "cannot sample its thread %d: %s", tid,
                   explain(errno));
        sampler_unfollow(sampler, tid);
    }
    return is_open;
}

void sampler_unfollow(Sampler *sampler, pid_t tid)
{
    for (unsigned i = sampler->leaders->len; i--;) {
        if (g_array_index(sampler->leaders, Leader, i).tid == tid) {
            g_array_remove_index(sampler->leaders, i);
        }
    }
    rings_close_thread(sampler->rings, tid);
}

int sampler_fd(const Sampler *sampler)
{
    return rings_fd(sampler->rings);
}

ProfileHead sampler_head(const Sampler *sampler)
{
    return (ProfileHead) {
        .event = sampler->name,
        .unit = sampler->is_clock ? "nanoseconds" : "count",
        .period = sampler->period,
    };
}

static unsigned mode_of(const struct perf_event_header *record)
{
    return record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
}

static bool is_guest_mode(unsigned mode)
{
    return mode == PERF_RECORD_MISC_GUEST_USER ||
           mode == PERF_RECORD_MISC_GUEST_KERNEL;
}

static void place_in_guest(Overflow *overflow, unsigned mode)
{
    overflow->context = mode == PERF_RECORD_MISC_GUEST_USER ?
                        CONTEXT_GUEST_USER : CONTEXT_GUEST_KERNEL;
    overflow->length = is_guest_mode(mode);
}

static void end_streak(Sampler *sampler, Streak *streak)
{
    Overflow overflow = {
        .cpu = streak->tag / TAG_CPU,
        .pid = streak->pid,
        .tid = streak->tid,
        .time = sampler->drained_at,
        .count = streak->count,
        .chain = &streak->address,
    };

    if (streak->count) {
        place_in_guest(&overflow, streak->mode);
        sampler->listener->overflow(sampler->opaque, &overflow);
        streak->count = 0;
    }
}

static void take_guest_sample(Sampler *sampler,
                              const struct perf_event_header *record,
                              unsigned tag)
{
    const uint64_t *fields = (const uint64_t *)(record + 1);
    const uint32_t *task = (const uint32_t *)&fields[sampler->guest_addresses];
    unsigned mode = mode_of(record);
    bool in_user = mode == PERF_RECORD_MISC_GUEST_USER;
    uint64_t address = sampler->guest_addresses && !in_user ? fields[0] : 0;
    Streak *streak = &sampler->streaks[in_user];

    if (streak->tid != task[1] || streak->address != address ||
        streak->mode != mode || streak->tag != tag) {
        end_streak(sampler, streak);
        *streak = (Streak) { address, task[0], task[1], mode, tag };
    }
    streak->count++;
}

static void take_sample(Sampler *sampler, const RingSample *sample,
                        unsigned tag)
{
    Side side = tag % TAG_FOLLOWED;
    unsigned mode = mode_of(&sample->header);
    const uint64_t *end = (const uint64_t *)sample + sample->header.size / 8;
    Overflow overflow = {
        .is_followed = tag & TAG_FOLLOWED,
        .cpu = sample->cpu,
        .pid = sample->pid,
        .tid = sample->tid,
        .time = sample->time,
        .count = 1,
        .chain = &sample->ip,
        .length = 1,
    };

    if (side == SIDE_GUEST || (side == SIDE_BOTH && is_guest_mode(mode))) {
        place_in_guest(&overflow, mode);
    } else if (is_guest_mode(mode)) {
        /* All through KVM_RUN, arm64 has the host's address only there. */
        overflow.context = CONTEXT_HOST_KERNEL;
        overflow.chain = end - 1;
    } else {
        overflow.context = mode == PERF_RECORD_MISC_USER ? CONTEXT_HOST_USER
                                                         : CONTEXT_HOST_KERNEL;
        if (sampler->call_graph && sample->rest[0] > 1) {
            overflow.length = sample->rest[0];
            overflow.chain = sample->rest + 1;
        }
    }
    sampler->listener->overflow(sampler->opaque, &overflow);
}

static void take_record(void *opaque, const struct perf_event_header *record,
                        unsigned tag)
{
    Sampler *sampler = opaque;

    if (record->type == PERF_RECORD_SAMPLE) {
        if (tag % TAG_CPU == SIDE_GUEST) {
            take_guest_sample(sampler, record, tag);
        } else {
            take_sample(sampler, (const RingSample *)record, tag);
        }
        return;
    }
    if (record->type == PERF_RECORD_LOST) {
        uint64_t *sum = tag & TAG_FOLLOWED ? &sampler->followed_lost
                                           : &sampler->lost;

        *sum += ((const RingLost *)record)->count;
    }
    sampler->throttles += record->type == PERF_RECORD_THROTTLE;
    sampler->listener->record(sampler->opaque, record);
}

/* Linux ends a CPU's events for good as it goes offline. */
static void follow_cpus(Sampler *sampler)
{
    g_autofree char *before = g_steal_pointer(&sampler->online);

    g_file_get_contents(ONLINE_CPUS, &sampler->online, NULL, NULL);
    if (!g_strcmp0(before, sampler->online)) {
        return;
    }
    for (int cpu = 0; cpu < rings_possible_cpus(); cpu++) {
        bool is_online = vperf_cpu_is_online(cpu);

        if (is_online && !sampler->was_online[cpu]) {
            sampler->late_cpus++;
            is_online = open_cpu(sampler, cpu);
            sampler_enable(sampler, sampler->is_enabled);
        }
        sampler->was_online[cpu] = is_online;
    }
}

void sampler_drain(Sampler *sampler, const SamplerListener *listener,
                   void *opaque)
{
    uint64_t now = vperf_monotonic_time();

    sampler->listener = listener;
    sampler->opaque = opaque;
    rings_drain(sampler->rings, take_record, sampler);
    for (unsigned i = 0; i < G_N_ELEMENTS(sampler->streaks); i++) {
        end_streak(sampler, &sampler->streaks[i]);
    }
    sampler->drained_at = now;
    follow_cpus(sampler);
}

GPtrArray *sampler_shortfalls(const Sampler *sampler)
{
    GPtrArray *notes = g_ptr_array_new_with_free_func(g_free);
    Reading sum = { 0 };

    for (unsigned i = 0; i < sampler->fds->len; i++) {
        Reading reading = { 0 };

        if (read(g_array_index(sampler->fds, int, i), &reading,
                 sizeof(reading)) > 0) {
            sum.enabled += reading.enabled;
            sum.running += reading.running;
            sum.lost += reading.lost;
        }
    }
    sum.lost = MAX(sum.lost, sampler->lost) + sampler->followed_lost;
    if (sum.lost) {
        g_ptr_array_add(notes, g_strdup_printf(
            "%" PRIu64 " samples were lost, since they came faster than they "
            "were read; sample less often", sum.lost));
    }
    if (sampler->late_cpus) {
        g_ptr_array_add(notes, g_strdup_printf(
            "%u of the host's CPUs came online meanwhile, and their first "
            "moments were not sampled", sampler->late_cpus));
    }
    if (sampler->throttles) {
        g_ptr_array_add(notes, g_strdup_printf(
            "the host's kernel paused sampling %" PRIu64 " times, at its "
            "perf_event_max_sample_rate; sample less often",
            sampler->throttles));
    }
    if (sum.running < sum.enabled * (1 - NEGLIGIBLE_SHARE)) {
        g_ptr_array_add(notes, g_strdup_printf(
            "sampling ran for %.0f%% of the time, since other events needed "
            "the host's counters", 100.0 * sum.running / sum.enabled));
    }
    if (sampler->paused_time > sampler->enabled_time * NEGLIGIBLE_SHARE) {
        g_ptr_array_add(notes, g_strdup_printf(
            "sampling was paused for %.0f%% of the time, to keep to a "
            "host-reserve",
            100.0 * sampler->paused_time / sampler->enabled_time));
    }
    return notes;
}
