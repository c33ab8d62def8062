/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Turns the sampler's overflows into a profile's samples. */
#include "recording.h"

#include <poll.h>

#include "../common/common.h"

#define HOST_KALLSYMS "/proc/kallsyms"
#define MAX_START_TIME (5 * G_TIME_SPAN_SECOND)
#define MAX_STOP_TIME (3 * G_TIME_SPAN_SECOND)
/* A busy guest may have to give way each time that we wake. */
#define COLLECT_MILLISECONDS 1000
/* A followed thread's rings do not say when they fill. */
#define FOLLOWING_MILLISECONDS 100

/* The host and guests never share a table, so a symbol has one context. */
static uint32_t frame_of(Recording *recording, Symbol *symbol, Context context)
{
    if (!symbol->id) {
        g_autofree char *name = symbol_name(symbol);

        symbol->id = profile_frame(recording->writer, context, name,
                                   symbol->object);
    }
    return symbol->id;
}

static void name_guest_sample(Recording *recording, const Overflow *overflow,
                              const Thread *thread, HostSample *sample)
{
    Symtab *symtab = !overflow->length ? recording->guest_unknown :
                     overflow->context == CONTEXT_GUEST_USER ?
                     recording->guest_user :
                     thread ? thread->subject->kernel : recording->guest_kernel;

    sample->stack[0] = frame_of(recording,
                                symtab_find(symtab, overflow->chain[0]),
                                overflow->context);
    sample->depth = 1;
}

static void name_host_sample(Recording *recording, const Overflow *overflow,
                             bool is_vcpu, HostSample *sample)
{
    Symbol *symbols[HOST_MAX_DEPTH - 1];

    sample->depth = tasks_resolve(recording->tasks, overflow->pid,
                                  overflow->chain,
                                  MIN(overflow->length, G_N_ELEMENTS(symbols)),
                                  symbols);
    for (unsigned i = 0; i < sample->depth; i++) {
        sample->stack[i] = frame_of(recording, symbols[i],
                                    symbols[i]->in_kernel ? CONTEXT_HOST_KERNEL
                                                          : CONTEXT_HOST_USER);
    }
    if (is_vcpu) {
        sample->stack[sample->depth++] = recording->exit_frame;
    }
}

static void take_overflow(void *opaque, const Overflow *overflow)
{
    Recording *recording = opaque;
    const Thread *thread = subjects_find(recording, overflow->pid,
                                         overflow->tid);
    HostSample sample;
    bool is_vcpu, is_followed;

    sample.time = overflow->time;
    sample.in_guest = overflow->context == CONTEXT_GUEST_USER ||
                      overflow->context == CONTEXT_GUEST_KERNEL;
    if (sample.in_guest && thread && thread->vcpu < 0) {
        subjects_refresh(recording);
        thread = subjects_find(recording, overflow->pid, overflow->tid);
    }
    is_followed = thread && thread->followed_since &&
                  sample.time >= thread->followed_since;
    if (is_followed != overflow->is_followed ||
        (!thread && !recording->options->host_tasks)) {
        return;
    }
    is_vcpu = thread && thread->vcpu >= 0;
    sample.labels[LABEL_GUEST] = thread ? thread->subject->label : 0;
    sample.labels[LABEL_VCPU] = is_vcpu ? thread->vcpu_label : 0;
    sample.labels[LABEL_CPU] = recording->cpu_labels[overflow->cpu];
    sample.labels[LABEL_CONTEXT] = recording->context_labels[overflow->context];
    sample.labels[LABEL_PROGRAM] =
        is_vcpu ? 0 : profile_text(recording->writer,
                                   tasks_name(recording->tasks, overflow->tid));
    if (sample.in_guest) {
        name_guest_sample(recording, overflow, thread, &sample);
    } else {
        name_host_sample(recording, overflow, is_vcpu, &sample);
    }
    if (!sample.depth) {
        return;
    }

    recording->samples += overflow->count;
    if (is_followed) {
        joiner_hold(thread->subject->joiner, thread->vcpu, &sample);
    } else {
        profile_add(recording->writer, sample.labels, sample.stack,
                    sample.depth, overflow->count,
                    overflow->count * recording->head.period);
    }
}

/* A QEMU shows by its threads, so most of a host's programs need no look. */
static bool may_change_guests(const Recording *recording,
                              const struct perf_event_header *record)
{
    const TaskRecord *task = (const TaskRecord *)record;

    switch (record->type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        return task->pid != task->tid ||
               subjects_find(recording, task->pid, task->tid);
    case PERF_RECORD_COMM:
        return !(record->misc & PERF_RECORD_MISC_COMM_EXEC);
    default:
        return record->type == PERF_RECORD_LOST;
    }
}

static void take_record(void *opaque, const struct perf_event_header *record)
{
    Recording *recording = opaque;
    pid_t pid = tasks_described_by(record);

    if (may_change_guests(recording, record)) {
        subjects_refresh(recording);
    }
    if (recording->options->host_tasks || !pid ||
        subjects_find(recording, pid, pid)) {
        tasks_update(recording->tasks, record);
    }
}

bool recording_wait(Recording *recording, int fd)
{
    int milliseconds = recording->followed ? FOLLOWING_MILLISECONDS
                                           : COLLECT_MILLISECONDS;
    const struct pollfd own[] = {
        { fd, POLLIN },
        { sampler_fd(recording->sampler), POLLIN },
    };
    g_autoptr(GArray) fds = g_array_new(false, false, sizeof(struct pollfd));

    g_array_append_vals(fds, own, G_N_ELEMENTS(own));
    active_watch(recording, fds);
    milliseconds = sharing_timeout(&recording->sharing, milliseconds);
    return poll((struct pollfd *)fds->data, fds->len, milliseconds) > 0 &&
           g_array_index(fds, struct pollfd, 0).revents;
}

/* In this order, no stack can be ahead of its samples. */
void recording_collect(Recording *recording)
{
    static const SamplerListener listener = { take_overflow, take_record };

    active_receive(recording);
    recording->is_refreshed = false;
    sampler_drain(recording->sampler, &listener, recording);
    active_join(recording);
    subjects_forget_departed(recording);
    tasks_sweep(recording->tasks);
    if (recording->expects_devices && recording->devices) {
        devices_expect_more(recording->devices);
    }
    recording->expects_devices = false;
}

static void await_agents(Recording *recording, int64_t microseconds)
{
    int64_t deadline = g_get_monotonic_time() + microseconds;

    while (active_is_awaited(recording) && g_get_monotonic_time() < deadline) {
        recording_wait(recording, -1);
        recording_collect(recording);
    }
}

static void devices_found(void *opaque, const Guests *guests)
{
    Recording *recording = opaque;

    sharing_update(recording, guests);
    if (!recording->options->passive) {
        active_ask(recording, guests);
    }
}

void recording_ask_guests(Recording *recording)
{
    if (!recording->options->passive || !sampler_is_clock(recording->sampler)) {
        recording->devices = devices_new(&recording->first_guests,
                                         devices_found, recording);
    }
    await_agents(recording, MAX_START_TIME);
}

void recording_start(Recording *recording)
{
    sharing_take_turn(recording);
    sampler_enable(recording->sampler, true);
    /* From here on, each change on the host comes with a record. */
    vms_refresh(recording->vms);
    recording->has_started = true;
}

void recording_stop(Recording *recording)
{
    sampler_enable(recording->sampler, false);
    g_clear_pointer(&recording->devices, devices_free);
    sharing_clear(&recording->sharing);
}

void recording_stop_agents(Recording *recording)
{
    active_stop(recording);
    await_agents(recording, MAX_STOP_TIME);
    for (unsigned i = 0; i < recording->subjects->len; i++) {
        active_end(recording, recording->subjects->pdata[i], NULL);
    }
}

static void prepare_names(Recording *recording)
{
    Symtab *host_kernel = symtab_new(SYMTAB_KERNEL, true);
    g_autoptr(GError) error = NULL;

    if (!symtab_read_kallsyms(host_kernel, HOST_KALLSYMS, &error)) {
        profile_warn(recording->writer, "%s", error->message);
    }
    recording->tasks = tasks_new(host_kernel);
    /* Later, that would take time from the guests and skew their profile. */
    for (unsigned i = 0; i < recording->subjects->len; i++) {
        tasks_preload(recording->tasks,
                      ((Subject *)recording->subjects->pdata[i])->pid);
    }
    recording->exit_frame = profile_frame(recording->writer, CONTEXT_EXIT,
                                          "[VM exit]", "");
    for (Context context = 0; context < SAMPLE_CONTEXTS; context++) {
        recording->context_labels[context] =
            profile_text(recording->writer, context_names[context]);
    }
    recording->cpu_labels = g_new(uint32_t, rings_possible_cpus());
    for (int cpu = rings_possible_cpus(); cpu--;) {
        recording->cpu_labels[cpu] = profile_number(recording->writer, cpu);
    }
}

static bool has_wanted_guests(const Recording *recording)
{
    const GArray *kernels = recording->options->kernels;
    bool found = vms_check_wanted(recording->vms, recording->options->guests);

    for (unsigned i = 0; i < kernels->len; i++) {
        char *guest[] = { g_array_index(kernels, GuestKernel, i).guest, NULL };

        found &= vms_check_wanted(recording->vms, guest);
    }
    return found;
}

Recording *recording_new(const RecordingOptions *options)
{
    g_autoptr(Recording) recording = g_new0(Recording, 1);
    g_autoptr(GError) error = NULL;

    recording->options = options;
    recording->output = g_byte_array_new();
    recording->guest_kernel = symtab_new(SYMTAB_KERNEL, true);
    recording->guest_user = symtab_new("user", false);
    recording->guest_unknown = symtab_new("unknown", true);
    guests_find(&recording->first_guests);
    recording->sampler = sharing_new_sampler(recording, &error);
    if (recording->sampler) {
        recording->head = sampler_head(recording->sampler);
        recording->head.start = g_get_real_time() * 1000;
        recording->writer = profile_writer_new(&recording->head,
                                               recording->output);
    }
    if (error || !subjects_init(recording, &error)) {
        cli_error("%s", error->message);
        return NULL;
    }
    if (!has_wanted_guests(recording)) {
        return NULL;
    }
    sharing_note_event(recording);
    prepare_names(recording);
    return g_steal_pointer(&recording);
}

void recording_free(Recording *recording)
{
    g_clear_pointer(&recording->devices, devices_free);
    guests_clear(&recording->first_guests);
    subjects_clear(recording);
    g_clear_pointer(&recording->sampler, sampler_free);
    sharing_clear(&recording->sharing);
    g_clear_pointer(&recording->writer, profile_writer_free);
    g_clear_pointer(&recording->tasks, tasks_free);
    symtab_free(recording->guest_kernel);
    symtab_free(recording->guest_user);
    symtab_free(recording->guest_unknown);
    g_byte_array_unref(recording->output);
    g_free(recording->cpu_labels);
    g_free(recording);
}
