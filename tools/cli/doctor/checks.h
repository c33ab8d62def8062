/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The parts of virtio-perf doctor. */
#ifndef VPERF_CLI_CHECKS_H
#define VPERF_CLI_CHECKS_H

#include "event/event.h"

typedef enum Verdict {
    VERDICT_OK,
    VERDICT_NOTE,
    VERDICT_UNTESTED,
    VERDICT_PROBLEM,
} Verdict;

/* Prints one finding. The worst of them decides the exit status. */
void doctor_report(Verdict verdict, const char *subject,
                   const char *format, ...) G_GNUC_PRINTF(3, 4);
int doctor_exit_status(void);

/* A small file's text, without white space around it, or NULL. */
char *doctor_read(const char *directory, const char *name);

typedef struct DoctorEvent {
    const char *name;       /* as the user wrote it */
    VPerfEvent event;
} DoctorEvent;

/* Takes any event that perf would take for the device. */
bool doctor_find_event(const char *text, VPerfEvent *event);

/* Each takes an array of DoctorEvent. An empty broker_path means none. */
void doctor_check_host(GArray *events, const char *broker_path);
void doctor_check_guest(GArray *events);

/* In a guest */

bool doctor_has_device(void);
/* Reports on device and driver, and returns whether events can be tried. */
bool doctor_check_driver(void);
void doctor_verify(void);

typedef void Workload(const void *opaque);

/* Counts this thread's user mode during the workload, or says why it cannot. */
char *doctor_count(const VPerfEvent *event, Workload *workload,
                   const void *opaque, uint64_t *count);

#endif
