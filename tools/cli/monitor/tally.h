/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The accounts that tally.bpf.c keeps in the kernel. */
#ifndef VPERF_MONITOR_TALLY_H
#define VPERF_MONITOR_TALLY_H

#include "../guests/guests.h"
#include "tally-maps.h"

typedef struct Tally Tally;

Tally *tally_new(GError **error);
void tally_free(Tally *tally);

/* The number of possible CPUs. */
unsigned tally_cpus(const Tally *tally);

/* Whether guest mode and exits are tallied. Tries again: KVM may load late. */
bool tally_watch_kvm(Tally *tally);

/* Sets errno. */
bool tally_add_event(Tally *tally, unsigned cpu, unsigned index, int fd);
/* Says whether the caller turns events on and off. */
void tally_set_taking_turns(Tally *tally, bool taking_turns);

/* Goes from one array of VmThread to another; either may be NULL. */
bool tally_set_threads(Tally *tally, unsigned owner, const GArray *before,
                       const GArray *after);

/* Brings all accounts up to now. */
void tally_flush(Tally *tally);
const TallyAccount *tally_account(const Tally *tally, unsigned owner);

/* The name, of TALLY_NAME_SIZE bytes, is that of a process of the host. */
typedef void TallyBlameFunc(void *opaque, unsigned victim, unsigned culprit,
                            const void *name, uint64_t time);

/* Hands over what has been blamed since the last call. */
void tally_take_blames(Tally *tally, TallyBlameFunc *take, void *opaque);

#endif
