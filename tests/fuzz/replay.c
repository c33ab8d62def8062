/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Runs a fuzz target on each file of a directory, with any compiler. */
#include <glib.h>
#include <string.h>

#include "fuzz.h"

#pragma weak LLVMFuzzerInitialize

static void replay_file(const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *content = NULL;
    g_autofree uint8_t *data = NULL;
    gsize size;

    g_test_message("%s", path);
    g_file_get_contents(path, &content, &size, &error);
    g_assert_no_error(error);

    /* Without GLib's final NUL, so that reading past the end shows. */
    data = g_malloc(MAX(size, 1));
    memcpy(data, content, size);
    LLVMFuzzerTestOneInput(data, size);
}

static void replay_directory(const void *directory)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GDir) corpus = g_dir_open(directory, 0, &error);
    unsigned inputs = 0;
    const char *name;

    g_assert_no_error(error);
    while ((name = g_dir_read_name(corpus))) {
        g_autofree char *path = g_build_filename(directory, name, NULL);

        replay_file(path);
        inputs++;
    }
    g_assert_cmpuint(inputs, >, 0);
}

int main(int argc, char **argv)
{
    g_autofree char *program = g_path_get_basename(argv[0]);
    g_autofree char *test = g_strdup_printf("/%s/corpus", program);

    g_test_init(&argc, &argv, NULL);
    if (argc != 2) {
        g_printerr("usage: %s DIRECTORY\n", program);
        return 2;
    }
    if (LLVMFuzzerInitialize) {
        LLVMFuzzerInitialize(&argc, &argv);
    }
    g_test_add_data_func(test, argv[1], replay_directory);
    return g_test_run();
}
