/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The figures that stat and top show, and how each is worked out. */
#include "columns.h"

typedef struct Definition {
    const char *key;
    const char *heading;
    Formula formula;
    int first;              /* for a formula of events, these are roles */
    int second;
    const char *source;
} Definition;

/* A formula of events names them by role here. ROLES stands for no second. */
static const Definition definitions[] = {
    { "cpu_percent", "CPU%", FORMULA_CPU,
      .source = "sched_switch: all of its threads; 100 is one host CPU" },
    { "guest_percent", "GUEST%", FORMULA_PLACE, TALLY_GUEST_MODE,
      .source = "kvm_entry to kvm_exit" },
    { "hypervisor_percent", "HYP%", FORMULA_PLACE, TALLY_VCPU,
      .source = "sched_switch: its vCPU threads, outside guest mode" },
    { "io_percent", "IO%", FORMULA_PLACE, TALLY_IO,
      .source = "sched_switch: QEMU's main loop, I/O and other threads" },
    { "vhost_percent", "VHOST%", FORMULA_PLACE, TALLY_VHOST,
      .source = "sched_switch: its vhost workers" },
    { "wait_percent", "WAIT%", FORMULA_WAIT,
      .source = "sched_wakeup, sched_switch: its vCPUs on a run queue" },
    { "caused_wait_percent", "CAUSED%", FORMULA_CAUSED,
      .source = "sched_wakeup, sched_switch: other guests' vCPUs behind it" },
    { "exits_per_second", "EXITS/s", FORMULA_EXITS, .source = "kvm_exit" },
    { "instructions_per_second", "INSN/s", FORMULA_RATE, ROLE_INSTRUCTIONS,
      ROLES },
    { "ipc", "IPC", FORMULA_RATIO, ROLE_INSTRUCTIONS, ROLE_CYCLES },
    { "l1d_hit_percent", "L1D-HIT%", FORMULA_HITS, ROLE_L1D_MISSES,
      ROLE_L1D_ACCESSES },
    { "l1d_miss_percent", "L1D-MISS%", FORMULA_MISSES, ROLE_L1D_MISSES,
      ROLE_L1D_ACCESSES },
    { "l1i_hit_percent", "L1I-HIT%", FORMULA_HITS, ROLE_L1I_MISSES,
      ROLE_L1I_ACCESSES },
    { "l1i_miss_percent", "L1I-MISS%", FORMULA_MISSES, ROLE_L1I_MISSES,
      ROLE_L1I_ACCESSES },
    { "l2_hit_percent", "L2-HIT%", FORMULA_HITS, ROLE_L2_MISSES,
      ROLE_L2_ACCESSES },
    { "l2_miss_percent", "L2-MISS%", FORMULA_MISSES, ROLE_L2_MISSES,
      ROLE_L2_ACCESSES },
    { "llc_hit_percent", "LLC-HIT%", FORMULA_HITS, ROLE_LLC_MISSES,
      ROLE_LLC_ACCESSES },
    { "llc_miss_percent", "LLC-MISS%", FORMULA_MISSES, ROLE_LLC_MISSES,
      ROLE_LLC_ACCESSES },
    { "memory_accesses_per_second", "MEM/s", FORMULA_RATE, ROLE_MEMORY_READS,
      ROLE_MEMORY_WRITES },
};

static const Definition counted = {
    "counted_percent", "COUNTED%", FORMULA_COUNTED,
    .source = "the least share of its CPU time in which an event had a counter",
};

const char *state_name(State state)
{
    return state == STATE_UNDEFINED ? "undefined" :
           state == STATE_NOT_COUNTED ? "not counted" : "not supported";
}

const char *kvm_refusal(const Report *report)
{
    return report->sees_kvm ? NULL : "the host has not loaded KVM";
}

static bool is_of_events(Formula formula)
{
    return formula == FORMULA_RATE || formula == FORMULA_RATIO ||
           formula == FORMULA_HITS || formula == FORMULA_MISSES;
}

/* An agent reports only the CPU time and the events of each program. */
static bool program_has(const Column *column, const Row *row)
{
    return is_of_events(column->formula) ||
           column->formula == FORMULA_COUNTED ||
           (column->formula == FORMULA_CPU && !row->idle);
}

static bool needs_kvm(const Column *column)
{
    return column->formula == FORMULA_EXITS ||
           (column->formula == FORMULA_PLACE && column->first <= TALLY_VCPU);
}

/* Where no vCPU thread is known, the vCPUs are among the other threads. */
static bool needs_vcpus(const Column *column)
{
    return column->formula == FORMULA_WAIT ||
           (column->formula == FORMULA_PLACE && column->first == TALLY_IO);
}

static void column_free(void *opaque)
{
    Column *column = opaque;

    g_free(column->key);
    g_free(column->heading);
    g_free(column->source);
    g_free(column->refusal);
    g_free(column);
}

static Column *add_column(GPtrArray *columns, const Definition *definition)
{
    Column *column = g_new(Column, 1);

    *column = (Column) {
        g_strdup(definition->key), g_strdup(definition->heading),
        definition->formula, definition->first, definition->second,
        g_strdup(definition->source),
    };
    g_ptr_array_add(columns, column);
    return column;
}

static void describe_events(Column *column, const Events *events)
{
    const Event *first = &events->list[column->first];
    const Event *second = column->second == NO_EVENT ? NULL :
                          &events->list[column->second];

    column->source =
        g_strconcat(column->formula == FORMULA_HITS ? "1 - " : "", first->name,
                    !second ? NULL :
                    column->formula == FORMULA_RATE ? " + " : " / ",
                    second ? second->name : NULL, NULL);
    column->refusal = g_strdup(first->refusal ?:
                               second ? second->refusal : NULL);
}

static void add_role_column(GPtrArray *columns, const Definition *definition,
                            const Events *events)
{
    int first = events->roles[definition->first];
    int second = definition->second == ROLES ? NO_EVENT :
                 events->roles[definition->second];
    bool is_sum = definition->formula == FORMULA_RATE;
    bool complete = first != NO_EVENT && (is_sum || second != NO_EVENT);
    Column *column;

    if (!complete && events->only_listed) {
        return;
    }
    column = add_column(columns, definition);
    if (!complete) {
        column->source = g_strdup("no event");
        column->refusal = g_strdup_printf(
            "none is known on this CPU; name one with -e %s=EVENT",
            role_name(first == NO_EVENT ? definition->first
                                        : definition->second));
        return;
    }
    column->first = first;
    column->second = is_sum && second != NO_EVENT &&
                     events->list[second].refusal ? NO_EVENT : second;
    describe_events(column, events);
}

static void add_listed_column(GPtrArray *columns, const Events *events,
                              int index)
{
    const char *name = events->list[index].name;
    g_autofree char *key = g_strconcat(name, "_per_second", NULL);
    g_autofree char *heading = g_strconcat(name, "/s", NULL);
    Definition definition = { key, heading, FORMULA_RATE, index, NO_EVENT };

    describe_events(add_column(columns, &definition), events);
}

GPtrArray *columns_new(const Report *report)
{
    GPtrArray *columns = g_ptr_array_new_with_free_func(column_free);
    const Events *events = report->events;

    for (unsigned i = 0; i < G_N_ELEMENTS(definitions); i++) {
        if (is_of_events(definitions[i].formula)) {
            add_role_column(columns, &definitions[i], events);
        } else {
            Column *column = add_column(columns, &definitions[i]);

            column->refusal = needs_kvm(column) ? g_strdup(kvm_refusal(report))
                                                : NULL;
        }
    }
    for (int i = 0; i < events->count; i++) {
        /* That one has its rate already. */
        if (events->list[i].listed && i != events->roles[ROLE_INSTRUCTIONS]) {
            add_listed_column(columns, events, i);
        }
    }
    add_column(columns, &counted);
    return columns;
}

static Value known(double number)
{
    return (Value) { STATE_KNOWN, number };
}

/* Under TCG there is no guest mode: the counters see only the emulator. */
static bool is_supported(const Report *report, const Row *row, int index)
{
    const Event *event = &report->events->list[index];

    return !event->refusal && !(row->refused_events & 1U << index) &&
           (row->guest->kvm || event->event.flags & VIRTIO_PERF_EVENT_HOST);
}

Value event_estimate(const Report *report, const Row *row, int event)
{
    double cpu_time = row_cpu_time(row);
    double counted_time = row->used.counted[event];

    if (!is_supported(report, row, event)) {
        return (Value) { STATE_NOT_SUPPORTED };
    }
    if (counted_time >= cpu_time) {
        return known(row->used.counts[event]);
    }
    return counted_time ?
           known(row->used.counts[event] * (cpu_time / counted_time)) :
           (Value) { STATE_NOT_COUNTED };
}

static Value least_counted(const Report *report, const Row *row)
{
    uint64_t cpu_time = row_cpu_time(row), least = cpu_time;
    bool any = false;

    for (int i = 0; i < report->events->count; i++) {
        if (is_supported(report, row, i)) {
            least = MIN(least, row->used.counted[i]);
            any = true;
        }
    }
    return any && cpu_time ? known(100.0 * least / cpu_time)
                           : (Value) { STATE_UNDEFINED };
}

static Value event_value(const Column *column, const Report *report,
                         const Row *row)
{
    Value first = event_estimate(report, row, column->first);
    Value second = column->second == NO_EVENT ? known(0) :
                   event_estimate(report, row, column->second);
    double ratio;

    if (first.state != STATE_KNOWN || second.state != STATE_KNOWN) {
        return (Value) { MAX(first.state, second.state) };
    }
    if (column->formula == FORMULA_RATE) {
        return known((first.number + second.number) * NS_PER_SECOND /
                     row->duration);
    }
    if (!second.number) {
        return (Value) { STATE_UNDEFINED };
    }
    ratio = first.number / second.number;
    if (column->formula == FORMULA_RATIO) {
        return known(ratio);
    }
    /* Estimates, and prefetches that count only as misses, can pass 1. */
    ratio = MIN(ratio, 1);
    return known(100 * (column->formula == FORMULA_HITS ? 1 - ratio : ratio));
}

Value column_value(const Column *column, const Report *report, const Row *row)
{
    double percent = 100.0 / row->duration;

    if (row->program && !program_has(column, row)) {
        return (Value) { STATE_UNDEFINED };
    }
    if (column->refusal || (needs_kvm(column) && !row->guest->kvm) ||
        (needs_vcpus(column) && !row->guest->vcpus)) {
        return (Value) { STATE_NOT_SUPPORTED };
    }
    switch (column->formula) {
    case FORMULA_CPU:
        return known(percent * row_cpu_time(row));
    case FORMULA_PLACE:
        return known(percent * row->used.time[column->first]);
    case FORMULA_WAIT:
        return known(percent * row->used.wait);
    case FORMULA_CAUSED:
        return known(percent * row->caused);
    case FORMULA_EXITS:
        return known(row->used.exits * NS_PER_SECOND / row->duration);
    case FORMULA_COUNTED:
        return least_counted(report, row);
    default:
        return event_value(column, report, row);
    }
}
