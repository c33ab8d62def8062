/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What doctor has found, and the exit status that follows from it. */
#include <stdlib.h>

#include "../common/common.h"
#include "checks.h"

/* Of --verify: no count was wrong, but some could not be taken. */
#define EXIT_INCOMPLETE 3

static Verdict worst;

void doctor_report(Verdict verdict, const char *subject,
                   const char *format, ...)
{
    static const char *const words[] = {
        [VERDICT_OK] = "ok",
        [VERDICT_NOTE] = "note",
        [VERDICT_UNTESTED] = "UNTESTED",
        [VERDICT_PROBLEM] = "PROBLEM",
    };
    g_autofree char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    cli_print("%-9s%s: %s", words[verdict], subject, text);
    worst = MAX(worst, verdict);
}

int doctor_exit_status(void)
{
    return worst == VERDICT_PROBLEM ? EXIT_FAILURE :
           worst == VERDICT_UNTESTED ? EXIT_INCOMPLETE : EXIT_SUCCESS;
}

char *doctor_read(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    char *text;

    return g_file_get_contents(path, &text, NULL, NULL) ? g_strstrip(text)
                                                        : NULL;
}
