/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: creating the device, its requestq, and reset. */
#include "qemu/osdep.h"
#include <sys/file.h>

#include "virtio-perf-util.h"

#define CONFIG(field) offsetof(struct virtio_perf_config, field)

/* Their pages and batches take more than any rounding adds. */
#define MANY_VCPUS 20
#define MANY_VCPUS_OPTION "-smp 2,maxcpus=" stringify(MANY_VCPUS)

/* ICH9's registers for CPU hot-plug; see docs/specs/acpi_cpu_hotplug.rst. */
#define CPU_SELECTOR 0xcd8
#define CPU_CONTROL 0xcdc
#define CPU_EJECT BIT(3)

static const PerfEvent llc_loads = {
    VIRTIO_PERF_TYPE_CACHE, PERF_GUEST, VIRTIO_PERF_CACHE_LAST_LEVEL
};

static void test_bad_policy(void)
{
    perf_assert_refuses_to_start("[events]\nallow = cylces\n", "",
                                 "*/policy.conf:2: *cylces*");
}

static void test_missing_policy(void)
{
    perf_assert_refuses_to_start(NULL, ",policy=/no/such",
                                 "*/no/such*No such file*");
}

static void test_second_device(void)
{
    perf_assert_refuses_to_start(NULL, " -device virtio-perf-pci,id=second",
                                 "*id=second: *only one*");
}

static void test_port_notification(void)
{
    perf_assert_refuses_to_start(NULL, ",modern-pio-notify=on",
                                 "*cannot have modern-pio-notify=on*");
}

static void test_too_many_vcpus(void)
{
    perf_assert_refuses_to_start(NULL, " -M gic-version=3 -smp 2,maxcpus=512",
                                 "*has queues for 510 vCPUs, not 512*maxcpus*");
}

static void test_region_size(PerfVm *vm)
{
    g_assert_cmpuint(qvirtio_config_readw(vm->vdev, CONFIG(max_vcpus)), ==,
                     MANY_VCPUS);
    g_assert_cmpuint(vm->pages_size, >=,
                     2 * MANY_VCPUS * VIRTIO_PERF_PAGE_SIZE);
}

static void test_identity(PerfVm *vm)
{
    g_assert_cmpuint(vm->vdev->device_type, ==, VIRTIO_ID_PERF);
    g_assert_cmpuint(qvirtio_config_readw(vm->vdev, CONFIG(max_vcpus)), ==,
                     PERF_VCPUS);
    g_assert_cmpuint(qvirtio_config_readw(vm->vdev, CONFIG(vcpu)), ==,
                     VIRTIO_PERF_NO_VCPU);

    vm->vdev->bus->queue_select(vm->vdev, PERF_QUEUES);
    g_assert_cmpuint(vm->vdev->bus->get_queue_size(vm->vdev), ==, 0);

    /* It asserts if it does not know the device ID. */
    qtest_qmp_assert_success(vm->qts, "{'execute': 'x-query-virtio-status', "
                             "'arguments': {'path': "
                             "'/machine/peripheral/perf0/virtio-backend'}}");
}

/* Of the three events allowed, the double refuses branches. */
static void test_list(PerfVm *vm)
{
    assert_status(perf_list(vm), OK);
    g_assert_cmphex(vm->response.list.hardware_events, ==,
                    BIT(VIRTIO_PERF_HW_INSTRUCTIONS));
    g_assert_cmphex(vm->response.list.vcpu_events, ==,
                    BIT(VIRTIO_PERF_VCPU_FAULTS));
    g_assert_cmpuint(vm->response.list.slots, ==, PERF_SLOTS);
    g_assert_nonnull(memchr(vm->response.list.model, 0,
                            VIRTIO_PERF_MODEL_SIZE));
}

static void test_builtin_policy(PerfVm *vm)
{
    assert_status(perf_open(vm, HW_EVENT(CYCLES, PERF_GUEST)), OK);
    assert_status(perf_open(vm, VCPU_EVENT(CLOCK, 0)), OK);

    assert_status(perf_open(vm, llc_loads), DENIED);
    assert_status(perf_open(vm, HW_EVENT(CACHE_MISSES, PERF_GUEST)), DENIED);
    assert_status(perf_open(vm, VCPU_EVENT(SWITCHES, 0)), DENIED);
    assert_status(perf_open(vm, HW_EVENT(CYCLES, VIRTIO_PERF_EVENT_HOST)),
                  DENIED);
    assert_status(perf_open(vm, (PerfEvent) {
        VIRTIO_PERF_TYPE_RAW, PERF_GUEST, 0x1a3
    }), DENIED);
}

static void test_open_and_close(PerfVm *vm)
{
    unsigned first = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    unsigned second = perf_new_counter(vm, VCPU_EVENT(FAULTS, 0));

    g_assert_cmpuint(first, !=, second);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 2 * PERF_VCPUS);
    g_assert_cmpuint(perf_reading(vm, 1, first).state, ==,
                     VIRTIO_PERF_STATE_OPEN);

    assert_status(perf_arm(vm, 0, BIT_ULL(first) | BIT_ULL(second)), OK);
    assert_status(perf_close(vm, first), OK);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, PERF_VCPUS);
    g_assert_cmpuint(perf_reading(vm, 1, first).state, ==,
                     VIRTIO_PERF_STATE_CLOSED);
    assert_status(perf_close(vm, first), INVALID);
    assert_status(perf_arm(vm, 0, BIT_ULL(first)), INVALID);
    assert_status(perf_arm(vm, 0, BIT_ULL(second)), OK);
}

static void assert_host_sees(PerfVm *vm, PerfEvent event, const char *attr)
{
    unsigned before = perf_count_lines(vm, "pmu.log", attr);

    perf_new_counter(vm, event);
    g_assert_cmpuint(perf_count_lines(vm, "pmu.log", attr) - before, ==,
                     PERF_VCPUS);
}

static void test_host_attr(PerfVm *vm)
{
    assert_status(perf_list(vm), OK);
    assert_host_sees(vm, HW_EVENT(INSTRUCTIONS, VIRTIO_PERF_EVENT_USER),
                     "type=0 config=0x1 * exclude_user=0 exclude_kernel=1 * "
                     "exclude_host=1 exclude_guest=0 *");
    assert_host_sees(vm, HW_EVENT(BRANCHES, VIRTIO_PERF_EVENT_KERNEL),
                     "type=0 config=0x4 * exclude_user=1 exclude_kernel=0 * "
                     "exclude_host=1 exclude_guest=0 *");
    assert_host_sees(vm, HW_EVENT(CYCLES, VIRTIO_PERF_EVENT_HOST),
                     "type=0 config=0x0 * exclude_host=0 exclude_guest=1 *");
    assert_host_sees(vm, llc_loads,
                     "type=3 config=0x2 * exclude_user=0 exclude_kernel=0 * "
                     "exclude_host=1 exclude_guest=0 *");

    for (unsigned vcpu = 0; vcpu < PERF_VCPUS; vcpu++) {
        g_autofree char *on_its_thread =
            g_strdup_printf("type=3 * pid=%d *", perf_vcpu_thread(vm, vcpu));

        g_assert_cmpuint(perf_count_lines(vm, "pmu.log", on_its_thread), ==, 1);
    }
    /* Only a trial is ever pinned, and it is on the thread that asks. */
    g_assert_cmpuint(perf_count_lines(vm, "pmu.log", "* pinned=1 *"), ==,
                     perf_count_lines(vm, "pmu.log", "* pinned=1 * pid=0 *"));
    g_assert_cmpuint(perf_count_lines(vm, "pmu.log", "* pid=-1 *"), ==, 0);
}

static void test_denied(PerfVm *vm)
{
    assert_status(perf_open(vm, llc_loads), DENIED);
    assert_reason(vm, "*LLC-loads*");
    g_assert_null(strstr(vm->response.reason, vm->directory));

    g_assert_cmpuint(perf_count_lines(vm, "qemu.log",
                                      "*LLC-loads*/policy.conf*deny*"),
                     ==, 1);
    g_assert_cmpuint(perf_count_lines(vm, "pmu.log", "type=3 *"), ==, 0);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

static void test_denial_log_is_limited(PerfVm *vm)
{
    const unsigned requests = 500;
    g_autoptr(GTimer) timer = g_timer_new();
    unsigned lines;

    /* They differ, so that merely dropping repeats would not do. */
    for (unsigned i = 0; i < requests; i++) {
        assert_status(perf_open(vm, (PerfEvent) {
            VIRTIO_PERF_TYPE_RAW, PERF_GUEST, 0x1000 + i
        }), DENIED);
    }
    lines = perf_count_lines(vm, "qemu.log", "*virtio-perf: *");
    g_assert_cmpuint(lines, >, 0);
    g_assert_cmpuint(lines, <=, 20 + 4 * g_timer_elapsed(timer, NULL));
}

static void test_missing_event(PerfVm *vm)
{
    assert_status(perf_open(vm, HW_EVENT(BRANCHES, PERF_GUEST)), CANNOT_COUNT);
    assert_reason(vm, "*does not have this event*");
    g_assert_cmpuint(perf_count_lines(vm, "qemu.log", "*branch*"), ==, 1);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

static void test_mediated_pmu(PerfVm *vm)
{
    assert_status(perf_open(vm, HW_EVENT(CYCLES, PERF_GUEST)), CANNOT_COUNT);
    assert_reason(vm, "*mediated PMU*");
    g_assert_cmpuint(perf_count_lines(vm, "qemu.log", "*mediated PMU*"), ==, 1);
    assert_status(perf_open(vm, VCPU_EVENT(CLOCK, 0)), OK);
}

/* The host's counters would measure the emulator. */
static void test_no_hardware_under_tcg(PerfVm *vm)
{
    assert_status(perf_list(vm), OK);
    g_assert_cmphex(vm->response.list.hardware_events, ==, 0);
    assert_status(perf_open(vm, HW_EVENT(CYCLES, PERF_GUEST)), CANNOT_COUNT);
    assert_status(perf_open(vm, llc_loads), CANNOT_COUNT);
}

static void test_attach_late(PerfVm *vm)
{
    unsigned counter;

    perf_start_driver(vm);
    assert_status(perf_attach(vm, 0, 0), OK);
    counter = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 1);
    assert_status(perf_arm(vm, 1, BIT_ULL(counter)), INVALID);

    assert_status(perf_attach(vm, 1, 1), OK);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 2);
    assert_status(perf_arm(vm, 1, BIT_ULL(counter)), OK);
}

static void test_attach_again(PerfVm *vm)
{
    uint32_t before[PERF_VCPUS];

    assert_status(perf_attach(vm, 1, 0), OK);
    assert_status(perf_arm(vm, 1, 0), INVALID);

    before[0] = perf_sequence(vm, 0);
    before[1] = perf_sequence(vm, 1);
    assert_status(perf_arm(vm, 0, 0), OK);
    g_assert_cmpuint(perf_sequence(vm, 0), ==, before[0]);
    g_assert_cmpuint(perf_sequence(vm, 1), !=, before[1]);
}

static void test_vcpu_removed(PerfVm *vm)
{
    unsigned counter = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    uint64_t last;

    assert_status(perf_arm(vm, 1, BIT_ULL(counter)), OK);
    /* The first write leaves the legacy interface. */
    qtest_outb(vm->qts, CPU_SELECTOR, 0);
    qtest_outl(vm->qts, CPU_SELECTOR, 1);
    qtest_outb(vm->qts, CPU_CONTROL, CPU_EJECT);
    WAIT_UNTIL(perf_count_descriptors(vm) == 1);
    g_assert_cmpuint(perf_reading(vm, 0, counter).state, ==,
                     VIRTIO_PERF_STATE_OPEN);
    g_assert_cmpuint(qvirtio_config_readw(vm->vdev, CONFIG(max_vcpus)), ==,
                     PERF_VCPUS);
    last = perf_reading(vm, 1, counter).value;

    qtest_qmp_device_add(vm->qts, "qemu64-x86_64-cpu", "again",
                         "{ 'socket-id': 0, 'core-id': 1, 'thread-id': 0 }");
    assert_status(perf_list(vm), OK);
    g_assert_cmpuint(perf_reading(vm, 1, counter).state, ==,
                     VIRTIO_PERF_STATE_STOPPED);

    assert_status(perf_attach(vm, 1, 1), OK);
    assert_status(perf_arm(vm, 1, BIT_ULL(counter)), OK);
    g_assert_cmpuint(perf_reading(vm, 1, counter).state, ==,
                     VIRTIO_PERF_STATE_OPEN);
    g_assert_cmpuint(perf_reading(vm, 1, counter).value, >=, last);
}

/* Each request depends on the one before. */
static void test_order(PerfVm *vm)
{
    PerfRequest open = REQUEST(OPEN), arm = REQUEST(ARM);
    static const uint32_t statuses[] = {
        VIRTIO_PERF_S_INVALID, VIRTIO_PERF_S_OK, VIRTIO_PERF_S_OK,
        VIRTIO_PERF_S_OK
    };

    open.open = VCPU_EVENT(CLOCK, 0);
    for (unsigned i = 0; i < ARRAY_SIZE(statuses); i++) {
        perf_offer_request(vm, REQUESTQ, i % 2 ? open : REQUEST(CLOSE), i);
    }
    perf_notify(vm, REQUESTQ);
    for (unsigned i = 0; i < ARRAY_SIZE(statuses); i++) {
        perf_wait_for_used(vm, REQUESTQ);
        g_assert_cmpuint(perf_response_at(vm, i).status, ==, statuses[i]);
    }

    arm.arm.counters = BIT_ULL(perf_response_at(vm, 3).open.counter);
    perf_offer_request(vm, CPUQ(0), REQUEST(ARM), 0);
    perf_offer_request(vm, CPUQ(0), arm, 1);
    perf_notify(vm, CPUQ(0));
    g_assert_cmpuint(perf_count_used(vm, CPUQ(0)), ==, 2);
    perf_run_for(vm, ctz64(arm.arm.counters), 1);
}

static unsigned start_sampling(PerfVm *vm)
{
    unsigned counter = perf_new_counter(
        vm, VCPU_EVENT(CLOCK, VIRTIO_PERF_EVENT_SAMPLING));

    perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    perf_offer_sample_buffers(vm, 0, 4);
    assert_status(perf_set_period(vm, 0, counter, 100000, 100000), OK);
    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    perf_next_sample(vm, 0);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 2 * PERF_VCPUS);
    g_assert_cmpuint(perf_mapped_kib(vm), >, 0);
    return counter;
}

static void assert_holds_nothing(PerfVm *vm)
{
    WAIT_UNTIL(!perf_count_descriptors(vm) && !perf_mapped_kib(vm));
}

static void test_device_reset(PerfVm *vm)
{
    unsigned counter = start_sampling(vm);

    perf_start_driver(vm);
    assert_holds_nothing(vm);
    assert_status(perf_close(vm, counter), INVALID);
    assert_status(perf_arm(vm, 0, 0), INVALID);
    g_assert_cmpuint(perf_reading(vm, 0, counter).state, ==,
                     VIRTIO_PERF_STATE_CLOSED);

    perf_attach_all(vm);
    start_sampling(vm);
}

static void test_system_reset(PerfVm *vm)
{
    start_sampling(vm);
    qtest_system_reset(vm->qts);
    assert_holds_nothing(vm);

    perf_map_device(vm);
    perf_start_driver(vm);
    perf_attach_all(vm);
    start_sampling(vm);
}

static void test_reset_with_requests_pending(PerfVm *vm)
{
    const unsigned count = 4;
    PerfRequest request = REQUEST(OPEN);

    request.open = VCPU_EVENT(CLOCK, 0);
    for (unsigned round = 0; round < 10; round++) {
        unsigned used;

        for (unsigned i = 0; i < count; i++) {
            perf_offer_request(vm, REQUESTQ, request, i);
        }
        perf_notify(vm, REQUESTQ);
        qvirtio_reset(vm->vdev);
        used = perf_count_used(vm, REQUESTQ) - PERF_VCPUS;

        perf_start_driver(vm);
        assert_holds_nothing(vm);
        perf_attach_all(vm);
        g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
        for (unsigned i = used; i < count; i++) {
            g_assert_cmphex(perf_response_at(vm, i).status, ==, UINT32_MAX);
        }
    }
}

static void test_reload_with_a_request_in_flight(PerfVm *vm)
{
    g_autofree char *log = g_build_filename(vm->directory, "pmu.log", NULL);
    g_autofree char *policy = g_build_filename(vm->directory, "new.conf", NULL);
    PerfRequest request = REQUEST(OPEN);
    int hold = open(log, O_RDONLY);
    g_autoptr(QDict) reply = NULL;
    unsigned calls;

    g_assert_true(g_file_set_contents(policy, "[events]\nallow = cycles\n", -1,
                                      NULL));
    assert_status(perf_list(vm), OK);
    calls = perf_count_lines(vm, "pmu.log", "*");
    g_assert_no_errno(flock(hold, LOCK_EX));
    request.open = VCPU_EVENT(CLOCK, 0);
    perf_offer_request(vm, REQUESTQ, request, 0);
    perf_notify(vm, REQUESTQ);
    WAIT_UNTIL(perf_count_lines(vm, "pmu.log", "*") > calls);

    qtest_qmp_send(vm->qts, "{'execute': 'virtio-perf-load-policy', "
                   "'arguments': {'file': %s}}", policy);
    /* Each of these needs the BQL. */
    for (unsigned i = 0; i < 200; i++) {
        assert_status(perf_arm(vm, 0, 0), OK);
        g_usleep(500);
    }
    close(hold);

    reply = qtest_qmp_receive(vm->qts);
    g_assert_true(qdict_haskey(reply, "return"));
    g_assert_cmpuint(perf_reading(vm, 0, 0).state, ==,
                     VIRTIO_PERF_STATE_STOPPED);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

int main(int argc, char **argv)
{
    const PerfSetup plain = { 0 }, spinning = { .spin = true };

    g_test_init(&argc, &argv, NULL);

    qtest_add_func("virtio-perf/realize/bad-policy", test_bad_policy);
    qtest_add_func("virtio-perf/realize/missing-policy", test_missing_policy);
    qtest_add_func("virtio-perf/realize/second-device", test_second_device);
    qtest_add_func("virtio-perf/realize/port-notification",
                   test_port_notification);
    if (perf_is_x86()) {
        perf_add_test("attach/vcpu-removed", test_vcpu_removed, plain);
    } else {
        qtest_add_func("virtio-perf/realize/too-many-vcpus",
                       test_too_many_vcpus);
    }
    perf_add_test("identity", test_identity, plain);
    perf_add_test("region-size", test_region_size, (PerfSetup) {
        .arguments = perf_is_x86() ? MANY_VCPUS_OPTION
                                   : MANY_VCPUS_OPTION " -M gic-version=3",
    });
    perf_add_test("order", test_order,
                  (PerfSetup) { .spin = true, .layouts = PERF_EACH_LAYOUT });
    perf_add_test("list", test_list, (PerfSetup) {
        .policy = "[events]\nallow = instructions; branches; vcpu_faults\n",
        .pmu = true, .variable = "HOST_PMU_REFUSE=0:4",
    });

    perf_add_test("attach/late", test_attach_late, plain);
    perf_add_test("attach/again", test_attach_again, plain);

    perf_add_test("open/and-close", test_open_and_close,
                  (PerfSetup) { .policy = PERF_ALLOW_ALL });
    perf_add_test("open/host-attr", test_host_attr, (PerfSetup) {
        .policy = PERF_ALLOW_ALL "[scope]\nhypervisor = true\n", .pmu = true,
    });
    perf_add_test("open/builtin-policy", test_builtin_policy,
                  (PerfSetup) { .pmu = true });
    perf_add_test("open/denied", test_denied, (PerfSetup) {
        .policy = PERF_ALLOW_ALL "deny = LLC-*\n", .pmu = true,
    });
    perf_add_test("open/denial-log", test_denial_log_is_limited, plain);
    perf_add_test("open/missing-event", test_missing_event, (PerfSetup) {
        .pmu = true, .variable = "HOST_PMU_REFUSE=0:4",
    });
    perf_add_test("open/mediated-pmu", test_mediated_pmu, (PerfSetup) {
        .pmu = true, .variable = "HOST_PMU_MEDIATED=1",
    });
    perf_add_test("open/mediated-pmu-eopnotsupp", test_mediated_pmu,
                  (PerfSetup) {
        .pmu = true,
        .variable = "HOST_PMU_MEDIATED=" stringify(EOPNOTSUPP),
    });
    perf_add_test("open/tcg", test_no_hardware_under_tcg, (PerfSetup) {
        .policy = PERF_ALLOW_ALL, .pmu = true, .spin = true,
    });

    perf_add_test("reset/device", test_device_reset, spinning);
    perf_add_test("reset/system", test_system_reset, spinning);
    perf_add_test("reset/requests-pending", test_reset_with_requests_pending,
                  plain);
    perf_add_test("reload/request-in-flight",
                  test_reload_with_a_request_in_flight,
                  (PerfSetup) { .pmu = true });

    perf_add_agent_tests();
    perf_add_counting_tests();
    perf_add_kvm_tests();
    perf_add_limit_tests();
    perf_add_malformed_tests();
    perf_add_migration_tests();
    perf_add_monitor_tests();
    perf_add_sample_tests();
    perf_add_trace_tests();
    perf_add_transport_tests();
    return g_test_run();
}
