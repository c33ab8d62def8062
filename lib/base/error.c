/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base.h"

G_DEFINE_QUARK(vperf_error_quark, vperf_error)

bool vperf_fail(GError **error, int status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_propagate_error(error, g_error_new_valist(VPERF_ERROR, status, format,
                                                args));
    va_end(args);
    return false;
}
