/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The command that says why a host or a guest cannot count. */
#ifndef VPERF_CLI_DOCTOR_H
#define VPERF_CLI_DOCTOR_H

int cli_doctor(int argc, char **argv);

#endif
