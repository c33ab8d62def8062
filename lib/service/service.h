/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The serving end of the agent's protocol. A service is one thing that the host
 * can ask for, and each session of a service runs in a process of its own.
 */
#ifndef VPERF_SERVICE_H
#define VPERF_SERVICE_H

#include <poll.h>

#include "../agent/agent.h"
#include "../config/config.h"

/* What the agent gives to its services. Each session has its own process. */

typedef struct AgentSession {
    GStrv request;                  /* the host's, as "key=value" */
    /* NULL where the host serves itself, and needs nobody's consent. */
    const VPerfSection *consent;

    /* The rest is session.c's own. */
    int stream;
    int signals;
    VPerfFrameReader reader;
    bool stopped;                   /* by the host */
    bool terminated;                /* by a signal */
    bool hung_up;
} AgentSession;

typedef struct AgentService {
    /*
     * Its name, and its section of the consent file, whose keys include
     * "allow". The parser is optional, gets no policy, and only checks.
     */
    VPerfSectionKind consent;
    /* The host is told the error's text. */
    bool (*run)(AgentSession *session, GError **error);
    /* Optional: undoes what sessions whose process was killed left behind. */
    void (*sweep)(void);
} AgentService;

/* Ends with NULL. */
extern const AgentService *const agent_services[];

/*
 * Serves one session on a non-blocking stream; false if it did not end well.
 * A NULL path allows everything.
 */
bool agent_serve(int stream, const AgentService *const *services,
                 const char *consent_path, GError **error);

/* Comes before a service's own frames. */
bool agent_accept(AgentSession *session, GError **error);

/* These wait for as long as the host is slow. */
bool agent_send(AgentSession *session, uint16_t type, uint16_t channel,
                const void *data, size_t size, GError **error);
bool agent_send_pipe(AgentSession *session, uint16_t type, uint16_t channel,
                     int pipe, size_t size, GError **error);
bool agent_send_clock(AgentSession *session, GError **error);

/* Like poll(), but false once the service should finish. */
bool agent_wait(AgentSession *session, struct pollfd *fds, unsigned count,
                int timeout_ms);

/* The file in which the guest's admin says what the host may ask for. */

/* Its VPerfSections. A missing file has none. */
GPtrArray *consent_load(const char *path, const AgentService *const *services,
                        GError **error);

/* The service's section, if that allows it. */
const VPerfSection *consent_find(const GPtrArray *sections,
                                 const AgentService *service);

#endif
