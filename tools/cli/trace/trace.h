/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The command that records the ftrace events of guests and host. */
#ifndef VPERF_CLI_TRACE_H
#define VPERF_CLI_TRACE_H

int cli_trace(int argc, char **argv);

#endif
