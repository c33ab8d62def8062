/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The broker's own policy, which no peer can exceed. */
#ifndef BROKER_CEILING_H
#define BROKER_CEILING_H

#include "host/host.h"

#define CEILING_DEFAULT_PATH "/etc/virtio-perf/broker.conf"

/*
 * A NULL path means CEILING_DEFAULT_PATH, or the built-in policy if that does
 * not exist. On failure the old ceiling stays. The path must last.
 */
bool ceiling_load(const char *path, GError **error);
/* The same, with the same path. */
bool ceiling_reload(GError **error);

/* Else sets a VPERF_ERROR for the peer, and *advice for the broker's log. */
bool ceiling_allows(const VPerfHost *host, const VPerfEvent *event,
                    char **advice, GError **error);
bool ceiling_allows_selection(char **selection, char **advice, GError **error);

#endif
