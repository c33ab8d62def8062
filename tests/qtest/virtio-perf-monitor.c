/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: QMP, HMP, the control socket, and hot-plug. */
#include "qemu/osdep.h"

#include "hw/virtio/perf-lib/control/control.h"
#include "qobject/qlist.h"
#include "standard-headers/linux/virtio_config.h"
#include "virtio-perf-broker.h"

#define POLICY PERF_ALLOW_ALL "deny = branches\n" \
    "[tracepoint kvm:kvm_mmio]\nfields = len\n" \
    "[limits]\ncounters = 7\nhost-reserve = 1\n"
#define ONLY_CLOCK "[events]\nallow = vcpu_clock\n"
#define UUID "0f3c2a6e-5b1d-4c7a-9e48-2d6f8a1b3c5d"

static void assert_matches(const char *text, const char *pattern)
{
    if (!g_pattern_match_simple(pattern, text)) {
        g_assert_cmpstr(text, ==, pattern);
    }
}

static void assert_fails(QTestState *qts, const char *command,
                         const char *pattern)
{
    g_autoptr(QDict) error = qtest_qmp_assert_failure_ref(
        qts, "{ 'execute': %s }", command);

    assert_matches(qdict_get_str(error, "desc"), pattern);
}

static QDict *first_of(const QDict *dict, const char *list)
{
    return qobject_to(QDict, qlist_peek(qdict_get_qlist(dict, list)));
}

/* One sample delivered, two lost, one denial and one invalid request. */
static void make_history(PerfVm *vm)
{
    perf_sample(vm, PERF_FIRED_EVENT(VIRTIO_PERF_EVENT_USER), PERF_FIRED_PERIOD,
                PERF_FIRED_PERIOD);
    perf_offer_sample_buffers(vm, 0, 1);
    perf_broker_fire(vm->broker, 3 * PERF_FIRED_PERIOD);
    WAIT_UNTIL(perf_total(vm, "lost-samples") == 2);
    assert_status(perf_open(vm, HW_EVENT(BRANCHES, PERF_GUEST)), DENIED);
    assert_status(perf_close(vm, 9), INVALID);
}

static void test_query(PerfVm *vm)
{
    g_autoptr(QDict) info = NULL;
    const QDict *event;

    make_history(vm);
    assert_status(perf_start_source(vm, VIRTIO_PERF_TRACE_OTHER), OK);
    info = perf_query(vm);
    g_assert_cmpstr(qdict_get_str(info, "driver"), ==, "ready");
    assert_matches(qdict_get_str(info, "policy"), "*/policy.conf");
    assert_matches(qdict_get_str(info, "last-refusal"), "*branch*policy.conf*");
    g_assert_true(qdict_get_bool(info, "broker"));
    g_assert_cmpint(qdict_get_int(info, "slots"), ==, PERF_SLOTS - 1);
    g_assert_cmpint(qdict_get_int(qdict_get_qdict(info, "limits"), "counters"),
                    ==, 7);
    g_assert_cmpuint(qlist_size(qdict_get_qlist(
        qdict_get_qdict(info, "host-trace"), "tracepoints")), ==, 1);

    event = first_of(info, "events");
    g_assert_cmpstr(qdict_get_str(event, "name"), ==, "cache-misses");
    g_assert_true(qdict_get_bool(event, "user"));
    g_assert_false(qdict_get_bool(event, "kernel"));
    g_assert_cmpint(qdict_get_int(event, "samples"), ==, 1);
    g_assert_cmpint(qdict_get_int(event, "lost-samples"), ==, 2);
}

static void assert_driver_is(PerfVm *vm, const char *state)
{
    g_autoptr(QDict) info = perf_query(vm);

    g_assert_cmpstr(qdict_get_str(info, "driver"), ==, state);
}

static void test_driver_states(PerfVm *vm)
{
    perf_submit(vm, CPUQ(0), CHAIN({ vm->request_buffer, 1 }));
    assert_driver_is(vm, "broken");
    qvirtio_reset(vm->vdev);
    assert_driver_is(vm, "absent");
    vm->vdev->bus->set_status(vm->vdev, VIRTIO_CONFIG_S_FAILED);
    assert_driver_is(vm, "failed");
}

static void test_hmp(PerfVm *vm)
{
    g_autofree char *text = NULL;

    make_history(vm);
    text = qtest_hmp(vm->qts, "info virtio-perf");
    assert_matches(text, "driver: ready*broker: connected*"
                   "slots: 3, and 1 kept*requests: 5, 1 invalid*"
                   "refusals: 1 denied*samples: 1, 2 lost*last refusal: *"
                   "open events: 1 of 7*"
                   "0: cache-misses, user, 1 samples, 2 lost*");
}

static void test_stats(PerfVm *vm)
{
    g_autoptr(QDict) values = NULL;
    g_autoptr(QDict) schemas = qtest_qmp(
        vm->qts, "{ 'execute': 'query-stats-schemas', "
        "'arguments': { 'provider': 'virtio-perf' } }");
    const QDict *stat = first_of(first_of(schemas, "return"), "stats");

    g_assert_cmpstr(qdict_get_str(stat, "name"), ==, "open-events");
    g_assert_cmpstr(qdict_get_str(stat, "type"), ==, "instant");

    make_history(vm);
    values = qtest_qmp(vm->qts, "{ 'execute': 'query-stats', 'arguments': "
                       "{ 'target': 'vm', 'providers': [ { 'provider': "
                       "'virtio-perf', 'names': [ 'lost-samples' ] } ] } }");
    stat = first_of(first_of(values, "return"), "stats");
    g_assert_cmpstr(qdict_get_str(stat, "name"), ==, "lost-samples");
    g_assert_cmpint(qdict_get_int(stat, "value"), ==, 2);
}

static void test_load_policy(PerfVm *vm)
{
    unsigned kept = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    unsigned stopped = perf_new_counter(vm, VCPU_EVENT(FAULTS, 0));

    perf_write_policy(vm, "[events]\nallow = cylces\n");
    assert_fails(vm->qts, "virtio-perf-load-policy", "*:2: *cylces*");
    g_assert_false(perf_had_config_change(vm));
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 2 * PERF_VCPUS);

    perf_load_policy(vm, ONLY_CLOCK);
    g_assert_true(perf_had_config_change(vm));
    g_assert_cmpuint(perf_count_descriptors(vm), ==, PERF_VCPUS);
    for (unsigned vcpu = 0; vcpu < PERF_VCPUS; vcpu++) {
        g_assert_cmpuint(perf_reading(vm, vcpu, kept).state, ==,
                         VIRTIO_PERF_STATE_OPEN);
        g_assert_cmpuint(perf_reading(vm, vcpu, stopped).state, ==,
                         VIRTIO_PERF_STATE_STOPPED);
    }
    assert_status(perf_open(vm, VCPU_EVENT(FAULTS, 0)), DENIED);
}

static QDict *ask(PerfVm *vm, const char *request)
{
    return perf_ask_control(perf_connect_control(vm->qts), request, NULL);
}

static void test_control(PerfVm *vm)
{
    g_autoptr(QDict) status = ask(vm, VPERF_CONTROL_STATUS);
    g_autoptr(QDict) unknown = ask(vm, "dance");
    g_autoptr(QDict) info = perf_query(vm);
    g_autoptr(QDict) reloaded = NULL;

    g_assert_cmpstr(qdict_get_str(status, "name"), ==, "web");
    g_assert_cmpstr(qdict_get_str(status, "uuid"), ==, UUID);
    g_assert_true(qobject_is_equal(qdict_get(status, "device"), QOBJECT(info)));
    assert_matches(qdict_get_str(unknown, "error"), "*not know the request*");

    perf_write_policy(vm, ONLY_CLOCK);
    reloaded = ask(vm, VPERF_CONTROL_RELOAD);
    g_assert_true(qdict_haskey(reloaded, "device"));
    assert_status(perf_open(vm, VCPU_EVENT(FAULTS, 0)), DENIED);
}

/* Clients that say nothing hold a bounded number of QEMU's descriptors. */
static void test_silent_clients(PerfVm *vm)
{
    g_autoptr(QDict) status = NULL;
    int silent[64];
    char byte;

    for (unsigned i = 0; i < ARRAY_SIZE(silent); i++) {
        silent[i] = perf_connect_control(vm->qts);
    }
    status = ask(vm, VPERF_CONTROL_STATUS);
    g_assert_true(qdict_haskey(status, "device"));
    WAIT_UNTIL(recv(silent[0], &byte, 1, MSG_DONTWAIT) == 0);
    for (unsigned i = 0; i < ARRAY_SIZE(silent); i++) {
        close(silent[i]);
    }
}

static void assert_no_device(QTestState *qts)
{
    g_autofree char *text = qtest_hmp(qts, "info virtio-perf");

    assert_matches(text, "*no virtio-perf device*");
    assert_fails(qts, "query-virtio-perf", "*no virtio-perf device*");
    assert_fails(qts, "virtio-perf-load-policy", "*no virtio-perf device*");
    g_assert_cmpint(perf_connect_control(qts), <, 0);
}

static void test_hot_plug(void)
{
    g_autofree char *firmware = NULL;
    int fd = g_file_open_tmp("virtio-perf-XXXXXX", &firmware, NULL);
    QTestState *qts;

    g_assert_no_errno(ftruncate(fd, PERF_FIRMWARE_SIZE));
    qts = qtest_initf("-M q35 -nodefaults -bios %s "
                      "-device pcie-root-port,id=slot0", firmware);
    unlink(firmware);
    close(fd);

    assert_no_device(qts);
    for (unsigned round = 0; round < 2; round++) {
        g_autoptr(QDict) status = NULL;

        qtest_qmp_device_add(qts, "virtio-perf-pci", "perf0",
                             "{ 'bus': 'slot0', 'broker': '' }");
        status = perf_ask_control(perf_connect_control(qts),
                                  VPERF_CONTROL_STATUS, NULL);
        g_assert_true(qdict_haskey(status, "device"));

        /* With no guest to eject it, a reset does. */
        qtest_qmp_device_del_send(qts, "perf0");
        qtest_system_reset_nowait(qts);
        qtest_qmp_eventwait(qts, "DEVICE_DELETED");
        qtest_qmp_eventwait(qts, "DEVICE_DELETED");
        assert_no_device(qts);
    }
    qtest_quit(qts);
}

void perf_add_monitor_tests(void)
{
    const PerfSetup plain = { 0 }, fired = PERF_WITH_BROKER(POLICY);

    perf_add_test("monitor/query", test_query, fired);
    perf_add_test("monitor/driver-states", test_driver_states, plain);
    perf_add_test("monitor/hmp", test_hmp, fired);
    perf_add_test("monitor/stats", test_stats, fired);
    perf_add_test("monitor/load-policy", test_load_policy,
                  (PerfSetup) { POLICY });
    perf_add_test("monitor/control", test_control, (PerfSetup) {
        POLICY, .arguments = "-name web -uuid " UUID,
    });
    perf_add_test("monitor/silent-clients", test_silent_clients, plain);
    if (perf_is_x86() && qtest_has_device("pcie-root-port")) {
        qtest_add_func("virtio-perf/monitor/hot-plug", test_hot_plug);
    }
}
