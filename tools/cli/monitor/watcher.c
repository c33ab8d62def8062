/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Gives each QEMU an account, and turns the accounts into reports. */
#include <glib-unix.h>

#include "../common/common.h"
#include "base/base.h"
#include "counters.h"
#include "programs.h"
#include "watcher.h"

#define ACCOUNT_FIELDS (sizeof(TallyAccount) / sizeof(__u64))
/* For all agents together, at the start and at the end. */
#define AGENT_PATIENCE (3 * G_TIME_SPAN_SECOND)

/* A guest, until the report after its end. */
typedef struct Watched {
    Identity *identity;
    unsigned owner;
    bool wanted;
    bool just_found;
    uint64_t since;
    uint64_t ended_at;      /* 0 while it runs */
    TallyAccount reported;
    Programs *programs;     /* NULL unless they are wanted */
    Row *row;               /* while a report is made */
} Watched;

struct Monitor {
    MonitorOptions options;
    Events events;
    Tally *tally;
    Counters *counters;
    Devices *devices;
    Vms *vms;
    GMainLoop *loop;
    Run run;
    bool by_program;
    bool sees_kvm;
    bool threads_changed;
    uint64_t started_at;
    uint64_t reported_at;
    GPtrArray *watched;
    Watched *owners[TALLY_OWNERS];
    unsigned last_owner;
};

/* In a circle, so that the kernel has long forgotten a number's last guest. */
static unsigned free_owner(Monitor *monitor)
{
    for (unsigned i = 0; i < TALLY_OWNERS; i++) {
        unsigned owner = ++monitor->last_owner % TALLY_OWNERS;

        if (owner >= TALLY_FIRST_GUEST && !monitor->owners[owner]) {
            return owner;
        }
    }
    return TALLY_UNKNOWN;
}

static void vm_changed(void *opaque, Vm *vm, const GArray *before)
{
    Monitor *monitor = opaque;
    Watched *watched = vm->data;

    if (!watched) {
        return;
    }
    /* Its vCPUs end before it does. */
    watched->identity->vcpus = vm->vcpus ?: watched->identity->vcpus;
    watched->identity->kvm = vm->kvm;
    if (vm->kvm && !monitor->sees_kvm) {
        monitor->sees_kvm = tally_watch_kvm(monitor->tally);
    }
    if (!tally_set_threads(monitor->tally, watched->owner, before,
                           vm->threads)) {
        cli_error("pid %d: not all of its threads are watched, since the "
                  "guests have more than %d", vm->pid, TALLY_MAX_THREADS);
    }
    monitor->threads_changed = true;
}

static void vm_added(void *opaque, Vm *vm)
{
    Monitor *monitor = opaque;
    unsigned owner = free_owner(monitor);
    g_autofree char *label = vm_label(vm);
    Watched *watched;

    if (owner == TALLY_UNKNOWN) {
        cli_error("pid %d: left out, since %d guests are watched already",
                  vm->pid, TALLY_OWNERS - TALLY_FIRST_GUEST);
        return;
    }
    watched = g_new(Watched, 1);
    *watched = (Watched) {
        .identity = identity_new(),
        .owner = owner,
        .wanted = vm_is_wanted(vm, monitor->options.guests),
        .just_found = true,
        .since = vperf_monotonic_time(),
        .reported = *tally_account(monitor->tally, owner),
    };
    watched->identity->pid = vm->pid;
    watched->identity->uid = vm->uid;
    watched->identity->name = g_strdup(vm->name);
    watched->identity->uuid = g_strdup(vm->uuid);
    watched->identity->label = cli_printable(label);
    if (monitor->by_program && watched->wanted) {
        watched->programs = programs_new(watched->identity, &monitor->events,
                                         monitor->options.interval_ms);
    }
    vm->data = monitor->owners[owner] = watched;
    g_ptr_array_add(monitor->watched, watched);
    vm_changed(monitor, vm, NULL);
    if (monitor->devices) {
        devices_expect_more(monitor->devices);
    }
}

static void vm_removed(void *opaque, Vm *vm)
{
    Monitor *monitor = opaque;
    Watched *watched = vm->data;

    if (watched) {
        tally_set_threads(monitor->tally, watched->owner, vm->threads, NULL);
        watched->ended_at = vperf_monotonic_time();
    }
}

static void watched_free(void *opaque)
{
    Watched *watched = opaque;

    g_clear_pointer(&watched->programs, programs_free);
    identity_release(watched->identity);
    g_free(watched);
}

static void devices_found(void *opaque, const Guests *found)
{
    const GPtrArray *guests = found->answered;
    Monitor *monitor = opaque;

    if (monitor->options.counters) {
        counters_set_limit(monitor->counters, monitor->options.counters);
    } else {
        counters_spare(monitor->counters, guests);
    }
    for (unsigned i = 0; i < monitor->watched->len; i++) {
        const Watched *watched = monitor->watched->pdata[i];

        for (unsigned j = 0; watched->programs && j < guests->len; j++) {
            const Guest *guest = guests->pdata[j];

            if (guest->pid == watched->identity->pid) {
                programs_connect(watched->programs, guest);
            }
        }
    }
}

static void await_agents(Monitor *monitor, bool to_end)
{
    int64_t deadline = g_get_monotonic_time() + AGENT_PATIENCE;

    for (unsigned i = 0; to_end && i < monitor->watched->len; i++) {
        const Watched *watched = monitor->watched->pdata[i];

        if (watched->programs) {
            programs_stop(watched->programs);
        }
    }
    for (unsigned i = 0; i < monitor->watched->len; i++) {
        const Watched *watched = monitor->watched->pdata[i];

        if (watched->programs) {
            programs_await(watched->programs, deadline);
        }
    }
}

static bool start(Monitor *monitor)
{
    static const VmsListener listener = { vm_added, vm_changed, vm_removed };
    const MonitorOptions *options = &monitor->options;
    g_autoptr(GError) error = NULL;
    g_auto(Guests) guests = {};

    vperf_host_probe(&monitor->events.host);
    if (!events_choose(&monitor->events, options->events, &error)) {
        cli_usage_error(error->message);
    }
    monitor->vms = vms_new(&listener, monitor, &error);
    monitor->tally = error ? NULL : tally_new(&error);
    if (error) {
        cli_error("%s", error->message);
        return false;
    }
    monitor->sees_kvm = tally_watch_kvm(monitor->tally);
    monitor->counters = counters_new(&monitor->events, monitor->tally,
                                     options->interval_ms);
    monitor_follow(monitor);
    if (!options->may_be_absent &&
        !vms_check_wanted(monitor->vms, options->guests)) {
        return false;
    }
    guests_find(&guests);
    monitor->devices = devices_new(&guests, devices_found, monitor);
    await_agents(monitor, false);
    report_free(monitor_take(monitor));
    monitor->started_at = monitor->reported_at;
    return true;
}

Monitor *monitor_new(const MonitorOptions *options)
{
    g_autoptr(Monitor) monitor = g_new0(Monitor, 1);

    if (options->counters < 0) {
        cli_usage_error("--counters takes a number above 0");
    }
    monitor->by_program = !g_strcmp0(options->by, "program");
    if (options->by && !monitor->by_program &&
        !g_str_equal(options->by, "guest")) {
        cli_usage_error("--by takes \"guest\" or \"program\"");
    }
    monitor->options = *options;
    monitor->watched = g_ptr_array_new_with_free_func(watched_free);
    monitor->loop = g_main_loop_new(NULL, FALSE);
    /* Before any thread starts. */
    run_init(&monitor->run);
    return start(monitor) ? g_steal_pointer(&monitor) : NULL;
}

void monitor_free(Monitor *monitor)
{
    g_clear_pointer(&monitor->devices, devices_free);
    g_clear_pointer(&monitor->vms, vms_free);
    g_clear_pointer(&monitor->counters, counters_free);
    g_clear_pointer(&monitor->tally, tally_free);
    events_clear(&monitor->events);
    g_ptr_array_unref(monitor->watched);
    g_main_loop_unref(monitor->loop);
    g_free(monitor);
}

static gboolean take_signals(int fd, GIOCondition condition, void *opaque)
{
    Monitor *monitor = opaque;

    if (run_is_over(&monitor->run)) {
        monitor_quit(monitor);
    }
    return G_SOURCE_CONTINUE;
}

int monitor_run(Monitor *monitor, char **command)
{
    if (run_start(&monitor->run, command)) {
        unsigned source = g_unix_fd_add(monitor->run.signals, G_IO_IN,
                                        take_signals, monitor);

        g_main_loop_run(monitor->loop);
        g_source_remove(source);
    }
    return run_finish(&monitor->run);
}

void monitor_quit(Monitor *monitor)
{
    g_main_loop_quit(monitor->loop);
}

const Vms *monitor_vms(const Monitor *monitor)
{
    return monitor->vms;
}

void monitor_follow(Monitor *monitor)
{
    vms_refresh(monitor->vms);
    /* A thread that is on a CPU has to learn whose it is. */
    if (monitor->threads_changed) {
        tally_flush(monitor->tally);
        monitor->threads_changed = false;
    }
    for (unsigned i = 0; i < monitor->watched->len; i++) {
        ((Watched *)monitor->watched->pdata[i])->just_found = false;
    }
}

static void add_row(Monitor *monitor, Report *report, Watched *watched)
{
    TallyAccount account = *tally_account(monitor->tally, watched->owner);
    Row *row = watched->row = row_new(watched->identity);
    uint64_t end = watched->ended_at ?: monitor->reported_at;
    __u64 *used = (__u64 *)&row->used;

    for (unsigned i = 0; i < ACCOUNT_FIELDS; i++) {
        used[i] = ((__u64 *)&account)[i] - ((__u64 *)&watched->reported)[i];
    }
    row->duration = MAX(end - watched->since, 1);
    row->ended = watched->ended_at;
    g_ptr_array_add(report->all_rows, row);
    /* A rate needs an interval. */
    if (watched->wanted && !watched->just_found) {
        g_ptr_array_add(report->rows, row);
    }
    watched->reported = account;
    watched->since = end;
    watched->just_found = false;
}

static void add_cause(void *opaque, unsigned victim_owner, unsigned owner,
                      const void *name, uint64_t time)
{
    const Monitor *monitor = opaque;
    const Watched *victim = monitor->owners[victim_owner];
    const Watched *culprit = monitor->owners[owner];
    Cause cause = { .time = time };

    if (!victim) {
        return;
    } else if (owner == TALLY_IDLE) {
        cause.kind = CAUSE_IDLE;
    } else if (owner == TALLY_HOST) {
        cause.kind = CAUSE_HOST;
        memcpy(cause.process, name, TALLY_NAME_SIZE);
    } else if (culprit == victim) {
        cause.kind = CAUSE_SELF;
    } else if (culprit) {
        cause.kind = CAUSE_GUEST;
        cause.guest = culprit->row;
        culprit->row->caused += time;
    } else {
        return;
    }
    g_array_append_val(victim->row->causes, cause);
}

static Report *take(Monitor *monitor, bool is_last)
{
    Report *report = report_new(&monitor->events);
    uint64_t start = monitor->reported_at;
    GPtrArray *all = monitor->watched;

    vms_refresh(monitor->vms);
    tally_flush(monitor->tally);
    monitor->threads_changed = false;
    monitor->reported_at = vperf_monotonic_time();
    report->sees_kvm = monitor->sees_kvm;
    report->time = monitor->reported_at - monitor->started_at;
    report->duration = monitor->reported_at - start;

    for (unsigned i = 0; i < all->len; i++) {
        add_row(monitor, report, all->pdata[i]);
    }
    tally_take_blames(monitor->tally, add_cause, monitor);
    if (is_last) {
        await_agents(monitor, true);
    }
    for (unsigned i = all->len; i-- > 0;) {
        Watched *watched = all->pdata[i];

        row_finish_causes(watched->row);
        if (watched->programs) {
            programs_take(watched->programs, watched->row);
        }
        if (watched->ended_at) {
            monitor->owners[watched->owner] = NULL;
            g_ptr_array_remove_index(all, i);
        }
    }
    return report;
}

Report *monitor_take(Monitor *monitor)
{
    return take(monitor, false);
}

Report *monitor_take_last(Monitor *monitor)
{
    return take(monitor, true);
}
