/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef BROKER_SANDBOX_H
#define BROKER_SANDBOX_H

#include <glib.h>

typedef enum SandboxRole {
    SANDBOX_SUPERVISOR,
    SANDBOX_WORKER,     /* this goes on top of the supervisor's */
} SandboxRole;

/* Gives up all that the role does not need. Call before any thread. */
bool sandbox_enter(SandboxRole role, GError **error);

#endif
