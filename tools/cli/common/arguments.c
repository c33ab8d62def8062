/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The running command's options, operands and usage. */
#include <stdio.h>
#include <stdlib.h>

#include "common.h"

static const CliCommand *running;

int cli_run_command(const CliCommand *command, int argc, char **argv)
{
    g_autofree char *name = g_strconcat("virtio-perf ", command->name, NULL);

    g_set_prgname(name);
    running = command;
    return command->run(argc, argv);
}

void cli_usage_error(const char *message)
{
    cli_error("%s", message);
    fprintf(stderr, "Usage: virtio-perf %s %s\n", running->name,
            running->operands);
    exit(CLI_EXIT_USAGE);
}

static const GOptionEntry *find_letter(const GOptionEntry *options, char letter)
{
    for (; options && options->long_name; options++) {
        if (options->short_name == letter) {
            return options;
        }
    }
    return NULL;
}

/* GLib takes "-I 100", but not "-I100". The new word lasts until we exit. */
static void spell_out_values(char **argv, const GOptionEntry *options)
{
    for (argv++; *argv && !g_str_equal(*argv, "--"); argv++) {
        const char *word = *argv;
        const GOptionEntry *option =
            word[0] == '-' && word[1] ? find_letter(options, word[1]) : NULL;

        if (!option || option->arg == G_OPTION_ARG_NONE ||
            option->flags & G_OPTION_FLAG_NO_ARG) {
            continue;
        }
        if (word[2]) {
            g_autofree char *whole =
                g_strdup_printf("--%s=%s", option->long_name, word + 2);

            *argv = (char *)g_intern_string(whole);
        } else if (argv[1]) {
            argv++;
        }
    }
}

void cli_parse(int *argc, char ***argv, const GOptionEntry *options,
               int min, int max)
{
    g_autoptr(GOptionContext) context = g_option_context_new(running->operands);
    g_autoptr(GError) error = NULL;

    g_option_context_set_summary(context, running->summary);
    if (options) {
        g_option_context_add_main_entries(context, options, NULL);
    }
    spell_out_values(*argv, options);
    if (!g_option_context_parse(context, argc, argv, &error)) {
        cli_usage_error(error->message);
    }
    /* GLib leaves the separator in if an operand starts with a dash. */
    for (int i = 1; i < *argc; i++) {
        if (g_str_equal((*argv)[i], "--")) {
            memmove(*argv + i, *argv + i + 1, (*argc - i) * sizeof(char *));
            --*argc;
            break;
        }
    }
    if (*argc - 1 < min || *argc - 1 > max) {
        cli_usage_error(*argc - 1 < min ? "too few arguments"
                                        : "too many arguments");
    }
}
