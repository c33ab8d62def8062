/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Each report reaches its reader whole, and at once. */
#include <errno.h>

#include "../common/common.h"
#include "output.h"

bool output_write(const GString *text, FILE *file, const char *path)
{
    if (fputs(text->str, file) >= 0 && !fflush(file)) {
        return true;
    }
    if (errno != EPIPE) {
        cli_error("cannot write %s: %s", path ?: "the output",
                  g_strerror(errno));
    }
    clearerr(file);
    return false;
}
