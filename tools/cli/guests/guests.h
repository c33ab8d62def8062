/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The VMs of this host. A Vm is a QEMU process as the kernel shows it, with our
 * device or without. A Guest is a device that answers on its control socket.
 */
#ifndef VPERF_CLI_GUESTS_H
#define VPERF_CLI_GUESTS_H

#include <glib.h>
#include <json-glib/json-glib.h>
#include <stdint.h>
#include <sys/types.h>

#include "agent/agent.h"

/* The guests on this host, reached through their control sockets. */

typedef struct Guest {
    char *socket_name;
    bool gone;              /* nothing listens there */
    bool connected;
    /* From the kernel, once connected. The rest is only that process's word. */
    pid_t pid;
    uid_t uid;
    char *name;             /* NULL if it has none */
    char *uuid;             /* likewise */
    /* After each request, exactly one of these is set. */
    JsonObject *device;     /* QEMU's VirtioPerfInfo */
    char *error;
    int *descriptor;        /* NULL, or where to put one that comes along */
} Guest;

typedef struct Guests {
    GPtrArray *answered;    /* of Guest, by name */
    GPtrArray *failed;      /* of Guest */
    unsigned foreign;       /* how many we may not manage */
} Guests;

bool guests_exist(void);

/* Asks every guest for its status. Exits if there is no way to look. */
void guests_find(Guests *guests);
void guests_clear(Guests *guests);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Guests, guests_clear)

/* Whether the user's word is this name, this UUID or "pid:N". */
bool guest_goes_by(const char *word, pid_t pid, const char *name,
                   const char *uuid);

/*
 * Those that have any of the names, UUIDs or "pid:N", or all if there are none.
 * Reports what is missing, and *complete says whether nothing is.
 */
GPtrArray *guests_select(const Guests *guests, char **wanted, bool *complete);

/* Sends one request to each, all at once, and waits for a bounded time. */
void guests_ask(GPtrArray *guests, const char *request, unsigned seconds);

/* For a request whose reply comes with a descriptor. Returns that, or -1. */
int guest_ask_for_descriptor(const Guest *guest, const char *request,
                             unsigned seconds, GError **error);

char *guest_user(const Guest *guest);
/* Anyone can give a VM any name, so this includes its owner. */
char *guest_label(const Guest *guest);

/* A reply may hold anything: these give NULL, 0 or false for another type. */
JsonObject *member_object(JsonObject *object, const char *name);
const char *member_text(JsonObject *object, const char *name);
guint64 member_number(JsonObject *object, const char *name);
bool member_flag(JsonObject *object, const char *name);
/* The objects in an array. */
GPtrArray *member_objects(JsonObject *object, const char *name);

/* Every QEMU on this host, with our device or without, as /proc shows it. */

typedef enum VmRole {
    VM_ROLE_VCPU,
    VM_ROLE_IO,         /* the main loop, I/O threads and all their helpers */
    VM_ROLE_VHOST,      /* the kernel's workers */
} VmRole;

typedef struct VmThread {
    pid_t tid;
    /* The VM's pid, but for a kernel thread: vhost workers before Linux 6.4. */
    pid_t tgid;
    VmRole role;
    int vcpu;           /* QEMU's CPU index, or -1 */
    /* Private: it is old enough to have named itself. */
    bool has_settled;
} VmThread;

typedef struct Vm {
    pid_t pid;
    uid_t uid;
    /* Any user's choice of any bytes. NULL if it has none. */
    char *name;
    char *uuid;
    bool kvm;           /* false under TCG, and until it has a vCPU */
    unsigned vcpus;
    GArray *threads;    /* of VmThread */
    void *data;         /* the caller's */
} Vm;

/* Each may be NULL. Only vms_refresh() and vms_free() call them. */
typedef struct VmsListener {
    void (*added)(void *opaque, Vm *vm);
    /* Its threads, or their roles, are no longer those in before. */
    void (*changed)(void *opaque, Vm *vm, const GArray *before);
    /* The Vm is freed next. */
    void (*removed)(void *opaque, Vm *vm);
} VmsListener;

typedef struct Vms Vms;

/* Knows no VM before the first refresh. Holds one descriptor for each. */
Vms *vms_new(const VmsListener *listener, void *opaque, GError **error);
void vms_free(Vms *vms);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vms, vms_free)

/*
 * Catches up with the host, at about one system call for each process. Only
 * root sees other users' QEMUs.
 */
void vms_refresh(Vms *vms);

/*
 * Whether a QEMU or a passt holds the socket, or its owner is a user other than
 * root who runs a QEMU, since any helper of that QEMU could have opened it.
 */
bool vms_own_socket(const Vms *vms, uid_t owner, ino_t inode);

/* NULL if the array has no such thread. */
const VmThread *vm_find_thread(const GArray *threads, pid_t tid);

/* Whether it has one of the names, UUIDs or "pid:N", or there are none. */
bool vm_is_wanted(const Vm *vm, char *const *wanted);

/* Prints an error for each of them that no VM has, and then returns false. */
bool vms_check_wanted(const Vms *vms, char *const *wanted);

/* Its name, or else its UUID, or else "pid:N". Not yet safe to print. */
char *vm_label(const Vm *vm);

/* The guests that have our device, asked now and then for their status. */

typedef struct Devices Devices;

/* The guests last for the call. */
typedef void DevicesFunc(void *opaque, const Guests *guests);

/* Calls back with the first guests at once, and later from the main loop. */
Devices *devices_new(const Guests *first, DevicesFunc *found, void *opaque);
void devices_free(Devices *devices);

/* Asks soon, and often for a while, since a QEMU or a guest is starting. */
void devices_expect_more(Devices *devices);

/*
 * A policy's host-reserve is the number of hardware counters on each CPU that
 * its guest is not offered. The commands that keep to it take turns at them.
 */

#define RESERVE_NONE G_MAXUINT
#define RESERVE_TURN_MS 50

/* If any Guest has a reserve, sets *owner too, unless owner is NULL. */
unsigned reserve_smallest(const GPtrArray *guests, const Guest **owner);

typedef struct Reserve Reserve;

/* The caller starts without the turn. It must stop counting before it leaves. */
Reserve *reserve_join(void);
void reserve_leave(Reserve *reserve);

/*
 * Call these two once in each turn. If the reserve is shared, stop counting
 * between them. The second returns whether the caller may count now.
 */
bool reserve_is_shared(const Reserve *reserve);
bool reserve_take_turn(Reserve *reserve, bool is_shared);

/*
 * A session with a guest's agent; see lib/agent/. The guest may send
 * anything, or nothing: memory is bounded, and so is every wait.
 */

typedef struct AgentClient AgentClient;

typedef enum AgentState {
    AGENT_RUNNING,
    AGENT_ENDED,
    AGENT_FAILED,
} AgentState;

/* Gets the service's frames, and CLOCK. Returning false fails the session. */
typedef bool AgentFrameFunc(void *opaque, const VPerfFrame *frame,
                            GError **error);

/*
 * Asks for a service, with fields of the form "key=value", which may be NULL.
 * Fails at once if the guest has no agent, and does not wait for its answer.
 */
AgentClient *agent_client_start(const Guest *guest, const char *service,
                                const char *const *fields, GError **error);

/* The same on a stream socket, which it takes, to any agent. */
AgentClient *agent_client_new(int fd, uint64_t clock_epoch, const char *service,
                              const char *const *fields, GError **error);

/* Waits until the agent accepts or refuses. Optional. */
bool agent_client_await(AgentClient *client, GError **error);

int agent_client_fd(const AgentClient *client);

/*
 * Reads once, and never blocks. Call it after awaiting, when the descriptor is
 * readable, and about once a second anyway, until the session is over.
 */
AgentState agent_client_receive(AgentClient *client, AgentFrameFunc *on_frame,
                                void *opaque, GError **error);

/* The agent sends what it still has, and ends. */
void agent_client_stop(AgentClient *client);

void agent_client_free(AgentClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AgentClient, agent_client_free)

/* A guest's bytes, up to a NUL and at most 1 KiB of them, as printable text. */
char *agent_text(const void *data, size_t size);

#endif
