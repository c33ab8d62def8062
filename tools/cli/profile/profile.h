/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The commands that record a profile, and show one. */
#ifndef VPERF_CLI_PROFILE_H
#define VPERF_CLI_PROFILE_H

int cli_record(int argc, char **argv);
int cli_report(int argc, char **argv);

#endif
