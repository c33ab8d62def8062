/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Output that is safe on a terminal, whoever wrote its text. */
#include <stdio.h>

#include "common.h"

char *cli_printable(const char *text)
{
    GString *result = g_string_new(NULL);

    while (*text) {
        gunichar c = g_utf8_get_char_validated(text, -1);

        /* Not "graph": controls, line separators and overrides of direction. */
        if (c == ' ' || (g_unichar_validate(c) && g_unichar_isgraph(c) &&
                         !g_unichar_isspace(c))) {
            g_string_append_unichar(result, c);
            text = g_utf8_next_char(text);
        } else {
            g_string_append_printf(result, "\\x%02x", (guchar)text[0]);
            text++;
        }
    }
    return g_string_free(result, FALSE);
}

unsigned cli_text_width(const char *text, size_t size)
{
    unsigned width = 0;

    for (const char *at = text; at < text + size; at = g_utf8_next_char(at)) {
        gunichar c = g_utf8_get_char(at);

        width += g_unichar_iszerowidth(c) ? 0 : 1 + g_unichar_iswide(c);
    }
    return width;
}

char *cli_json_as_ascii(const char *json)
{
    g_autofree char *valid = g_utf8_make_valid(json, -1);
    g_autofree gunichar2 *units = g_utf8_to_utf16(valid, -1, NULL, NULL, NULL);
    GString *result = g_string_new(NULL);

    for (const gunichar2 *unit = units; *unit; unit++) {
        if (*unit == '\n' || (*unit >= ' ' && *unit <= '~')) {
            g_string_append_c(result, *unit);
        } else {
            g_string_append_printf(result, "\\u%04x", *unit);
        }
    }
    return g_string_free(result, FALSE);
}

static void print_line(FILE *stream, const char *prefix, const char *text)
{
    g_autofree char *printable = cli_printable(text);

    fprintf(stream, "%s%s\n", prefix, printable);
}

void cli_print(const char *format, ...)
{
    g_autofree char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    print_line(stdout, "", text);
}

void cli_error(const char *format, ...)
{
    g_autofree char *text = NULL;
    va_list arguments;

    fflush(stdout);
    va_start(arguments, format);
    text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    print_line(stderr, "virtio-perf: ", text);
}
