/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The commands that show and change what guests may do. */
#ifndef VPERF_CLI_MANAGE_H
#define VPERF_CLI_MANAGE_H

int cli_libvirt_disable(int argc, char **argv);
int cli_libvirt_enable(int argc, char **argv);
int cli_list(int argc, char **argv);
int cli_policy_check(int argc, char **argv);
int cli_policy_explain(int argc, char **argv);
int cli_policy_reload(int argc, char **argv);

#endif
