/* SPDX-License-Identifier: GPL-2.0-or-later */
#ifndef BROKER_LISTENER_H
#define BROKER_LISTENER_H

#include <glib.h>

/*
 * Returns the listening socket that systemd passed, or else a new one at path
 * that root and the group can connect to; or -1. A NULL group means
 * VPERF_BROKER_GROUP if there is one.
 */
int listener_open(const char *path, const char *group, GError **error);

#endif
