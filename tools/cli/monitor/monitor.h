/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The commands that count what each VM uses. */
#ifndef VPERF_CLI_MONITOR_H
#define VPERF_CLI_MONITOR_H

int cli_export(int argc, char **argv);
int cli_stat(int argc, char **argv);
int cli_top(int argc, char **argv);

#endif
