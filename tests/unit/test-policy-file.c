/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Policy files as people mistype and save them. */
#include <sys/stat.h>
#include <unistd.h>

#include "policy-helpers.h"

#define RAW "[raw a]\nmodel = " INTEL "\n"

static void test_mistakes(void)
{
    static const struct {
        const char *text;
        unsigned line;
        const char *cause;
    } cases[] = {
        { "[event]", 1, "unknown section [event]" },
        { "[events", 1, "ends with \"]\"" },
        { "[events x]", 1, "takes no name" },
        { "allow = *", 1, "in no section" },
        { "[events]\n\ndney = *", 3, "unknown key \"dney\"" },
        { "[events]\ndeny = cylces", 2, "\"cylces\" matches no known event" },
        { "[events]\ndeny = LLC", 2, "write \"LLC*\"" },
        { "[events]\ndeny = cycles branches", 2, "has a space" },
        { "[events]\ndeny = cycles\n; branches", 3, "on one line" },
        { "[events]\nallow = cycles #; *", 2, "comment needs a line" },
        { "[events]\nallow = \"cycles\"", 2, "no quotation marks" },
        { "[events]\nallow = r3c", 2, "[raw NAME]" },
        { "[events]\ndeny = *\nDENY =", 3, "already set on line 2" },
        { "[events]\ndeny = *\n[Events]", 3, "already on line 1" },
        { "[events]\n# a\rdeny = *", 2, "control character 0x0d" },
        { "[events]\ndeny = LLC\xe2\x80\x93*", 2, "column 11 is not ASCII" },
        { "[scope]\nhypervisor = no", 2, "true or false" },
        { "[limits]\ncounters = 65", 2, "from 1 to 64" },
        { "[limits]\ncounters = -1", 2, "from 1 to 64" },
        { "[limits]\ndescriptors = 4,096", 2, "digits alone" },
        { "[limits]\ndescriptors = 4294967297", 2, "from 1 to" },
        { "[raw]", 1, "needs a name" },
        { "[raw a]\nconfig = 0x3c", 1, "\"model\"" },
        { "[raw a]\nmodel = ;\nconfig = 0\nmask = 0", 2, "\"model\"" },
        { "[raw a]\nmodel = " INTEL "-4", 2, "no stepping" },
        { "[raw a]\nmodel = any\nconfig = 0x3c", 2, "name the models" },
        { RAW, 1, "either \"config\" or \"events\"" },
        { RAW "config = 11", 3, "starts with 0x" },
        { RAW "config = 0x20003c", 3, "any-thread" },
        { RAW "config = 0x1a3\nmask = 0xff", 4, "leaves out bits 0x100" },
        { RAW "config = 0x3c\nmay-set = any", 4, "never set \"any\"" },
        { RAW "config = 0x3c\nmask = 0xffffff\nmay-set = inv", 4, "(inv)" },
        { "[tracepoint kvm:*]\nfields =", 1, "one tracepoint's name" },
        { "[tracepoint a:b]", 1, "needs \"fields\"" },
        { "[tracepoint a:b]\nfields = *", 2, "in full" },
        { "[tracepoint a:b]\nfields = common_pid", 2, "host's task" },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_refused(cases[i].text, cases[i].line, cases[i].cause);
    }
}

static void test_spellings(void)
{
    g_autoptr(VPerfPolicy) clean =
        parse("[events]\nallow = cycles; LLC-*\ndeny = LLC-loads\n");
    g_autoptr(VPerfPolicy) other =
        parse("\xef\xbb\xbf# caf\xe9\r\n [ EVENTS ]\r\n\r\n"
              "\tAllow=CPU-CYCLES,llc-*,\r\nDENY = llc-read ;");
    g_autofree char *expected = vperf_policy_describe(clean);
    g_autofree char *actual = vperf_policy_describe(other);

    g_assert_cmpstr(actual, ==, expected);
}

static void test_too_many(void)
{
    g_autoptr(GString) items = g_string_new("[events]\ndeny = ");
    g_autoptr(GString) sections = g_string_new(NULL);

    for (unsigned i = 0; i < 2000; i++) {
        g_string_append(items, "*;");
        g_string_append_printf(sections, "[raw r%u]\n", i);
    }
    assert_refused(items->str, 2, "more than 256 items");
    assert_refused(sections->str, 1025, "more than 1024 sections");
}

static void assert_unreadable(const char *path, const char *cause)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(vperf_policy_load(path, &error));
    assert_contains(error->message, path);
    assert_contains(error->message, cause);
}

static void test_not_policies(void)
{
    g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(directory, "p.conf", NULL);

    assert_unreadable(directory, "regular file");
    assert_unreadable("/dev/zero", "regular file");
    assert_unreadable(path, "No such file");

    g_assert_no_errno(mkfifo(path, 0600));
    assert_unreadable(path, "regular file");
    g_assert_no_errno(unlink(path));

    g_assert_true(g_file_set_contents(path, "\xff\xfe[\0e\0", 6, NULL));
    assert_unreadable(path, "UTF-16");
    g_assert_no_errno(truncate(path, VPERF_CONFIG_MAX_SIZE));
    assert_unreadable(path, "UTF-16");
    g_assert_no_errno(truncate(path, VPERF_CONFIG_MAX_SIZE + 1));
    assert_unreadable(path, "over 1 MiB");

    g_assert_no_errno(unlink(path));
    g_assert_no_errno(rmdir(directory));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/policy-file/mistakes", test_mistakes);
    g_test_add_func("/policy-file/spellings", test_spellings);
    g_test_add_func("/policy-file/too-many", test_too_many);
    g_test_add_func("/policy-file/not-policies", test_not_policies);
    return g_test_run();
}
