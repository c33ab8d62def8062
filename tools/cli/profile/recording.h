/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A recording in progress: whose each sample is, and what it is called. */
#ifndef VPERF_CLI_RECORDING_H
#define VPERF_CLI_RECORDING_H

#include "../guests/guests.h"
#include "joiner.h"
#include "sampler.h"
#include "symbols/symbols.h"

typedef struct GuestKernel {
    char *guest;            /* NULL for any */
    Symtab *symtab;
} GuestKernel;

typedef struct RecordingOptions {
    SamplerOptions sampler;
    char **guests;          /* empty for all */
    GArray *kernels;        /* of GuestKernel */
    gboolean passive;
    gboolean host_tasks;
} RecordingOptions;

/* A guest in the recording. */
typedef struct Subject {
    Vm *vm;                 /* NULL once it has gone */
    pid_t pid;
    char *name;             /* printable, and no other's */
    uint32_t label;
    Symtab *kernel;
    /* Both are set from the request to its agent on. */
    AgentClient *agent;
    Joiner *joiner;
    bool is_active;
    bool is_noted_passive;
    bool has_new_vcpus;
    unsigned sessions;      /* past ones in which the agent sent anything */
    bool has_ended;         /* its agent's session, with stacks yet to join */
    GError *failure;        /* how, unless it ended well */
} Subject;

typedef struct Thread {
    Subject *subject;
    pid_t pid;
    pid_t tid;
    int vcpu;               /* or -1 */
    uint32_t vcpu_label;
    uint64_t followed_since;    /* or 0 */
} Thread;

/* How many hardware counters the recording may take, and when. */
typedef struct Sharing {
    unsigned limit;         /* the smallest host-reserve, or RESERVE_NONE */
    char *limit_text;       /* names its guest, for messages */
    char *passive_reason;   /* NULL if the limit lets guests be active */
    Reserve *reserve;       /* NULL unless the recording takes turns */
    int64_t turn_end;
} Sharing;

typedef struct Recording {
    const RecordingOptions *options;
    Sampler *sampler;
    ProfileHead head;
    GByteArray *output;
    ProfileWriter *writer;
    uint64_t samples;
    Tasks *tasks;
    Guests first_guests;    /* the devices' status at the start */
    Devices *devices;       /* NULL if nothing depends on their status */
    bool expects_devices;   /* their status is likely to change soon */
    Sharing sharing;

    /* subjects.c */
    Vms *vms;
    GPtrArray *subjects;
    GHashTable *threads;    /* by ID */
    GHashTable *names;      /* all that subjects have had */
    bool is_refreshed;      /* in this drain */

    /* active.c */
    unsigned followed;      /* threads */
    bool has_started;
    bool is_stopping;

    /* recording.c */
    Symtab *guest_kernel;   /* with no symbols, as are the next two */
    Symtab *guest_user;
    Symtab *guest_unknown;
    uint32_t exit_frame;
    uint32_t context_labels[SAMPLE_CONTEXTS];
    uint32_t *cpu_labels;
} Recording;

/* recording.c. Prints why it fails. */
Recording *recording_new(const RecordingOptions *options);
void recording_free(Recording *recording);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Recording, recording_free)

/* Waits for a few seconds at most. A slow agent's guest turns active later. */
void recording_ask_guests(Recording *recording);
void recording_start(Recording *recording);
void recording_stop(Recording *recording);
/* Takes the agents' last stacks, for a few seconds at most. */
void recording_stop_agents(Recording *recording);

/* Until it is time to collect. Returns whether fd, or -1, is readable. */
bool recording_wait(Recording *recording, int fd);
/* Moves all that has come, from the host and from agents, to the output. */
void recording_collect(Recording *recording);

/* subjects.c */
bool subjects_init(Recording *recording, GError **error);
void subjects_clear(Recording *recording);
/* NULL unless it works for a subject. */
const Thread *subjects_find(const Recording *recording, pid_t pid, pid_t tid);
/* Looks at the host again, if that has not been done in this drain. */
void subjects_refresh(Recording *recording);
void subjects_forget_departed(Recording *recording);

/* sharing.c: keeping to the guests' host-reserve. */
/* Chooses a default event that fits, and refuses a given one that does not. */
Sampler *sharing_new_sampler(Recording *recording, GError **error);
/* Adds a note if the reserve has changed the default event. */
void sharing_note_event(Recording *recording);
void sharing_update(Recording *recording, const Guests *guests);
/* Pauses or resumes the sampler. Call it again within sharing_timeout(). */
void sharing_take_turn(Recording *recording);
/* Shortens a wait, so that it ends with the turn. */
int sharing_timeout(const Sharing *sharing, int milliseconds);
/* The sampler must have stopped. */
void sharing_clear(Sharing *sharing);

/* active.c: the guests that have an agent. */
/* Asks the agents of passive guests, as far as the host-reserve allows. */
void active_ask(Recording *recording, const Guests *guests);
void active_remove_thread(Recording *recording, Thread *thread);
/* Appends a struct pollfd for each agent. */
void active_watch(const Recording *recording, GArray *fds);
/* The first goes right before a drain, and the second after it. */
void active_receive(Recording *recording);
void active_join(Recording *recording);
void active_stop(Recording *recording);
/* Whether any agent has yet to get ready, or after active_stop(), to end. */
bool active_is_awaited(const Recording *recording);
/* Makes the guest passive, if it is not. The reason may be NULL. */
void active_end(Recording *recording, Subject *subject, const char *reason);

#endif
