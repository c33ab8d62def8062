/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The service behind "virtio-perf record"; see lib/agent/agent.h. The host gets
 * the names of programs and functions, and no address.
 */
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>

#include "agent/agent.h"
#include "event/event.h"
#include "host/host.h"
#include "profile.h"
#include "symbols/symbols.h"

#define EVENT_ID VPERF_TRACEFS "/events/virtio_perf_profile/host_sample/id"
#define RING_SIZE (512 * 1024)
#define DRAIN_MILLISECONDS 200
#define SEND_SIZE (64 * 1024)
/* The first function that a task runs after a switch. */
#define SWITCH_FUNCTION "finish_task_switch"

/* The raw data of the module's tracepoint. */
typedef struct __attribute__((packed)) HostSampleEvent {
    uint32_t size;
    uint64_t common;
    uint64_t after;
    uint64_t until;
    uint64_t ip;
    uint64_t interrupted;
    uint32_t vcpu;
} HostSampleEvent;

typedef struct Stack {
    Symbol *symbols[VPERF_PROFILE_MAX_DEPTH];
    unsigned depth;
    bool is_of_task;        /* the one that the interrupt found */
} Stack;

typedef struct Profiler {
    AgentSession *session;
    bool with_callers;
    Rings *rings;
    Tasks *tasks;
    GHashTable *programs;   /* name to number */
    Symbol masked;
    uint32_t name_count;
    GByteArray *names;
    GByteArray *stacks;
    GError *error;
} Profiler;

static void append_text(GByteArray *bytes, const char *text)
{
    g_byte_array_append(bytes, (const uint8_t *)text,
                        strnlen(text, VPERF_PROFILE_MAX_TEXT - 1));
    g_byte_array_append(bytes, (const uint8_t *)"", 1);
}

static uint32_t define(Profiler *profiler, uint8_t kind, const char *name,
                       const char *object)
{
    g_byte_array_append(profiler->names, &kind, 1);
    append_text(profiler->names, name);
    append_text(profiler->names, object);
    return ++profiler->name_count;
}

static uint32_t number_symbol(Profiler *profiler, Symbol *symbol)
{
    if (!symbol->id) {
        g_autofree char *name = symbol_name(symbol);

        symbol->id = define(profiler, symbol->in_kernel ? VPERF_NAME_KERNEL :
                            VPERF_NAME_USER, name, symbol->object);
    }
    return symbol->id;
}

static uint32_t number_program(Profiler *profiler, pid_t pid)
{
    const char *name = tasks_name(profiler->tasks, pid);
    void *number = g_hash_table_lookup(profiler->programs, name);

    if (!number && *name) {
        number = GUINT_TO_POINTER(define(profiler, VPERF_NAME_PROGRAM, name,
                                         ""));
        g_hash_table_insert(profiler->programs, g_strdup(name), number);
    }
    return GPOINTER_TO_UINT(number);
}

/* The call chain from an address on; 0 if that is not in it. */
static unsigned resolve_from(Profiler *profiler, const RingSample *sample,
                             uint64_t address, Symbol **symbols, unsigned room)
{
    const uint64_t *chain = sample->rest + 1;
    unsigned length = sample->rest[0], start = 0;

    while (start < length && chain[start] != address) {
        start++;
    }
    return tasks_resolve(profiler->tasks, sample->pid, chain + start,
                         MIN(length - start, room), symbols);
}

static unsigned count_kernel_frames(Symbol *const *symbols, unsigned count)
{
    unsigned frames = 0;

    while (frames < count && symbols[frames]->in_kernel) {
        frames++;
    }
    return frames;
}

static bool has_switched(Symbol *const *symbols, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (g_str_has_prefix(symbols[i]->name, SWITCH_FUNCTION)) {
            return true;
        }
    }
    return false;
}

/*
 * If the vCPU had interrupts off, the chain is from where it turned them on.
 * The kernel's stack may have changed by then, so one frame stands for all of
 * it. The task's user stack has not, since user code runs with interrupts on.
 */
static void find_late_stack(Profiler *profiler, const RingSample *sample,
                            const HostSampleEvent *event, Stack *stack)
{
    Symbol **callers = stack->symbols + 2;
    uint64_t ip = event->ip;
    unsigned count = resolve_from(profiler, sample, event->interrupted, callers,
                                  G_N_ELEMENTS(stack->symbols) - 2);
    unsigned stale = count_kernel_frames(callers, count);

    stack->is_of_task = event->interrupted && !has_switched(callers, stale);
    stack->depth = tasks_resolve(profiler->tasks,
                                 stack->is_of_task ? sample->pid : 0, &ip, 1,
                                 stack->symbols);
    if (stack->depth && count && stack->is_of_task && is_kernel_address(ip)) {
        count -= stale;
        memmove(callers, callers + stale, count * sizeof(*callers));
        stack->symbols[1] = &profiler->masked;
        stack->depth = 2 + count;
    }
}

static void take_sample(Profiler *profiler, const RingSample *sample)
{
    const HostSampleEvent *event =
        (const void *)(sample->rest + 1 + sample->rest[0]);
    VPerfStack head = { event->after, event->until, event->vcpu };
    Stack stack = { .is_of_task = true };

    stack.depth = resolve_from(profiler, sample, event->ip, stack.symbols,
                               G_N_ELEMENTS(stack.symbols));
    if (!stack.depth) {
        find_late_stack(profiler, sample, event, &stack);
    }
    if (!stack.depth) {
        return;
    }
    head.depth = profiler->with_callers ? stack.depth : 1;
    head.program = stack.is_of_task ? number_program(profiler, sample->pid) : 0;
    g_byte_array_append(profiler->stacks, (uint8_t *)&head, sizeof(head));
    for (unsigned i = 0; i < head.depth; i++) {
        uint32_t number = number_symbol(profiler, stack.symbols[i]);

        g_byte_array_append(profiler->stacks, (uint8_t *)&number,
                            sizeof(number));
    }
}

static void send_bytes(Profiler *profiler, uint16_t type, GByteArray *bytes)
{
    if (bytes->len && !profiler->error) {
        agent_send(profiler->session, type, 0, bytes->data, bytes->len,
                   &profiler->error);
    }
    g_byte_array_set_size(bytes, 0);
}

static void send_all(Profiler *profiler)
{
    send_bytes(profiler, VPERF_FRAME_NAMES, profiler->names);
    send_bytes(profiler, VPERF_FRAME_STACKS, profiler->stacks);
}

static void take_record(void *opaque, const struct perf_event_header *record,
                        unsigned tag)
{
    Profiler *profiler = opaque;

    if (record->type != PERF_RECORD_SAMPLE) {
        tasks_update(profiler->tasks, record);
        return;
    }
    take_sample(profiler, (const RingSample *)record);
    if (profiler->names->len + profiler->stacks->len > SEND_SIZE) {
        send_all(profiler);
    }
}

static bool open_events(Profiler *profiler, GError **error)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_TRACEPOINT,
        .sample_period = 1,
        .sample_type = RING_SAMPLE_TYPE | PERF_SAMPLE_CALLCHAIN |
                       PERF_SAMPLE_RAW,
        .exclude_callchain_user = !profiler->with_callers,
    };
    uint64_t id;

    if (!vperf_read_number(EVENT_ID, &id)) {
        return vperf_fail_plain(error, "the agent cannot read " EVENT_ID ": %s;"
                                " it needs tracefs, and a module as new as "
                                "itself", g_strerror(errno));
    }
    attr.config = id;
    tasks_prepare(&attr);
    for (int cpu = 0; cpu < rings_possible_cpus(); cpu++) {
        RingPlace place = { -1, cpu };

        if (rings_open(profiler->rings, attr, place, -1, RING_SIZE, 0) < 0 &&
            errno != ENODEV) {
            return vperf_fail_plain(error, "the agent cannot open a perf event:"
                                    " %s; it has to run as root",
                                    g_strerror(errno));
        }
    }
    return true;
}

static Symtab *read_kernel_symbols(void)
{
    Symtab *kernel = symtab_new(SYMTAB_KERNEL, true);
    g_autoptr(GError) error = NULL;

    if (!symtab_read_kallsyms(kernel, "/proc/kallsyms", &error)) {
        g_message("%s", error->message);
    }
    return kernel;
}

static bool serve(Profiler *profiler, GError **error)
{
    struct pollfd half_full = { rings_fd(profiler->rings), POLLIN };
    bool goes_on = true;

    if (!open_events(profiler, error) ||
        !agent_accept(profiler->session, error) ||
        !agent_send(profiler->session, VPERF_FRAME_STACKS, 0, NULL, 0, error)) {
        return false;
    }
    while (goes_on && !profiler->error) {
        goes_on = agent_wait(profiler->session, &half_full, 1,
                             DRAIN_MILLISECONDS);
        rings_drain(profiler->rings, take_record, profiler);
        tasks_sweep(profiler->tasks);
        send_all(profiler);
    }
    if (profiler->error) {
        g_propagate_error(error, profiler->error);
    }
    return !profiler->error;
}

static bool run(AgentSession *session, GError **error)
{
    g_autoptr(Rings) rings = rings_new();
    g_autoptr(Tasks) tasks = tasks_new(read_kernel_symbols());
    g_autoptr(GHashTable) programs =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GByteArray) names = g_byte_array_new();
    g_autoptr(GByteArray) stacks = g_byte_array_new();
    Profiler profiler = {
        .session = session,
        .with_callers = g_environ_getenv(session->request, "callers"),
        .rings = rings,
        .tasks = tasks,
        .programs = programs,
        .masked = {
            .name = "[interrupts off]", .object = SYMTAB_KERNEL, .in_kernel = 1,
        },
        .names = names,
        .stacks = stacks,
    };

    return serve(&profiler, error);
}

const AgentService profile_service = {
    .consent = {
        .word = VPERF_PROFILE_SERVICE,
        .keys = (const char *const[]) { "allow", NULL },
    },
    .run = run,
};
