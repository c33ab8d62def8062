/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Charges each host CPU's time and counters to the guest that ran on it, and
 * each wait of a vCPU to whoever ran instead. This runs at every task switch,
 * wake-up and VM exit of the host.
 */
#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "tally-maps.h"

#define TASK_RUNNING 0

/* libbpf finds these fields in the running kernel. */
#pragma clang attribute push(__attribute__((preserve_access_index)), \
                             apply_to = record)
struct thread_info {
    __u32 cpu;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned int __state;
    int pid;
    int tgid;
    struct task_struct *group_leader;
    char comm[TALLY_NAME_SIZE];
};
#pragma clang attribute pop

char LICENSE[] SEC("license") = "GPL";

/* Set by tally.c. */
__u32 event_count;
bool taking_turns;

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, TALLY_OWNERS);
    __type(key, __u32);
    __type(value, TallyAccount);
} accounts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, TallyCpu);
} cpus SEC(".maps");

/* TALLY_MAX_EVENTS for each CPU. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} events SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, TALLY_MAX_THREADS);
    __type(key, __u32);
    __type(value, TallyThread);
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, TALLY_MAX_BLAMES);
    __type(key, TallyBlame);
    __type(value, __u64);
} blames SEC(".maps");

static __always_inline void add(__u64 *total, __u64 amount)
{
    if (amount) {
        __sync_fetch_and_add(total, amount);
    }
}

static __always_inline TallyCpu *find_cpu(__u32 number)
{
    return bpf_map_lookup_elem(&cpus, &number);
}

static __always_inline TallyThread *find_thread(__u32 tid, __u32 tgid)
{
    TallyThread *thread = bpf_map_lookup_elem(&threads, &tid);

    return thread && thread->tgid == tgid ? thread : NULL;
}

static __always_inline TallyThread *find_vcpu(const struct task_struct *task)
{
    TallyThread *thread = find_thread(task->pid, task->tgid);

    return thread && thread->place == TALLY_VCPU ? thread : NULL;
}

/* Waits */

typedef struct Walk {
    const TallyCpu *cpu;
    __u64 start;
    __u64 end;
    __u32 victim;
} Walk;

/* One step back through the runs that a wait overlaps. */
static long blame_run(__u32 age, void *opaque)
{
    Walk *walk = opaque;
    const TallyRun *run =
        &walk->cpu->runs[(walk->cpu->last_run - age) & (TALLY_HISTORY - 1)];
    TallyBlame blame = { walk->victim, run->culprit };
    __u64 start = run->start > walk->start ? run->start : walk->start;
    __u64 none = 0, *total;

    if (start < walk->end && blame.culprit.owner != TALLY_UNKNOWN) {
        total = bpf_map_lookup_elem(&blames, &blame);
        if (!total) {
            bpf_map_update_elem(&blames, &blame, &none, BPF_NOEXIST);
            total = bpf_map_lookup_elem(&blames, &blame);
        }
        if (total) {
            add(total, walk->end - start);
        }
        walk->end = start;
    }
    return start == walk->start;
}

/* Charges a wait so far, which then goes on from resume, or ends if it is 0. */
static __always_inline void charge_wait(TallyThread *vcpu, __u64 now,
                                        __u64 resume)
{
    Walk walk = { NULL, vcpu->waiting_since, now, vcpu->owner };
    TallyAccount *account;

    if (!resume) {
        walk.start = __sync_lock_test_and_set(&vcpu->waiting_since, 0);
    } else if (!walk.start || walk.start >= now ||
               __sync_val_compare_and_swap(&vcpu->waiting_since, walk.start,
                                           resume) != walk.start) {
        return;
    }
    if (!walk.start || walk.start >= now) {
        return;
    }
    account = bpf_map_lookup_elem(&accounts, &vcpu->owner);
    walk.cpu = find_cpu(vcpu->cpu);
    if (account && walk.cpu) {
        add(&account->wait, now - walk.start);
        bpf_loop(TALLY_HISTORY, blame_run, &walk, 0);
    }
}

/* Runs */

static __always_inline bool same_culprit(const TallyCulprit *a,
                                         const TallyCulprit *b)
{
    const __u32 *first = (const __u32 *)a, *second = (const __u32 *)b;
    __u32 difference = 0;

    for (unsigned i = 0; i < sizeof(*a) / sizeof(__u32); i++) {
        difference |= first[i] ^ second[i];
    }
    return !difference;
}

static __always_inline void note_run(TallyCpu *cpu, __u32 owner,
                                     const struct task_struct *task, __u64 now)
{
    TallyRun run = { now, { owner } };

    if (owner == TALLY_HOST) {
        __builtin_memcpy(run.culprit.name, task->group_leader->comm,
                         TALLY_NAME_SIZE);
    }
    if (!same_culprit(&cpu->runs[cpu->last_run & (TALLY_HISTORY - 1)].culprit,
                      &run.culprit)) {
        cpu->runs[(cpu->last_run + 1) & (TALLY_HISTORY - 1)] = run;
        cpu->last_run++;
    }
}

typedef struct Slice {
    TallyCpu *cpu;
    TallyAccount *account;      /* NULL if it was no guest's */
    __u64 length;
} Slice;

static long charge_event(__u32 index, void *opaque)
{
    __u32 first = bpf_get_smp_processor_id() * TALLY_MAX_EVENTS;
    struct bpf_perf_event_value now;
    const Slice *slice = opaque;
    TallyAccount *account = slice->account;
    __u64 i = index & (TALLY_MAX_EVENTS - 1);
    TallyReading *last = &slice->cpu->events[i];
    __u64 running;

    if (bpf_perf_event_read_value(&events, first + i, &now, sizeof(now))) {
        return 0;
    }
    running = now.running - last->running;
    /* perf's own clock must not make a whole count look partial. */
    if (running > slice->length ||
        (running && !taking_turns && running == now.enabled - last->enabled)) {
        running = slice->length;
    }
    if (account) {
        add(&account->counts[i], now.counter - last->count);
        add(&account->counted[i], running);
    }
    last->count = now.counter;
    last->enabled = now.enabled;
    last->running = now.running;
    return 0;
}

static __always_inline void charge_time(const Slice *slice)
{
    TallyCpu *cpu = slice->cpu;
    TallyAccount *account = slice->account;
    __u64 guest_time = cpu->guest_time - cpu->guest_time_charged;
    __u64 exits = cpu->exits - cpu->exits_charged;

    cpu->guest_time_charged += guest_time;
    cpu->exits_charged += exits;
    if (account) {
        guest_time = guest_time < slice->length ? guest_time : slice->length;
        add(&account->time[TALLY_GUEST_MODE], guest_time);
        add(&account->time[cpu->place & (TALLY_PLACES - 1)],
            slice->length - guest_time);
        add(&account->exits, exits);
    }
}

/* Settles up with whoever has run on this CPU, and starts on the task. */
static __always_inline void hand_over(TallyCpu *cpu,
                                      const struct task_struct *task, __u64 now)
{
    Slice slice = { cpu, NULL, now - cpu->since };
    __u32 tid = task->pid, tgid = task->tgid;
    __u32 owner = tid ? TALLY_HOST : TALLY_IDLE;
    TallyThread *thread = tid ? find_thread(tid, tgid) : NULL;

    if (!thread && tid != tgid) {
        thread = find_thread(tgid, tgid);
    }
    if (cpu->owner >= TALLY_FIRST_GUEST) {
        slice.account = bpf_map_lookup_elem(&accounts, &cpu->owner);
    }
    if (slice.account || thread) {
        bpf_loop(event_count, charge_event, &slice, 0);
    }
    charge_time(&slice);

    if (thread) {
        owner = thread->owner;
        cpu->place = thread->place;
        if (thread->place == TALLY_VCPU) {
            thread->running = true;
            charge_wait(thread, now, 0);
        }
    }
    cpu->owner = owner;
    cpu->since = now;
    note_run(cpu, owner, task, now);
}

/* (preempt, previous, next) */
SEC("tp_btf/sched_switch")
int vperf_switch(__u64 *arguments)
{
    const struct task_struct *previous = (void *)arguments[1];
    __u32 number = bpf_get_smp_processor_id();
    TallyCpu *cpu = find_cpu(number);
    __u64 now = bpf_ktime_get_ns();
    TallyThread *vcpu;

    if (!cpu) {
        return 0;
    }
    vcpu = cpu->owner >= TALLY_FIRST_GUEST ? find_vcpu(previous) : NULL;
    if (vcpu) {
        vcpu->running = false;
        if ((__u8)arguments[0] || previous->__state == TASK_RUNNING) {
            vcpu->cpu = number;
            vcpu->waiting_since = now;
        }
    }
    cpu->entered_at = 0;
    hand_over(cpu, (void *)arguments[2], now);
    return 0;
}

/* (task) */
SEC("tp_btf/sched_wakeup")
int vperf_wakeup(__u64 *arguments)
{
    const struct task_struct *task = (void *)arguments[0];
    TallyThread *vcpu = find_vcpu(task);

    if (vcpu && !vcpu->running && !vcpu->waiting_since) {
        vcpu->cpu = task->thread_info.cpu;
        vcpu->waiting_since = bpf_ktime_get_ns();
    }
    return 0;
}

/* (task, destination) */
SEC("tp_btf/sched_migrate_task")
int vperf_migrate(__u64 *arguments)
{
    TallyThread *vcpu = find_vcpu((void *)arguments[0]);

    if (vcpu && vcpu->waiting_since) {
        __u64 now = bpf_ktime_get_ns();

        charge_wait(vcpu, now, now);
        vcpu->cpu = arguments[1];
    }
    return 0;
}

SEC("raw_tp/kvm_entry")
int vperf_entry(void *context)
{
    TallyCpu *cpu = find_cpu(bpf_get_smp_processor_id());

    if (cpu) {
        cpu->entered_at = bpf_ktime_get_ns();
    }
    return 0;
}

/* On arm64 this runs after the interrupt that caused the exit. */
SEC("raw_tp/kvm_exit")
int vperf_exit(void *context)
{
    TallyCpu *cpu = find_cpu(bpf_get_smp_processor_id());
    __u64 entered_at;

    if (cpu) {
        entered_at = __sync_lock_test_and_set(&cpu->entered_at, 0);
        if (entered_at) {
            add(&cpu->guest_time, bpf_ktime_get_ns() - entered_at);
        }
        cpu->exits++;
    }
    return 0;
}

/* tally.c runs this on each busy CPU: a vCPU may never be switched out. */
SEC("raw_tp")
int vperf_flush_cpu(void *context)
{
    TallyCpu *cpu = find_cpu(bpf_get_smp_processor_id());
    __u64 now = bpf_ktime_get_ns();

    if (!cpu) {
        return 0;
    }
    if (cpu->entered_at) {
        cpu->guest_time += now - cpu->entered_at;
        cpu->entered_at = now;
    }
    hand_over(cpu, bpf_get_current_task_btf(), now);
    return 0;
}

static long flush_wait(void *map, const __u32 *tid, TallyThread *thread,
                       const __u64 *now)
{
    charge_wait(thread, *now, *now);
    return 0;
}

/* And this once: a vCPU may never be switched in. */
SEC("raw_tp")
int vperf_flush_waits(void *context)
{
    __u64 now = bpf_ktime_get_ns();

    bpf_for_each_map_elem(&threads, flush_wait, &now, 0);
    return 0;
}
