/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The sessions with guests' agents. Whatever goes wrong in one ends only it. */
#include <inttypes.h>
#include <poll.h>

#include "base/base.h"
#include "control/control.h"
#include "recording.h"

/* Of one guest. Each may add as many names as the protocol allows. */
#define MAX_SESSIONS 8

static void follow_thread(Recording *recording, Thread *thread)
{
    Subject *subject = thread->subject;

    if (thread->vcpu >= 0 && !thread->followed_since && !subject->failure &&
        sampler_follow(recording->sampler, thread->tid, VPERF_PROFILE_SIGNAL,
                       &subject->failure)) {
        thread->followed_since = vperf_monotonic_time();
        recording->followed++;
    }
}

void active_remove_thread(Recording *recording, Thread *thread)
{
    if (thread->followed_since) {
        sampler_unfollow(recording->sampler, thread->tid);
        thread->followed_since = 0;
        recording->followed--;
    }
}

static void set_active(Recording *recording, Subject *subject, bool is_active)
{
    GHashTableIter iter;
    void *value;

    subject->is_active = is_active;
    subject->has_new_vcpus = false;
    g_hash_table_iter_init(&iter, recording->threads);
    while (g_hash_table_iter_next(&iter, NULL, &value)) {
        Thread *thread = value;

        if (thread->subject == subject && is_active) {
            follow_thread(recording, thread);
        } else if (thread->subject == subject) {
            active_remove_thread(recording, thread);
        }
    }
}

/* Its agent may be about to start, as after a reset. */
static void note_passive(Recording *recording, Subject *subject,
                         const char *reason)
{
    if (!subject->is_noted_passive) {
        profile_warn(recording->writer, "guest %s is passive%s: %s",
                     subject->name, subject->is_active ? " from here on" : "",
                     reason);
        subject->is_noted_passive = true;
        recording->expects_devices = true;
    }
}

void active_end(Recording *recording, Subject *subject, const char *reason)
{
    uint64_t unjoined;

    if (!subject->agent) {
        return;
    }
    if (reason) {
        note_passive(recording, subject, reason);
    }
    set_active(recording, subject, false);
    g_clear_pointer(&subject->agent, agent_client_free);
    subject->sessions += joiner_is_ready(subject->joiner);
    subject->has_ended = false;
    unjoined = joiner_finish(g_steal_pointer(&subject->joiner));
    if (unjoined) {
        profile_warn(recording->writer, "guest %s gave no stack for %" PRIu64
                     " of its samples", subject->name, unjoined);
    }
    g_clear_error(&subject->failure);
}

void active_watch(const Recording *recording, GArray *fds)
{
    for (unsigned i = 0; i < recording->subjects->len; i++) {
        const Subject *subject = recording->subjects->pdata[i];

        if (subject->agent) {
            struct pollfd fd = { agent_client_fd(subject->agent), POLLIN };

            g_array_append_val(fds, fd);
        }
    }
}

static void receive(Recording *recording, Subject *subject)
{
    bool was_active = subject->is_active;

    subject->has_ended =
        agent_client_receive(subject->agent, joiner_take_frame, subject->joiner,
                             &subject->failure) != AGENT_RUNNING;
    if (subject->has_ended || !joiner_is_ready(subject->joiner)) {
        return;
    }
    if (!was_active || subject->has_new_vcpus) {
        subject->is_noted_passive = false;
        set_active(recording, subject, true);
    }
    /* Only now, as following a thread can wait for an RCU grace period. */
    if (!was_active && recording->has_started) {
        profile_warn(recording->writer, "guest %s is active from here on",
                     subject->name);
    }
}

void active_receive(Recording *recording)
{
    for (unsigned i = 0; i < recording->subjects->len; i++) {
        Subject *subject = recording->subjects->pdata[i];

        if (subject->agent) {
            receive(recording, subject);
        }
    }
}

static void join(Recording *recording, Subject *subject, uint64_t now)
{
    g_autoptr(GError) error = NULL;

    if (!joiner_join(subject->joiner, now, &error)) {
        active_end(recording, subject, error->message);
    } else if (subject->failure) {
        active_end(recording, subject, subject->failure->message);
    } else if (subject->has_ended) {
        active_end(recording, subject,
                   recording->is_stopping ? NULL : "its agent has stopped");
    }
}

void active_join(Recording *recording)
{
    uint64_t now = vperf_monotonic_time();

    for (unsigned i = 0; i < recording->subjects->len; i++) {
        Subject *subject = recording->subjects->pdata[i];

        if (subject->agent) {
            join(recording, subject, now);
        }
    }
}

bool active_is_awaited(const Recording *recording)
{
    for (unsigned i = 0; i < recording->subjects->len; i++) {
        const Subject *subject = recording->subjects->pdata[i];

        if (subject->agent && subject->is_active == recording->is_stopping) {
            return true;
        }
    }
    return false;
}

static const Guest *find_guest(const GPtrArray *guests, pid_t pid)
{
    for (unsigned i = 0; i < guests->len; i++) {
        if (((const Guest *)guests->pdata[i])->pid == pid) {
            return guests->pdata[i];
        }
    }
    return NULL;
}

static void ask_agent(Recording *recording, Subject *subject,
                      const Guest *guest)
{
    static const char *const with_callers[] = { "callers=1", NULL };
    g_autoptr(GError) error = NULL;

    if (!subject->vm->kvm) {
        /* One that has no vCPU yet may still turn out to. */
        if (subject->vm->vcpus || !recording->has_started) {
            note_passive(recording, subject, "it does not run under KVM");
        }
        return;
    }
    subject->agent = agent_client_start(guest, VPERF_PROFILE_SERVICE,
                                        recording->options->sampler.call_graph ?
                                        with_callers : NULL, &error);
    if (!subject->agent) {
        note_passive(recording, subject, error->message);
        return;
    }
    subject->joiner = joiner_new(recording->writer, recording->head.period,
                                 member_number(guest->device, "clock-epoch"));
}

void active_ask(Recording *recording, const Guests *guests)
{
    const char *shortage = recording->sharing.passive_reason;

    for (unsigned i = 0; i < recording->subjects->len; i++) {
        Subject *subject = recording->subjects->pdata[i];
        const Guest *answered = find_guest(guests->answered, subject->pid);
        const Guest *failed = find_guest(guests->failed, subject->pid);

        if (shortage) {
            active_end(recording, subject, shortage);
        }
        if (!subject->vm || subject->agent ||
            subject->sessions == MAX_SESSIONS) {
            continue;
        } else if (answered && shortage) {
            note_passive(recording, subject, shortage);
        } else if (answered) {
            ask_agent(recording, subject, answered);
        } else if (failed) {
            note_passive(recording, subject, failed->error);
        }
    }
}

void active_stop(Recording *recording)
{
    recording->is_stopping = true;
    for (unsigned i = 0; i < recording->subjects->len; i++) {
        Subject *subject = recording->subjects->pdata[i];

        if (subject->is_active) {
            agent_client_stop(subject->agent);
        } else {
            active_end(recording, subject, "its agent was never ready");
        }
    }
}
