/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a QEMU is called. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "guests.h"
#include "internal.h"

/* As long as libvirt allows; a name is repeated in every line of output. */
#define MAX_NAME_BYTES 255

/* Takes text up to a comma from *cursor. QEMU writes a comma as two. */
static char *take_parameter(const char **cursor)
{
    GString *parameter = g_string_new(NULL);
    const char *text = *cursor;

    for (; *text; text++) {
        if (*text == ',') {
            text++;
            if (*text != ',') {
                break;
            }
        }
        g_string_append_c(parameter, *text);
    }
    *cursor = text;
    return g_string_free(parameter, FALSE);
}

/* -name [guest=]NAME[,process=...][,debug-threads=...] */
static void parse_name(Vm *vm, const char *option)
{
    for (bool first = true; *option; first = false) {
        bool has_key = option[strcspn(option, "=,")] == '=';
        g_autofree char *parameter = take_parameter(&option);
        const char *name = NULL;

        if (g_str_has_prefix(parameter, "guest=")) {
            name = parameter + strlen("guest=");
        } else if (first && !has_key) {
            name = parameter;
        }
        if (name && *name) {
            g_free(vm->name);
            vm->name = g_strndup(name, MAX_NAME_BYTES);
        }
    }
}

static bool is_option(const char *word, const char *option)
{
    return word && word[0] == '-' &&
           g_str_equal(word + 1 + (word[1] == '-'), option);
}

void vm_read_identity(Vm *vm, int directory)
{
    int fd = openat(directory, "cmdline", O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    g_autofree char *previous = NULL;
    char *word = NULL;
    size_t size = 0;

    if (!file) {
        return;
    }
    while (getdelim(&word, &size, '\0', file) > 0) {
        if (is_option(previous, "name")) {
            parse_name(vm, word);
        } else if (is_option(previous, "uuid") &&
                   g_uuid_string_is_valid(word)) {
            g_free(vm->uuid);
            vm->uuid = g_ascii_strdown(word, -1);
        }
        g_free(previous);
        previous = g_strdup(word);
    }
    free(word);
    fclose(file);
}

char *vm_label(const Vm *vm)
{
    return vm->name || vm->uuid ? g_strdup(vm->name ?: vm->uuid) :
                                  g_strdup_printf("pid:%d", vm->pid);
}

bool vm_is_wanted(const Vm *vm, char *const *wanted)
{
    for (char *const *word = wanted; *word; word++) {
        if (guest_goes_by(*word, vm->pid, vm->name, vm->uuid)) {
            return true;
        }
    }
    return !*wanted;
}
