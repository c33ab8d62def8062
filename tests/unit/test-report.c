/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf report, on recordings whose content is known. */
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "profile/model.h"

#define HOSTILE "</script><script>=cmd()a;b\033]0;x\a\n\xff\""
#define ESCAPED "</script><script>=cmd()a;b\\x1b]0;x\\x07\\x0a\\xff\""

static const ProfileHead head = { "cycles", "count", 1000, 1 };

/* Frames are outermost first, as in "main;k:read;x:[VM exit];u:emulate". */
static void add(ProfileWriter *writer, const char *guest, const char *cpu,
                const char *program, const char *frames, unsigned times)
{
    static const char prefixes[] = "?khux";
    g_auto(GStrv) names = g_strsplit(frames, ";", -1);
    unsigned depth = g_strv_length(names);
    uint32_t labels[LABEL_COUNT] = { 0 }, stack[16];
    Context context = CONTEXT_GUEST_USER;

    for (unsigned i = 0; i < depth; i++) {
        bool has_prefix = names[i][1] == ':';

        context = has_prefix ? strchr(prefixes, *names[i]) - prefixes : 0;
        stack[depth - 1 - i] = profile_frame(writer, context,
                                             names[i] + 2 * has_prefix, "obj");
    }
    labels[LABEL_GUEST] = profile_text(writer, guest);
    labels[LABEL_CPU] = profile_text(writer, cpu);
    labels[LABEL_PROGRAM] = profile_text(writer, program);
    labels[LABEL_CONTEXT] = profile_text(writer, context_names[context]);
    while (times--) {
        profile_add(writer, labels, stack, depth, 1, head.period);
    }
}

static GByteArray *usual_recording(void)
{
    GByteArray *bytes = g_byte_array_new();
    g_autoptr(ProfileWriter) writer = profile_writer_new(&head, bytes);

    profile_set_duration(writer, 1);
    add(writer, "web", "0", "app", "main;often;hot", 40);
    add(writer, "web", "1", "app", "main;seldom;hot", 10);
    add(writer, "web", "0", "app", "main;k:schedule", 15);
    add(writer, "web", "0", "app", "main;x:[VM exit];h:schedule", 9);
    add(writer, "db", "1", "", "k:[kernel]", 25);
    add(writer, "", "1", "sshd", "u:main", 1);
    profile_note(writer, "7 samples were lost");
    profile_set_duration(writer, 2500000000);
    return bytes;
}

static char *path_of(const char *name)
{
    g_mkdir_with_parents(g_get_home_dir(), 0700);
    return g_build_filename(g_get_home_dir(), name, NULL);
}

static void store(const void *data, size_t size)
{
    g_autofree char *path = path_of(PROFILE_DEFAULT_FILE);

    g_assert_true(g_file_set_contents_full(path, data, size, 0, 0600, NULL));
}

static void store_usual(void)
{
    g_autoptr(GByteArray) bytes = usual_recording();

    store(bytes->data, bytes->len);
}

/* Its output and then its errors, with runs of spaces made one. */
static char *report(const char *arguments, int status)
{
    g_autofree char *line = g_strdup_printf("'%s' report %s", g_getenv("CLI"),
                                            arguments);
    g_autoptr(GRegex) spaces = g_regex_new(" +", 0, 0, NULL);
    g_autofree char *out = NULL, *err = NULL, *both = NULL;
    g_auto(GStrv) argv = NULL;
    int result;

    g_assert_true(g_shell_parse_argv(line, NULL, &argv, NULL));
    g_assert_true(g_spawn_sync(g_get_home_dir(), argv, NULL, 0, NULL, NULL,
                               &out, &err, &result, NULL));
    both = g_strconcat(out, err, NULL);
    g_assert_true(WIFEXITED(result));
    g_assert_cmpint(WEXITSTATUS(result), ==, status);
    g_assert_true(g_utf8_validate(both, -1, NULL));
    g_assert_null(strpbrk(both, "\033\a"));
    return g_regex_replace_literal(spaces, both, -1, 0, " ", 0, NULL);
}

static void expect(const char *arguments, int status, const char *part)
{
    g_autofree char *text = report(arguments, status);

    if (!strstr(text, part)) {
        g_error("report %s: no \"%s\" in:\n%s", arguments, part, text);
    }
}

static void test_table(void)
{
    store_usual();
    expect("", 0, "100 samples in 2.50 s, one for every 1000 cycles\n"
           "Note: 7 samples were lost\n");
    expect("", 0, " 74.00% 74 50.00% 15.00% 9.00% 0.00% web\n"
           " 25.00% 25 0.00% 25.00% 0.00% 0.00% db\n"
           " 1.00% 1 0.00% 0.00% 0.00% 1.00% [host]\n");
    expect("", 0, " 50.00% 50 web guest-user app hot obj\n <- often <- main\n"
           " 25.00% 25 db guest-kernel - [kernel] obj\n"
           " 15.00% 15 web guest-kernel app schedule obj\n <- main\n"
           " 9.00% 9 web host-kernel app schedule obj\n"
           " <- [VM exit]_[x] <- main\n");
    expect("--by CPU", 0, "CPU\n 64.00% 64 0\n 36.00% 36 1\n");
    expect("--by function", 0, " 9.00% 9 schedule_[hk] obj\n");
    expect("--rows 2", 0, "3 more rows");
    expect("--guest db", 0, "25 samples");
    expect("--guest dbb", 1, "no sample of guest \"dbb\"");
    expect("--by cpus", 2, "--by takes");
    expect("--html --folded", 2, "only one");
}

static void test_folded_and_pprof(void)
{
    static const char folded[] =
        "[host];sshd;main_[hu] 1\n"
        "db;[kernel]_[k] 25\n"
        "web;app;main;[VM exit]_[x];schedule_[hk] 9\n"
        "web;app;main;often;hot 40\n"
        "web;app;main;schedule_[k] 15\n"
        "web;app;main;seldom;hot 10\n";
    g_autofree char *direct = NULL, *converted = NULL;

    store_usual();
    direct = report("--folded", 0);
    g_assert_cmpstr(direct, ==, folded);
    expect("--pprof -o out.pb.gz", 0, "");
    converted = report("--folded out.pb.gz", 0);
    g_assert_cmpstr(converted, ==, folded);
    expect("out.pb.gz", 0, "2.50 s, one for every 1000 cycles\nNote: 7");
    expect("--pprof -o /dev/full", 1, "No space left");
}

/* In whichever order they come, and however far they are alike. */
static void test_stacks_within_stacks(void)
{
    static const char *const stacks[][2] = {
        { "", "aa;bb;cc" }, { "", "aa;bb" }, { "", "aa;dd;cc" }, { "pp", "aa" },
    };

    for (unsigned first = 0; first < G_N_ELEMENTS(stacks); first++) {
        g_autoptr(GByteArray) bytes = g_byte_array_new();
        g_autoptr(ProfileWriter) writer = profile_writer_new(&head, bytes);
        g_autofree char *folded = NULL;

        for (unsigned i = first; i < first + G_N_ELEMENTS(stacks); i++) {
            unsigned n = i % G_N_ELEMENTS(stacks);

            add(writer, "web", "0", stacks[n][0], stacks[n][1], n + 1);
            add(writer, "web", "1", stacks[n][0], stacks[n][1], 10);
        }
        store(bytes->data, bytes->len);
        folded = report("--folded", 0);
        g_assert_cmpstr(folded, ==, "web;aa;bb 12\nweb;aa;bb;cc 11\n"
                                    "web;aa;dd;cc 13\nweb;pp;aa 14\n");
    }
}

static void test_hostile_names(void)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(ProfileWriter) writer = profile_writer_new(&head, bytes);
    uint32_t text = profile_text(writer, HOSTILE);
    uint32_t labels[LABEL_COUNT] = {
        [LABEL_GUEST] = text,
        [LABEL_PROGRAM] = profile_text(writer, "p_[hk]"),
        [LABEL_CONTEXT] = profile_text(writer, "guest-user"),
    };
    uint32_t stack[] = {
        profile_frame(writer, CONTEXT_GUEST_USER, HOSTILE, HOSTILE),
        profile_frame(writer, CONTEXT_GUEST_USER, "f_[hk]", ""),
    };
    g_autofree char *html = NULL;
    g_auto(GStrv) scripts = NULL;

    profile_add(writer, labels, stack, 2, 1, 1);
    profile_note(writer, HOSTILE);
    g_assert_null(memmem(bytes->data, bytes->len, "\033]", 2));
    store(bytes->data, bytes->len);

    expect("", 0, ESCAPED " guest-user p_[hk] " ESCAPED " " ESCAPED "\n");
    expect("--folded", 0, "\\xff\";p_\\x5bhk];f_\\x5bhk];</script><script>"
           "=cmd()a\\x3bb\\x1b]0\\x3bx\\x07\\x0a\\xff\" 1\n");
    html = report("--html", 0);
    g_assert_nonnull(strstr(html, "\"\\u003c/script\\u003e"));
    /* The data, d3 and our own. */
    scripts = g_strsplit(html, "</script", -1);
    g_assert_cmpuint(g_strv_length(scripts), ==, 3 + 1);

    /* Nor is a file from elsewhere trusted. */
    memcpy(memmem(bytes->data, bytes->len, "\\x1b", 4), "\033[2J", 4);
    store(bytes->data, bytes->len);
    expect("", 0, "a;b\\x1b[2J");
}

static void test_bad_files(void)
{
    g_autoptr(GByteArray) bytes = usual_recording();

    store(bytes->data, bytes->len - 2);
    expect("", 0, "100 samples");
    expect("", 0, "is cut short");
    store("", 0);
    expect("", 1, "not a recording");
    store("PERFILE2h\0\0\0\0\0\0\0", 16);
    expect("", 1, "not a recording");
    expect("missing", 1, "cannot read missing: No such file");
    expect(".", 1, "cannot read .: Is a directory");
}

static void test_unfinished(void)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(ProfileWriter) writer = profile_writer_new(&head, bytes);
    g_autofree char *finished = NULL;

    profile_set_unfinished(writer, true);
    add(writer, "web", "0", "app", "main", 3);
    store(bytes->data, bytes->len);
    expect("", 0, "Note: the recording is unfinished");
    expect("--folded", 0, "web;app;main 3\nvirtio-perf: the recording is unf");
    expect("--pprof -o out.pb.gz", 0, "unfinished");
    expect("out.pb.gz", 0, "Note: the recording is unfinished");

    profile_set_unfinished(writer, false);
    store(bytes->data, bytes->len);
    finished = report("", 0);
    g_assert_null(strstr(finished, "unfinished"));
}

static void test_output_is_input(void)
{
    g_autofree char *path = path_of(PROFILE_DEFAULT_FILE);
    g_autofree char *alias = path_of("alias");

    store_usual();
    g_assert_no_errno(link(path, alias));
    expect("--folded -o " PROFILE_DEFAULT_FILE, 2, "the recording itself");
    expect("--pprof -o alias " PROFILE_DEFAULT_FILE, 2, "the recording itself");
    expect("", 0, "100 samples");
}

/* What a crash leaves has every sample before the cut. */
static void test_every_prefix(void)
{
    g_autoptr(GByteArray) bytes = usual_recording();
    g_autofree char *path = path_of(PROFILE_DEFAULT_FILE);
    uint64_t count = 0;

    for (unsigned size = 200; size <= bytes->len; size++) {
        g_autoptr(Profile) profile = NULL;

        store(bytes->data, size);
        profile = profile_read(open(path, O_RDONLY), NULL);
        g_assert_nonnull(profile);
        g_assert_cmpuint(profile_count(profile) - count, <=, 1);
        count = profile_count(profile);
    }
    g_assert_cmpuint(count, ==, 100);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, G_TEST_OPTION_ISOLATE_DIRS, NULL);
    g_test_add_func("/report/table", test_table);
    g_test_add_func("/report/folded-and-pprof", test_folded_and_pprof);
    g_test_add_func("/report/stacks-within-stacks", test_stacks_within_stacks);
    g_test_add_func("/report/hostile-names", test_hostile_names);
    g_test_add_func("/report/bad-files", test_bad_files);
    g_test_add_func("/report/unfinished", test_unfinished);
    g_test_add_func("/report/output-is-input", test_output_is_input);
    g_test_add_func("/report/every-prefix", test_every_prefix);
    return g_test_run();
}
