/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Kernel symbols from a file, and this process's own from /proc. */
#include <string.h>
#include <unistd.h>

#include "symbols/symbols.h"

#define KERNEL 0xffff800080000000

/* Not a real process's. */
#define CHILD 0x7ffffff0

static Symtab *read_kallsyms(const char *text, GError **error)
{
    g_autofree char *path = g_build_filename(g_get_home_dir(), "k", NULL);
    g_autoptr(Symtab) symtab = symtab_new(SYMTAB_KERNEL, true);

    g_mkdir_with_parents(g_get_home_dir(), 0700);
    g_assert_true(g_file_set_contents(path, text, -1, NULL));
    return symtab_read_kallsyms(symtab, path, error) ? g_steal_pointer(&symtab)
                                                     : NULL;
}

static void test_kallsyms(void)
{
    g_autoptr(Symtab) symtab = read_kallsyms(
        "\xef\xbb\xbf" "ffff800080000100 T second\r\n\r\n"
        "ffff800080000100 T __second\r\n"
        "ffff800080000180 d data\r\n"
        "FFFF800080000000 t first\r\n"
        "ffff800090000000 t run\t[kvm]", NULL);

    g_assert_cmpstr(symtab_find(symtab, KERNEL - 1)->name, ==, "[kernel]");
    g_assert_cmpstr(symtab_find(symtab, KERNEL + 0xff)->name, ==, "first");
    g_assert_cmpstr(symtab_find(symtab, KERNEL + 0x190)->name, ==, "second");
    g_assert_cmpstr(symtab_find(symtab, KERNEL + 0x800000)->name, ==,
                    "[kernel]");
    g_assert_cmpstr(symtab_find(symtab, KERNEL + 0x10000000)->object, ==,
                    "kvm");
}

static void expect_refusal(const char *text, const char *part)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(read_kallsyms(text, &error));
    g_assert_nonnull(strstr(error->message, part));
}

static void test_bad_kallsyms(void)
{
    expect_refusal("0000000000000000 T hidden\n", "as root");
    expect_refusal("", "no function's address");
    expect_refusal("ffff800080000000 T a\n\x7f" "ELF\n", "line 2 is not");
    expect_refusal("ffff800080000000 T\n", "line 1 is not");
}

static void test_demangling(void)
{
    g_autofree char *name = symbol_name(&(Symbol) { .name = "_ZN2ns1fEi" });
    g_autofree char *plain = symbol_name(&(Symbol) { .name = "i" });

    g_assert_cmpstr(name, ==, "ns::f");
    g_assert_cmpstr(plain, ==, "i");
}

static const char *name_at(Tasks *tasks, pid_t pid, uint64_t address)
{
    Symbol *symbol;

    g_assert_cmpuint(tasks_resolve(tasks, pid, &address, 1, &symbol), ==, 1);
    return symbol->name;
}

static void test_chain(void)
{
    g_autoptr(Tasks) tasks = tasks_new(read_kallsyms(
        "ffff800080000000 t first\nffff800080000100 T second\n", NULL));
    const uint64_t chain[] = {
        PERF_CONTEXT_KERNEL, KERNEL + 0x100, KERNEL + 0x100,
        PERF_CONTEXT_USER, (uintptr_t)test_chain, (uintptr_t)g_strsplit + 1,
        0x10, (uintptr_t)test_chain,
    };
    Symbol *symbols[G_N_ELEMENTS(chain)];

    g_assert_cmpuint(tasks_resolve(tasks, getpid(), chain, G_N_ELEMENTS(chain),
                                   symbols), ==, 4);
    g_assert_cmpstr(symbols[0]->name, ==, "second");
    g_assert_cmpstr(symbols[1]->name, ==, "first");
    g_assert_cmpstr(symbols[2]->name, ==, "test_chain");
    g_assert_cmpstr(symbols[2]->object, ==, "test-symbols");
    g_assert_cmpstr(symbols[3]->name, ==, "g_strsplit");
    g_assert_true(symbols[1]->in_kernel && !symbols[2]->in_kernel);
}

static void test_task_that_has_gone(void)
{
    g_autoptr(Tasks) tasks = tasks_new(symtab_new(SYMTAB_KERNEL, true));
    struct {
        struct perf_event_header header;
        uint32_t pid, parent_pid, tid, parent_tid;
    } task = { { PERF_RECORD_FORK }, CHILD, getpid(), CHILD, getpid() };
    struct {
        struct perf_event_header header;
        uint32_t pid, tid;
        char name[8];
    } exec = {
        { PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC }, CHILD, CHILD, "other"
    };
    uint64_t address = (uintptr_t)test_chain;

    tasks_update(tasks, &task.header);
    g_assert_cmpstr(tasks_name(tasks, CHILD), ==, "test-symbols");
    g_assert_cmpstr(name_at(tasks, CHILD, address), ==, "test_chain");
    tasks_update(tasks, &exec.header);
    g_assert_cmpstr(name_at(tasks, CHILD, address), ==, "[unknown]");

    task.header.type = PERF_RECORD_EXIT;
    tasks_update(tasks, &task.header);
    tasks_sweep(tasks);
    g_assert_cmpstr(tasks_name(tasks, CHILD), ==, "other");
    tasks_sweep(tasks);
    g_assert_cmpstr(tasks_name(tasks, CHILD), ==, "");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, G_TEST_OPTION_ISOLATE_DIRS, NULL);
    g_test_add_func("/symbols/kallsyms", test_kallsyms);
    g_test_add_func("/symbols/bad-kallsyms", test_bad_kallsyms);
    g_test_add_func("/symbols/demangling", test_demangling);
    g_test_add_func("/symbols/chain", test_chain);
    g_test_add_func("/symbols/task-that-has-gone", test_task_that_has_gone);
    return g_test_run();
}
