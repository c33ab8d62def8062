/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Who is at the other end of a TCP connection. */
#ifndef VPERF_MONITOR_PEER_H
#define VPERF_MONITOR_PEER_H

#include "../guests/guests.h"

/*
 * Whether the connection may have been made for a guest. With user networking,
 * a guest's connections come from a process of the host, and so reach loopback.
 */
bool peer_may_be_guest(int connection, const Vms *vms);

#endif
