/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: the clock, and host events. */
#include "qemu/osdep.h"

#include "qemu/timer.h"
#include "qemu/units.h"
#include "virtio-perf-broker.h"

#define EXIT VIRTIO_PERF_TRACE_EXIT
#define OTHER VIRTIO_PERF_TRACE_OTHER
#define EXIT_RULE "[tracepoint kvm:kvm_exit]\nfields = exit_reason\n"
#define OTHER_RULE \
    "[tracepoint kvm:kvm_mmio]\nfields = type; len; gpa; val; and; some; more\n"

/* A record with one value. */
#define SMALL offsetof(PerfRecord, values[1])
#define OWN_START 0xffffffff81000000
#define OWN_END 0xffffffff81000040

static int64_t clock_epoch(PerfVm *vm)
{
    g_autoptr(QDict) info = perf_query(vm);

    return qdict_get_int(info, "clock-epoch");
}

static void test_clock(PerfVm *vm)
{
    g_autoptr(QDict) info = perf_query(vm);
    int64_t epoch = clock_epoch(vm);
    uint32_t sequence = perf_sequence(vm, 0);
    int64_t before = get_clock();
    struct virtio_perf_clock clock = perf_read_clock(vm);

    assert_status(clock.status, OK);
    g_assert_cmpuint(clock.clock_id, ==, qdict_get_int(info, "clock-id"));
    g_assert_cmpuint(clock.clock_id, !=, 0);
    g_assert_cmpint(before, <, epoch + clock.arrived);
    g_assert_cmpint(clock.arrived, <=, clock.left);
    g_assert_cmpint(epoch + clock.left, <, get_clock());
    g_assert_cmpuint(perf_sequence(vm, 0), !=, sequence);
    /* It starts with the device, and so after this program. */
    g_assert_cmpint(epoch, >, clock_start);

    /* That leaves room for the status alone. */
    assert_status(perf_send(vm, CPUQ(0), REQUEST(CLOCK)), INVALID);
}

static uint64_t running_sources(PerfVm *vm)
{
    assert_status(perf_list_sources(vm), OK);
    return vm->response.trace_list.running;
}

static void test_refusals(PerfVm *vm)
{
    assert_status(perf_start_source(vm, EXIT), DENIED);
    assert_reason(vm, "*[tracepoint kvm:kvm_exit] fields = exit_reason");
    assert_status(perf_start_source(vm, OTHER), CANNOT_COUNT);
    assert_reason(vm, "*kvm:kvm_mmio*start virtio-perf-broker*");
    assert_status(perf_start_source(vm, OTHER + 1), DENIED);
    assert_status(perf_start_source(vm, VIRTIO_PERF_TRACE_SOURCES), INVALID);

    g_assert_cmphex(running_sources(vm), ==, 0);
    g_assert_cmpuint(vm->response.trace_list.sources, ==, OTHER + 1);
}

static VPerfBrokerRecord host_event(unsigned vcpu, unsigned source,
                                    uint64_t value)
{
    return (VPerfBrokerRecord) {
        .vcpu = vcpu,
        .trace = {
            .size = SMALL,
            .source = source,
            .time = get_clock(),
            .values = { value },
        },
    };
}

static void send_event(PerfVm *vm, VPerfBrokerRecord record)
{
    perf_broker_send_records(vm->broker, &record, 1);
}

static PerfRecord next_record(PerfVm *vm, unsigned pair)
{
    PerfRecord record;
    uint32_t size = perf_next_event(vm, pair, &record, sizeof(record));

    g_assert_cmpuint(record.type, ==, VIRTIO_PERF_RECORD_TRACE);
    g_assert_cmpuint(record.size, ==, size);
    return record;
}

static void test_start_and_stop(PerfVm *vm)
{
    VPerfBrokerTraceRequest request;

    assert_status(perf_start_source(vm, EXIT), OK);
    g_assert_cmpstr(vm->response.description, ==, "kvm:kvm_exit exit_reason");
    assert_status(perf_start_source(vm, EXIT), INVALID);
    g_assert_cmphex(running_sources(vm), ==, BIT(EXIT));
    for (unsigned vcpu = 0; vcpu < PERF_VCPUS; vcpu++) {
        g_assert_true(perf_broker_has_source(vm->broker, EXIT, vcpu, &request));
        g_assert_cmpint(request.head.thread, ==, perf_vcpu_thread(vm, vcpu));
    }

    assert_status(perf_stop_source(vm, EXIT), OK);
    g_assert_false(perf_broker_has_source(vm->broker, EXIT, 0, NULL));
    g_assert_cmphex(running_sources(vm), ==, 0);
    perf_offer_sample_buffers(vm, 0, 1);
    send_event(vm, host_event(0, EXIT, 1));
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(0)), ==, 0);

    /* It has a description by the time that it fails. */
    perf_broker_refuse_sources(vm->broker, 1);
    assert_status(perf_start_source(vm, OTHER), LIMIT);
    WAIT_UNTIL(!perf_broker_has_source(vm->broker, OTHER, 0, NULL));
    g_assert_cmphex(running_sources(vm), ==, 0);
}

static void test_records(PerfVm *vm)
{
    VPerfBrokerRecord sent[3];
    uint8_t buffer[sizeof(PerfRecord)];
    PerfRecord record;

    assert_status(perf_start_source(vm, OTHER), OK);
    for (unsigned i = 0; i < ARRAY_SIZE(sent); i++) {
        sent[i] = host_event(0, OTHER, 10 + i);
    }
    perf_offer_sample_buffers(vm, 0, 1);
    perf_had_interrupt(vm);
    perf_broker_send_records(vm->broker, sent, ARRAY_SIZE(sent));

    /* Two fit, and the third waits for a notification. */
    g_assert_cmpuint(perf_next_event(vm, 0, buffer, sizeof(buffer)), ==,
                     2 * SMALL);
    g_assert_true(perf_had_interrupt(vm));
    for (unsigned i = 0; i < 2; i++) {
        memcpy(&record, buffer + i * SMALL, SMALL);
        g_assert_cmpuint(record.size, ==, SMALL);
        g_assert_cmphex(record.flags, ==, i ? 0 : VIRTIO_PERF_TRACE_MORE);
        g_assert_cmpuint(record.values[0], ==, 10 + i);
    }
    perf_offer_sample_buffers(vm, 0, 1);
    perf_notify(vm, EVENTQ(0));
    record = next_record(vm, 0);
    g_assert_cmpuint(record.source, ==, OTHER);
    g_assert_cmphex(record.flags, ==, 0);
    g_assert_cmpuint(record.lost, ==, 0);
    g_assert_cmpuint(record.clock_id, ==, perf_read_clock(vm).clock_id);
    g_assert_cmpuint(record.time, ==, sent[2].trace.time - clock_epoch(vm));
    g_assert_cmpuint(record.values[0], ==, 12);
}

static void test_paused(PerfVm *vm)
{
    assert_status(perf_start_source(vm, OTHER), OK);
    perf_offer_sample_buffers(vm, 0, 1);
    qtest_qmp_assert_success(vm->qts, "{'execute': 'stop'}");
    perf_had_interrupt(vm);
    send_event(vm, host_event(0, OTHER, 7));
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(0)), ==, 0);
    g_assert_false(perf_had_interrupt(vm));

    qtest_qmp_assert_success(vm->qts, "{'execute': 'cont'}");
    g_assert_cmpuint(next_record(vm, 0).values[0], ==, 7);
    g_assert_true(perf_had_interrupt(vm));
}

static void test_own_vcpu_only(PerfVm *vm)
{
    assert_status(perf_start_source(vm, OTHER), OK);
    /* This one waits for a buffer, on a pair that then changes hands. */
    send_event(vm, host_event(0, OTHER, 100));
    assert_status(perf_attach(vm, 1, 0), OK);
    perf_offer_sample_buffers(vm, 0, 4);
    perf_offer_sample_buffers(vm, 1, 4);

    send_event(vm, host_event(0, OTHER, 200));
    send_event(vm, host_event(PERF_VCPUS, OTHER, 300));
    send_event(vm, host_event(1, OTHER, 1));
    g_assert_cmpuint(next_record(vm, 0).values[0], ==, 1);
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(0)), ==, 1);
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(1)), ==, 0);

    assert_status(perf_attach(vm, 0, 1), OK);
    perf_notify(vm, EVENTQ(1));
    g_assert_cmpuint(next_record(vm, 1).values[0], ==, 100);
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(0)), ==, 1);
}

/* Takes all that wait, and returns how many those were. */
static unsigned take_backlog(PerfVm *vm)
{
    uint8_t buffer[4 * KiB];
    unsigned count = 0;
    PerfRecord first;

    do {
        perf_offer_event_buffers(vm, 0, 1, sizeof(buffer));
        perf_notify(vm, EVENTQ(0));
        count += perf_next_event(vm, 0, buffer, sizeof(buffer)) /
                 sizeof(PerfRecord);
        memcpy(&first, buffer, sizeof(first));
    } while (first.flags & VIRTIO_PERF_TRACE_MORE);
    return count;
}

static void test_losses(PerfVm *vm)
{
    const unsigned count = MiB / sizeof(PerfRecord), lost_by_broker = 7;
    g_autofree VPerfBrokerRecord *flood = g_new(VPerfBrokerRecord, count);
    VPerfBrokerRecord last;
    unsigned delivered;

    assert_status(perf_start_source(vm, OTHER), OK);
    for (unsigned i = 0; i < count; i++) {
        flood[i] = host_event(0, OTHER, i);
        flood[i].trace.size = sizeof(PerfRecord);
    }
    /* With no buffer, the device still reads them all and serves the vCPU. */
    perf_broker_send_records(vm->broker, flood, count);
    assert_status(perf_arm(vm, 0, 0), OK);
    delivered = take_backlog(vm);
    g_assert_cmpuint(delivered, <, count);

    last = host_event(0, OTHER, 0);
    last.trace.lost = lost_by_broker;
    perf_offer_sample_buffers(vm, 0, 1);
    send_event(vm, last);
    g_assert_cmpuint(next_record(vm, 0).lost, ==,
                     count - delivered + lost_by_broker);
    assert_status(perf_list_sources(vm), OK);
    g_assert_cmpuint(vm->response.trace_list.lost, ==,
                     count - delivered + lost_by_broker);
}

/* This record would fit. */
static void test_short_buffer(PerfVm *vm)
{
    assert_status(perf_start_source(vm, OTHER), OK);
    perf_offer_event_buffers(vm, 0, 1, sizeof(PerfRecord) - 1);
    send_event(vm, host_event(0, OTHER, 1));
    g_assert_true(perf_is_broken(vm));
}

static void start_both(PerfVm *vm)
{
    assert_status(perf_start_source(vm, EXIT), OK);
    assert_status(perf_start_source(vm, OTHER), OK);
    g_assert_false(perf_had_config_change(vm));
}

static void test_policy_stops_source(PerfVm *vm)
{
    start_both(vm);
    perf_load_policy(vm, OTHER_RULE);
    g_assert_true(perf_had_config_change(vm));
    WAIT_UNTIL(!perf_broker_has_source(vm->broker, EXIT, 0, NULL));
    g_assert_cmphex(running_sources(vm), ==, BIT(OTHER));
    assert_status(perf_start_source(vm, EXIT), DENIED);
}

static void test_broker_dies(PerfVm *vm)
{
    start_both(vm);
    g_clear_pointer(&vm->broker, perf_broker_stop);
    WAIT_UNTIL(perf_had_config_change(vm));
    g_assert_cmphex(running_sources(vm), ==, 0);
    g_assert_cmpuint(perf_count_lines(vm, "qemu.log", "*broker has gone*"), ==,
                     1);
}

static void test_late_vcpu(PerfVm *vm)
{
    for (int is_refused = 0; is_refused < 2; is_refused++) {
        perf_start_driver(vm);
        assert_status(perf_attach(vm, 0, 0), OK);
        start_both(vm);
        g_assert_false(perf_broker_has_source(vm->broker, EXIT, 1, NULL));
        if (is_refused) {
            perf_broker_refuse_sources(vm->broker, 1);
        }
        assert_status(perf_attach(vm, 1, 1), OK);
        g_assert_cmpint(perf_had_config_change(vm), ==, is_refused);
        g_assert_cmpint(!running_sources(vm), ==, is_refused);
        g_assert_cmpint(!perf_broker_has_source(vm->broker, EXIT, 1, NULL), ==,
                        is_refused);
    }
}

static void assert_own_exits(PerfVm *vm, uint64_t start, uint64_t end)
{
    VPerfBrokerTraceRequest request;

    assert_status(perf_start_source(vm, EXIT), OK);
    g_assert_true(perf_broker_has_source(vm->broker, EXIT, 0, &request));
    g_assert_cmphex(request.own_exits.start, ==, start);
    g_assert_cmphex(request.own_exits.end, ==, end);
}

static void test_reset(PerfVm *vm)
{
    assert_status(perf_own_exits(vm, OWN_START, OWN_END), OK);
    assert_own_exits(vm, OWN_START, OWN_END);
    send_event(vm, host_event(0, EXIT, 1));

    perf_start_driver(vm);
    g_assert_cmphex(running_sources(vm), ==, 0);
    WAIT_UNTIL(!perf_broker_has_source(vm->broker, EXIT, 0, NULL));
    perf_attach_all(vm);
    assert_own_exits(vm, 0, 0);

    /* What waited for the last driver is not for this one. */
    perf_offer_sample_buffers(vm, 0, 1);
    send_event(vm, host_event(0, EXIT, 2));
    g_assert_cmpuint(next_record(vm, 0).values[0], ==, 2);
}

static void test_migration(PerfVm *vm)
{
    assert_status(perf_own_exits(vm, OWN_START, OWN_END), OK);
    start_both(vm);
    perf_migrate(vm, PERF_WITH_BROKER(EXIT_RULE));
    WAIT_UNTIL(perf_had_config_change(vm));
    assert_status(perf_stop_source(vm, EXIT), OK);
    assert_own_exits(vm, OWN_START, OWN_END);
}

static void test_limits(PerfVm *vm)
{
    perf_load_policy(vm, OTHER_RULE "[limits]\ndescriptors = 3\n");
    assert_status(perf_start_source(vm, OTHER), LIMIT);
    assert_reason(vm, "*descriptors = 3*");
    perf_load_policy(vm, OTHER_RULE "[limits]\nlocked-memory-kib = 200\n");
    assert_status(perf_start_source(vm, OTHER), LIMIT);
    assert_reason(vm, "*locked-memory-kib = 200*");
}

void perf_add_trace_tests(void)
{
    const PerfSetup tracing = PERF_WITH_BROKER(EXIT_RULE OTHER_RULE);

    perf_add_test("clock", test_clock, (PerfSetup) { 0 });
    perf_add_test("trace/refusals", test_refusals, (PerfSetup) { OTHER_RULE });
    perf_add_test("trace/start-and-stop", test_start_and_stop, tracing);
    perf_add_test("trace/records", test_records,
                  PERF_WITH_BROKER(OTHER_RULE, .layouts = PERF_EACH_LAYOUT));
    perf_add_test("trace/paused", test_paused, tracing);
    perf_add_test("trace/own-vcpu-only", test_own_vcpu_only, tracing);
    perf_add_test("trace/losses", test_losses, tracing);
    perf_add_test("trace/short-buffer", test_short_buffer, tracing);
    perf_add_test("trace/policy-stops", test_policy_stops_source, tracing);
    perf_add_test("trace/broker-dies", test_broker_dies, tracing);
    perf_add_test("trace/late-vcpu", test_late_vcpu, tracing);
    perf_add_test("trace/reset", test_reset, tracing);
    perf_add_test("trace/migration", test_migration, tracing);
    perf_add_test("trace/limits", test_limits, tracing);
}
