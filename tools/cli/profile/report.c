/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf report */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common/common.h"
#include "profile.h"
#include "report.h"

#define DEFAULT_COLUMNS "guest,context,program,function"
#define DEFAULT_ROWS 30
#define UNFINISHED "the recording is unfinished: \"record\" was killed, " \
                   "could not write, or is still running"

static unsigned parse_columns(const char *list)
{
    g_auto(GStrv) words = g_strsplit(list, ",", -1);
    unsigned columns = 0;

    for (char **word = words; *word; word++) {
        unsigned column = 0;

        g_strstrip(*word);
        while (column < LABEL_COUNT &&
               g_ascii_strcasecmp(*word, label_names[column])) {
            column++;
        }
        if (column == COLUMN_FUNCTION &&
            g_ascii_strcasecmp(*word, "function")) {
            columns = 0;
            break;
        }
        columns |= 1 << column;
    }
    if (!columns) {
        cli_usage_error("--by takes some of guest, vcpu, cpu, context, program "
                        "and function, with commas between");
    }
    return columns;
}

static bool is_same_file(int fd, const char *path)
{
    struct stat first, second;

    return !fstat(fd, &first) && !stat(path, &second) &&
           S_ISREG(first.st_mode) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static Profile *load(const char *path, const char *output)
{
    int fd = g_str_equal(path, "-") ? STDIN_FILENO
                                    : open(path, O_RDONLY | O_CLOEXEC);
    g_autoptr(GError) error = NULL;
    Profile *profile;

    if (fd >= 0 && output && is_same_file(fd, output)) {
        cli_usage_error("-o names the recording itself; give another file");
    }
    profile = fd < 0 ? NULL : profile_read(fd, &error);
    if (!profile) {
        cli_error("cannot read %s: %s", path,
                  error ? error->message : g_strerror(errno));
    } else if (profile->cut_short) {
        cli_error("%s is cut short; this is the part that is whole", path);
    }
    return profile;
}

static bool keep_guests(Profile *profile, char **names)
{
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);

    for (unsigned i = profile->samples->len; i--;) {
        const char *guest = sample_guest(profile->samples->pdata[i]);

        if (g_strv_contains((const char *const *)names, guest)) {
            g_hash_table_add(present, (void *)guest);
        } else {
            g_ptr_array_remove_index_fast(profile->samples, i);
        }
    }
    for (; *names; names++) {
        if (!g_hash_table_contains(present, *names)) {
            cli_error("the recording has no sample of guest \"%s\"; leave out "
                      "--guest to see which it has", *names);
            return false;
        }
    }
    return true;
}

int cli_report(int argc, char **argv)
{
    gboolean folded = false, html = false, pprof = false;
    g_autofree char *output = NULL;
    g_autofree char *by = NULL;
    g_auto(GStrv) guests = NULL;
    int rows = DEFAULT_ROWS;
    const GOptionEntry options[] = {
        { "folded", 0, 0, G_OPTION_ARG_NONE, &folded, "Print folded stacks" },
        { "html", 0, 0, G_OPTION_ARG_NONE, &html,
          "Print a flame graph, as one web page" },
        { "pprof", 0, 0, G_OPTION_ARG_NONE, &pprof,
          "Print a compressed pprof profile" },
        { "output", 'o', 0, G_OPTION_ARG_FILENAME, &output,
          "Print to this file", "OUT" },
        { "guest", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &guests,
          "Only this guest; may be repeated", "NAME" },
        { "by", 0, 0, G_OPTION_ARG_STRING, &by,
          "The table's columns (" DEFAULT_COLUMNS "; also vcpu, cpu)", "LIST" },
        { "rows", 0, 0, G_OPTION_ARG_INT, &rows,
          "The table's length (" G_STRINGIFY(DEFAULT_ROWS) "; 0 for all)",
          "N" },
        { NULL }
    };
    g_autoptr(Profile) profile = NULL;
    unsigned columns;
    int forms;

    cli_parse(&argc, &argv, options, 0, 1);
    forms = folded + html + pprof;
    if (forms > 1) {
        cli_usage_error("give only one of --folded, --html and --pprof");
    }
    if (forms && (by || rows != DEFAULT_ROWS)) {
        cli_usage_error("--by and --rows are for the table only");
    }
    if (rows < 0) {
        cli_usage_error("--rows cannot be negative");
    }
    if ((html || pprof) && !output && isatty(STDOUT_FILENO)) {
        cli_usage_error("this output is not for a terminal; give -o OUT");
    }
    columns = parse_columns(by ?: DEFAULT_COLUMNS);

    profile = load(argc > 1 ? argv[1] : PROFILE_DEFAULT_FILE, output);
    if (!profile || (guests && !keep_guests(profile, guests))) {
        return EXIT_FAILURE;
    }
    if (profile->is_unfinished) {
        /* As a note, it stays with a flame graph or a converted file. */
        g_ptr_array_add(profile->notes, (void *)UNFINISHED);
        if (forms) {
            cli_error(UNFINISHED);
        }
    }
    if (output && !freopen(output, "we", stdout)) {
        cli_error("cannot write %s: %s", output, g_strerror(errno));
        exit(EXIT_FAILURE);
    }
    if (folded) {
        report_folded(profile);
    } else if (html) {
        report_html(profile);
    } else if (pprof) {
        report_pprof(profile);
    } else {
        report_table(profile, columns, rows ?: G_MAXUINT);
    }
    return EXIT_SUCCESS;
}
