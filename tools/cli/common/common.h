/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What all commands share: their arguments, their output and their end. */
#ifndef VPERF_CLI_COMMON_H
#define VPERF_CLI_COMMON_H

#include <glib.h>
#include <sys/types.h>

#include "event/event.h"

/* Beside EXIT_SUCCESS and EXIT_FAILURE. */
#define CLI_EXIT_USAGE 2

typedef struct CliCommand {
    const char *name;       /* one word or two */
    const char *operands;
    const char *summary;
    /* Returns the exit status; argv[0] is the command's last word. */
    int (*run)(int argc, char **argv);
} CliCommand;

/* Makes it the running command, and returns its exit status. */
int cli_run_command(const CliCommand *command, int argc, char **argv);

/*
 * Takes the options, which may be NULL, out of the running command's arguments
 * and serves --help. Exits unless min to max operands follow argv[0].
 */
void cli_parse(int *argc, char ***argv, const GOptionEntry *options,
               int min, int max);

/* Prints the message and the running command's synopsis, and exits. */
G_GNUC_NORETURN void cli_usage_error(const char *message);

/* A copy in which nothing is left that a terminal would act on. */
char *cli_printable(const char *text);

/* The columns that so many bytes of printable text take on a terminal. */
unsigned cli_text_width(const char *text, size_t size);

/* json-glib lets some controls through; this escapes all but plain ASCII. */
char *cli_json_as_ascii(const char *json);

/* Each prints one printable line: to stdout, or after our name to stderr. */
void cli_print(const char *format, ...) G_GNUC_PRINTF(1, 2);
void cli_error(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* How long a measurement lasts: until a signal, or until its CMD ends. */

typedef struct Run {
    int signals;            /* when it is readable, call run_is_over() */
    pid_t command;          /* 0 unless it is running */
    int status;
    bool interrupted;
} Run;

/* Each guest takes some descriptors. Call first; CMD gets the old limit. */
void run_allow_many_files(void);

/* Cuts "-- CMD..." off, before cli_parse(). NULL if there is none. */
char **run_take_command(int *argc, char **argv);

/* From now on, signals do not kill us, and a failed write() only fails. */
void run_init(Run *run);

/* Starts the command, which may be NULL. Prints why it cannot. */
bool run_start(Run *run, char **command);

/* Never blocks. */
bool run_is_over(Run *run);

/* Ends the command. Returns its exit status, or 0 if it was cut short. */
int run_finish(Run *run);

/* Events in the syntax of perf's -e. */

/*
 * Reads an event as a guest's user would give it to perf: "cycles:u", "r1a3",
 * "cpu/event=0xa3,umask=1,inv/". Vendors' names need own_cpu, which says that
 * the model is this machine's.
 */
bool cli_parse_event(const char *text, const char *model, bool own_cpu,
                     VPerfEvent *event, GError **error);

#endif
