/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Starts QEMU for a virtio-perf qtest, and looks at it from the host. */
#include "qemu/osdep.h"
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "hw/virtio/perf-lib/control/control.h"
#include "qapi/error.h"
#include "qemu/units.h"
#include "qobject/qjson.h"
#include "qobject/qlist.h"
#include "libqos/generic-pcihost.h"
#include "libqos/pci-pc.h"
#include "virtio-perf-broker.h"

#define DOUBLE_VARIABLE "QTEST_HOST_PMU_DOUBLE"
#define PERF_FILE "anon_inode:[perf_event]"
#define DEVICE_SLOT 4

typedef struct PerfTest {
    void (*run)(PerfVm *vm);
    PerfSetup setup;
    const PerfLayout *layout;
} PerfTest;

static const PerfLayout layouts[] = {
    { "split" },
    { "packed", .packed = true },
    { "scattered", .scattered = true },
    { "indirect", .indirect = true, .scattered = true },
    { "packed-indirect", .packed = true, .indirect = true, .scattered = true },
    { "iommu", .indirect = true, .scattered = true, .iommu = true },
};

bool perf_is_x86(void)
{
    return g_str_equal(qtest_get_arch(), "x86_64");
}

static void write_file(PerfVm *vm, const char *name, const void *data,
                       size_t size)
{
    g_autofree char *path = g_build_filename(vm->directory, name, NULL);

    g_assert_true(g_file_set_contents(path, data, size, NULL));
}

static char *read_file(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    char *text;

    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

unsigned perf_count_lines(PerfVm *vm, const char *file, const char *pattern)
{
    g_autofree char *text = read_file(vm->directory, file);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    unsigned count = 0;

    for (char **line = lines; *line; line++) {
        count += **line && g_pattern_match_simple(pattern, *line);
    }
    return count;
}

unsigned perf_count_descriptors(PerfVm *vm)
{
    g_autofree char *fds = g_strdup_printf("/proc/%d/fd", qtest_pid(vm->qts));
    g_autoptr(GDir) dir = g_dir_open(fds, 0, NULL);
    unsigned count = 0;
    const char *name;

    g_assert_nonnull(dir);
    while ((name = g_dir_read_name(dir))) {
        g_autofree char *path = g_build_filename(fds, name, NULL);
        g_autofree char *target = g_file_read_link(path, NULL);

        count += !g_strcmp0(target, PERF_FILE);
    }
    return count;
}

unsigned perf_mapped_kib(PerfVm *vm)
{
    g_autofree char *proc = g_strdup_printf("/proc/%d", qtest_pid(vm->qts));
    g_autofree char *maps = read_file(proc, "maps");
    g_auto(GStrv) lines = g_strsplit(maps, "\n", -1);
    uint64_t start, end, total = 0;

    for (char **line = lines; *line; line++) {
        if (g_str_has_suffix(*line, PERF_FILE) &&
            sscanf(*line, "%" SCNx64 "-%" SCNx64, &start, &end) == 2) {
            total += end - start;
        }
    }
    return total / KiB;
}

pid_t perf_vcpu_thread(PerfVm *vm, unsigned vcpu)
{
    g_autoptr(QDict) reply = qtest_qmp(vm->qts,
                                       "{ 'execute': 'query-cpus-fast' }");
    const QListEntry *entry;

    QLIST_FOREACH_ENTRY(qdict_get_qlist(reply, "return"), entry) {
        QDict *cpu = qobject_to(QDict, entry->value);

        if (qdict_get_int(cpu, "cpu-index") == vcpu) {
            return qdict_get_int(cpu, "thread-id");
        }
    }
    g_assert_not_reached();
}

QDict *perf_query(PerfVm *vm)
{
    return qtest_qmp_assert_success_ref(vm->qts,
                                        "{ 'execute': 'query-virtio-perf' }");
}

int64_t perf_total(PerfVm *vm, const char *name)
{
    g_autoptr(QDict) info = perf_query(vm);

    return qdict_get_int(qdict_get_qdict(info, "totals"), name);
}

void perf_write_policy(PerfVm *vm, const char *policy)
{
    write_file(vm, "policy.conf", policy, strlen(policy));
}

void perf_load_policy(PerfVm *vm, const char *policy)
{
    g_autofree char *path = g_strconcat(vm->directory, "/policy.conf", NULL);

    perf_write_policy(vm, policy);
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'virtio-perf-load-policy', "
                             "'arguments': { 'file': %s } }", path);
}

/* The first may be served early in the same turn of the loop. */
void perf_settle(PerfVm *vm)
{
    qtest_readb(vm->qts, perf_ram_start());
    qtest_readb(vm->qts, perf_ram_start());
}

int perf_connect_control(QTestState *qts)
{
    g_autofree char *prefix = g_strdup_printf("@" VPERF_CONTROL_PREFIX "%d/",
                                              qtest_pid(qts));
    g_autofree char *sockets = read_file("/proc/net", "unix");
    char *name = strstr(sockets, prefix);
    struct sockaddr_un address;
    socklen_t size;
    int fd;

    if (!name) {
        return -1;
    }
    fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    size = vperf_control_address(&address, strsep(&name, "\n") + 1);
    g_assert_no_errno(connect(fd, (struct sockaddr *)&address, size));
    return fd;
}

QDict *perf_ask_control(int connection, const char *request, int *stream)
{
    g_autofree char *reply = g_malloc0(VPERF_CONTROL_MAX_REPLY + 1);
    PerfRights rights;
    struct msghdr message = {
        .msg_iov = &(struct iovec) { reply, VPERF_CONTROL_MAX_REPLY },
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = sizeof(rights),
    };

    g_assert_no_errno(send(connection, request, strlen(request), 0));
    g_assert_no_errno(recvmsg(connection, &message, MSG_CMSG_CLOEXEC));
    close(connection);
    if (message.msg_controllen) {
        g_assert_nonnull(stream);
        memcpy(stream, rights.space + CMSG_LEN(0), sizeof(*stream));
    } else if (stream) {
        *stream = -1;
    }
    return qobject_to(QDict, qobject_from_json(reply, &error_abort));
}

/* QEMU inherits it. */
static void set_environment(PerfVm *vm, const PerfSetup *setup, bool on)
{
    g_autofree char *for_double = g_strdup_printf(
        "LD_PRELOAD=%s\nHOST_PMU_LOG=%s/pmu.log\nHOST_PMU_SLOTS=%d\n",
        getenv(DOUBLE_VARIABLE) ?: "", vm->directory, PERF_SLOTS);
    g_autofree char *settings = g_strconcat(setup->pmu ? for_double : "",
                                            setup->variable, NULL);
    g_auto(GStrv) lines = g_strsplit(settings, "\n", -1);

    for (char **line = lines; *line && **line; line++) {
        g_auto(GStrv) words = g_strsplit(*line, "=", 2);

        if (on) {
            g_setenv(words[0], words[1], true);
        } else {
            g_unsetenv(words[0]);
        }
    }
}

static void show_log(void *opaque)
{
    PerfVm *vm = opaque;
    g_autofree char *log = read_file(vm->directory, "qemu.log");

    fprintf(stderr, "QEMU's log:\n%sThe last reason: %.*s\n", log,
            VIRTIO_PERF_REASON_SIZE,
            vm->response.status ? vm->response.reason : "");
}

static void add_device(PerfVm *vm, const PerfSetup *setup, GString *args)
{
    g_string_append_printf(args, " -device virtio-perf-pci,id=perf0,addr=%d",
                           DEVICE_SLOT);
    if (vm->layout->packed) {
        g_string_append(args, ",packed=on");
    }
    if (vm->layout->iommu) {
        g_string_append(args, ",iommu_platform=on");
    }
    if (setup->broker_model) {
        g_autofree char *path = g_strconcat(vm->directory, "/broker", NULL);

        vm->broker = perf_broker_start(path, setup->broker_model);
        g_string_append_printf(args, ",broker=%s", path);
    } else if (!setup->kvm) {
        g_string_append(args, ",broker=");
    }
    if (setup->policy) {
        perf_write_policy(vm, setup->policy);
        g_string_append_printf(args, ",policy=%s/policy.conf", vm->directory);
    }
    if (setup->properties) {
        g_string_append_printf(args, ",%s", setup->properties);
    }
}

/* Writes QEMU's files, and returns its arguments, which end with the device. */
static GString *prepare(PerfVm *vm, const PerfSetup *setup)
{
    GString *args = g_string_new(perf_is_x86() ? "-M q35" : "-M virt -cpu max");
    g_autofree uint8_t *firmware = perf_new_firmware(setup);

    vm->directory = g_dir_make_tmp("virtio-perf-XXXXXX", NULL);
    g_assert_nonnull(vm->directory);
    write_file(vm, "firmware", firmware, PERF_FIRMWARE_SIZE);
    g_string_append_printf(args,
                           " -nodefaults -m 128 -smp %d -bios %s/firmware",
                           PERF_VCPUS, vm->directory);
    if (vm->layout->iommu) {
        g_string_append(args, " -M iommu=smmuv3");
    }
    if (setup->kvm) {
        g_string_append(args, " -accel kvm");
    } else if (setup->spin || setup->servant) {
        g_string_append(args, " -accel tcg,thread=multi");
    }
    if (setup->servant) {
        g_string_append(args, " -cpu max -S");
    }
    g_string_append_printf(args, " %s", setup->arguments ?: "");
    add_device(vm, setup, args);
    return args;
}

static void remove_files(PerfVm *vm)
{
    g_autoptr(GDir) dir = g_dir_open(vm->directory, 0, NULL);
    const char *name;

    while ((name = g_dir_read_name(dir))) {
        g_autofree char *path = g_build_filename(vm->directory, name, NULL);

        unlink(path);
    }
    rmdir(vm->directory);
    g_free(vm->directory);
}

void perf_assert_refuses_to_start(const char *policy, const char *more,
                                  const char *error_pattern)
{
    PerfVm vm = { .layout = layouts };
    g_autoptr(GString) args = prepare(&vm, &(PerfSetup) { policy });
    g_autofree char *script = g_strdup_printf(
        "echo quit | %s -accel qtest -display none -monitor stdio %s%s",
        getenv("QTEST_QEMU_BINARY"), args->str, more);
    const char *argv[] = { "/bin/sh", "-c", script, NULL };
    g_autofree char *errors = NULL;
    int status;

    g_assert_true(g_spawn_sync(NULL, (char **)argv, NULL,
                               G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL,
                               &errors, &status, NULL));
    remove_files(&vm);
    g_test_message("%s", errors);
    g_assert_true(WIFEXITED(status));
    g_assert_cmpint(WEXITSTATUS(status), ==, EXIT_FAILURE);
    g_assert_true(g_pattern_match_simple(error_pattern, errors));
}

static void start_qemu(PerfVm *vm, const PerfSetup *setup)
{
    g_autoptr(GString) args = prepare(vm, setup);

    g_string_append_printf(args, " 2>%s/qemu.log", vm->directory);
    qtest_add_abrt_handler(show_log, vm);
    set_environment(vm, setup, true);
    vm->qts = qtest_init(args->str);
    set_environment(vm, setup, false);
    if (vm->broker) {
        perf_broker_start_pmu(vm->broker);
    }
    if (setup->servant) {
        perf_start_servant(vm);
    }
}

static void quit_qemu(PerfVm *vm)
{
    /* This fails the test unless QEMU is alive and exits cleanly. */
    qtest_quit(vm->qts);
    qtest_remove_abrt_handler(vm);
    g_clear_pointer(&vm->broker, perf_broker_stop);
    remove_files(vm);
}

static bool migration_has_ended(PerfVm *vm, bool *completed)
{
    g_autoptr(QDict) info = qtest_qmp_assert_success_ref(
        vm->qts, "{ 'execute': 'query-migrate' }");
    const char *status = qdict_get_try_str(info, "status");

    *completed = !g_strcmp0(status, "completed");
    return *completed || !g_strcmp0(status, "failed");
}

static bool is_in_state(PerfVm *vm, const char *state)
{
    g_autoptr(QDict) info = qtest_qmp_assert_success_ref(
        vm->qts, "{ 'execute': 'query-status' }");

    return g_str_equal(qdict_get_str(info, "status"), state);
}

GByteArray *perf_save(PerfVm *vm)
{
    g_autofree char *path = g_build_filename(vm->directory, "stream", NULL);
    g_autofree char *uri = g_strconcat("file:", path, NULL);
    bool completed;
    char *stream;
    gsize size;

    qtest_qmp_assert_success(
        vm->qts, "{ 'execute': 'migrate', 'arguments': { 'uri': %s } }", uri);
    WAIT_UNTIL(migration_has_ended(vm, &completed));
    g_assert_true(completed);
    WAIT_UNTIL(is_in_state(vm, "postmigrate"));
    g_assert_true(g_file_get_contents(path, &stream, &size, NULL));
    return g_byte_array_new_take((guint8 *)stream, size);
}

bool perf_restore(PerfVm *vm, const PerfSetup *setup, const GByteArray *stream)
{
    g_autofree char *arguments = g_strconcat("-incoming defer ",
                                             setup->arguments, NULL);
    PerfSetup incoming = *setup;
    g_autofree char *uri = NULL;
    bool completed;

    quit_qemu(vm);
    incoming.arguments = arguments;
    start_qemu(vm, &incoming);
    vm->bus->qts = vm->qts;

    write_file(vm, "stream", stream->data, stream->len);
    uri = g_strdup_printf("file:%s/stream", vm->directory);
    qtest_qmp_assert_success(
        vm->qts, "{ 'execute': 'migrate-incoming', 'arguments': "
        "{ 'uri': %s, 'exit-on-error': false } }", uri);
    WAIT_UNTIL(migration_has_ended(vm, &completed));
    WAIT_UNTIL(!completed || !is_in_state(vm, "inmigrate"));
    return completed;
}

void perf_migrate(PerfVm *vm, PerfSetup destination)
{
    g_autoptr(GByteArray) stream = perf_save(vm);

    g_assert_true(perf_restore(vm, &destination, stream));
}

static void find_device(PerfVm *vm)
{
    uint64_t ram = perf_ram_start();
    QPCIAddress address = { .devfn = QPCI_DEVFN(DEVICE_SLOT, 0) };

    alloc_init(&vm->alloc, 0, ram + 16 * MiB, ram + 128 * MiB, 4 * KiB);
    if (perf_is_x86()) {
        vm->bus = qpci_new_pc(vm->qts, &vm->alloc);
    } else {
        QGenericPCIBus *generic = g_new0(QGenericPCIBus, 1);

        qpci_init_generic(generic, vm->qts, &vm->alloc, false);
        vm->bus = &generic->bus;
    }
    vm->pci = virtio_pci_new(vm->bus, &address);
    g_assert_nonnull(vm->pci);
    vm->vdev = &vm->pci->vdev;
}

static void stop(PerfVm *vm)
{
    for (unsigned i = 0; i < PERF_QUEUES; i++) {
        perf_forget_queue(vm, i);
    }
    g_free(vm->pci->pdev);
    g_free(vm->pci);
    if (perf_is_x86()) {
        qpci_free_pc(vm->bus);
    } else {
        g_free(container_of(vm->bus, QGenericPCIBus, bus));
    }
    alloc_destroy(&vm->alloc);
    quit_qemu(vm);
}

static bool can_run(const PerfSetup *setup)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_TASK_CLOCK,
    };
    int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

    if (fd < 0) {
        g_autofree char *why = g_strdup_printf(
            "perf_event_open: %s; it needs kernel.perf_event_paranoid <= 1, "
            "or CAP_PERFMON", strerror(errno));

        g_test_skip(why);
        return false;
    }
    close(fd);

    if (setup->pmu && !getenv(DOUBLE_VARIABLE)) {
        g_test_skip(DOUBLE_VARIABLE " does not name virtio-perf's host-pmu.so");
        return false;
    }
    if ((setup->spin || setup->servant) && !setup->kvm &&
        !qtest_has_accel("tcg")) {
        g_test_skip("this QEMU has no TCG");
        return false;
    }
    return true;
}

static void run_test(const void *data)
{
    const PerfTest *test = data;
    PerfVm vm = { .layout = test->layout };

    if (!can_run(&test->setup)) {
        return;
    }
    start_qemu(&vm, &test->setup);
    find_device(&vm);
    perf_map_device(&vm);
    perf_start_driver(&vm);
    perf_attach_all(&vm);
    test->run(&vm);
    stop(&vm);
}

static bool runs_in(PerfLayoutChoice choice, const PerfLayout *layout)
{
    if (layout->iommu && perf_is_x86()) {
        return false;
    }
    switch (choice) {
    case PERF_EACH_LAYOUT:
        return true;
    case PERF_SPLIT_ONLY:
        return layout == layouts;
    case PERF_IOMMU_ONLY:
        return layout->iommu;
    default:
        return layout == layouts || g_test_slow();
    }
}

void perf_add_test(const char *name, void (*run)(PerfVm *), PerfSetup setup)
{
    for (unsigned i = 0; i < ARRAY_SIZE(layouts); i++) {
        g_autofree char *path = g_strdup_printf("virtio-perf/%s/%s", name,
                                                layouts[i].name);
        PerfTest test = { run, setup, &layouts[i] };

        if (runs_in(setup.layouts, test.layout)) {
            qtest_add_data_func_full(path, g_memdup2(&test, sizeof(test)),
                                     run_test, g_free);
        }
    }
}
