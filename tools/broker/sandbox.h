/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef BROKER_SANDBOX_H
#define BROKER_SANDBOX_H

#include <glib.h>

/* Gives up all that serving peers does not need. Call before any thread. */
bool sandbox_enter(GError **error);

#endif
