/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf: picks the command. */
#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/common.h"
#include "doctor/doctor.h"
#include "manage/manage.h"
#include "monitor/monitor.h"
#include "profile/profile.h"
#include "trace/trace.h"

static const CliCommand commands[] = {
    { "list", "[GUEST...]", "Show the guests on this host", cli_list },
    { "stat", "[GUEST...] [-- CMD...]", "Count what each guest uses",
      cli_stat },
    { "top", "[GUEST...]", "Show that live, and who delays whom", cli_top },
    { "export", "[GUEST...]", "Serve it to Prometheus", cli_export },
    { "doctor", "[EVENT...]", "Say why a host or a guest cannot count",
      cli_doctor },
    { "record", "[GUEST...] [-- CMD...]", "Profile guests and the hypervisor",
      cli_record },
    { "report", "[FILE]", "Show a recording, or convert it", cli_report },
    { "trace", "GUEST... [-- CMD...]", "Record ftrace events of guests and host",
      cli_trace },
    { "policy check", "FILE", "Check a policy, and show what it allows",
      cli_policy_check },
    { "policy explain", "FILE EVENT", "Say why a policy allows an event or not",
      cli_policy_explain },
    { "policy reload", "GUEST...|--all", "Read guests' policy files again",
      cli_policy_reload },
    { "libvirt enable", "DOMAIN", "Give a libvirt domain the device",
      cli_libvirt_enable },
    { "libvirt disable", "DOMAIN", "Take the device from a libvirt domain",
      cli_libvirt_disable },
    { NULL }
};

static void print_commands(FILE *stream)
{
    fputs("Usage: virtio-perf COMMAND [--help]\n\n", stream);
    for (const CliCommand *command = commands; command->name; command++) {
        g_autofree char *synopsis =
            g_strjoin(" ", command->name, command->operands, NULL);

        fprintf(stream, "  %-30s %s\n", synopsis, command->summary);
    }
}

/* How many of the words name the command; 0 if they do not. */
static int match(const CliCommand *command, char **words)
{
    g_auto(GStrv) name = g_strsplit(command->name, " ", -1);
    int n;

    for (n = 0; name[n]; n++) {
        if (g_strcmp0(name[n], words[n])) {
            return 0;
        }
    }
    return n;
}

static int run(int argc, char **argv)
{
    const char *first = argc > 1 ? argv[1] : "";

    if (g_str_equal(first, "--version")) {
        puts("virtio-perf " VPERF_VERSION);
        return EXIT_SUCCESS;
    }
    for (const CliCommand *command = commands; command->name; command++) {
        int words = argc > 1 ? match(command, argv + 1) : 0;

        if (words) {
            return cli_run_command(command, argc - words, argv + words);
        }
    }
    /* Also for the first word of two, as in "policy --help". */
    if (g_str_equal(argv[argc - 1], "--help") ||
        g_str_equal(argv[argc - 1], "-h")) {
        print_commands(stdout);
        return EXIT_SUCCESS;
    }
    if (argc > 1) {
        g_autofree char *given = g_strjoinv(" ", argv + 1);

        cli_error("\"%s\" is not a command", given);
    }
    print_commands(stderr);
    return CLI_EXIT_USAGE;
}

int main(int argc, char **argv)
{
    int status;

    /* Only the character set: numbers and messages are the same everywhere. */
    setlocale(LC_CTYPE, "");
    run_allow_many_files();
    status = run(argc, argv);
    if (fflush(stdout) || ferror(stdout)) {
        cli_error("cannot write the output: %s", g_strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
