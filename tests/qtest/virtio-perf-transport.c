/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: feature bits, queue reset, and the IOMMU. */
#include "qemu/osdep.h"

#include "qemu/timer.h"
#include "standard-headers/linux/virtio_config.h"
#include "virtio-perf-broker.h"

#define POLICY PERF_ALLOW_ALL "[tracepoint kvm:kvm_mmio]\nfields = len\n"
#define SAMPLING (PERF_GUEST | VIRTIO_PERF_EVENT_SAMPLING)
#define BATCHED (SAMPLING | VIRTIO_PERF_EVENT_BATCH)

#define assert_status_if(call, condition, otherwise)                    \
    g_assert_cmpuint(call, ==, (condition) ? VIRTIO_PERF_S_OK           \
                                           : VIRTIO_PERF_S_##otherwise)

static uint64_t defined_features(void)
{
    return FEATURE(BATCH) | FEATURE(TRACE) | FEATURE(AGENT) | FEATURE(CLOCK) |
           FEATURE(PROFILE) | FEATURE(FIT) | FEATURE(EXIT_MODES) |
           (perf_is_x86() ? FEATURE(NMI) : 0);
}

static unsigned start_sampling(PerfVm *vm)
{
    return perf_sample(vm, PERF_FIRED_EVENT(PERF_GUEST), PERF_FIRED_PERIOD,
                       PERF_FIRED_PERIOD);
}

/* The next sample is that many periods from the start. */
static PerfSample assert_samples(PerfVm *vm, unsigned counter, unsigned periods)
{
    PerfSample sample;

    perf_offer_sample_buffers(vm, 0, 1);
    perf_broker_fire(vm->broker, PERF_FIRED_PERIOD);
    sample = perf_next_sample(vm, 0);
    g_assert_cmpuint(sample.value, ==, periods * PERF_FIRED_PERIOD);
    g_assert_cmpuint(perf_fresh_reading(vm, 0, counter).value, ==,
                     sample.value);
    return sample;
}

static void assert_agent(PerfVm *vm, bool is_on)
{
    struct virtio_perf_agent_call call = { VIRTIO_PERF_AGENT_OP_OPEN };

    qtest_memwrite(vm->qts, vm->request_buffer, &call, sizeof(call));
    perf_submit(vm, CALLQ, CHAIN(
        { vm->request_buffer, sizeof(call) },
        { vm->response_buffer, sizeof(PerfResult), true }));
    g_assert_cmpuint(perf_count_used(vm, CALLQ), ==, is_on);
    if (!is_on) {
        perf_take_stream(vm, "*nor a driver for one*");
    }

    /* It tells of its closed streams whenever the VM goes on. */
    perf_offer_notice_buffer(vm);
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'stop' }");
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'cont' }");
    g_assert_true(is_on || !perf_count_used(vm, NOTICEQ));
}

static void assert_trace(PerfVm *vm, bool is_on)
{
    const unsigned source = VIRTIO_PERF_TRACE_OTHER;

    assert_status_if(perf_list_sources(vm), is_on, UNKNOWN_OP);
    assert_status_if(perf_own_exits(vm, 1, 2), is_on, UNKNOWN_OP);
    assert_status_if(perf_start_source(vm, source), is_on, UNKNOWN_OP);
    g_assert_cmpint(perf_broker_has_source(vm->broker, source, 0, NULL), ==,
                    is_on);
    assert_status_if(perf_stop_source(vm, source), is_on, UNKNOWN_OP);
}

static void assert_batch(PerfVm *vm, bool is_on)
{
    assert_status_if(perf_open(vm, PERF_FIRED_EVENT(BATCHED)), is_on, INVALID);
    if (!is_on) {
        perf_new_counter(vm, PERF_FIRED_EVENT(SAMPLING));
    }
    assert_status_if(perf_set_batch_period(vm, vm->response.open.counter, 0, 0),
                     is_on, INVALID);
}

/* Just what was negotiated is there. NMI and PROFILE need a running vCPU. */
static void assert_features_work(PerfVm *vm)
{
    uint64_t on = vm->vdev->features;

    perf_attach_all(vm);
    assert_samples(vm, start_sampling(vm), 1);
    assert_status_if(perf_send(vm, REQUESTQ, REQUEST(FIT)), on & FEATURE(FIT),
                     UNKNOWN_OP);
    assert_status_if(perf_read_clock(vm).status, on & FEATURE(CLOCK),
                     UNKNOWN_OP);
    assert_trace(vm, on & FEATURE(TRACE));
    assert_batch(vm, on & FEATURE(BATCH));
    assert_status_if(perf_open(vm, VCPU_EVENT(EXITS, VIRTIO_PERF_EVENT_USER)),
                     on & FEATURE(EXIT_MODES), INVALID);
    assert_agent(vm, on & FEATURE(AGENT));
    g_assert_false(perf_is_broken(vm));
}

static void test_each_feature_off(PerfVm *vm)
{
    static const uint64_t unwanted[] = {
        0, FEATURE(NMI), FEATURE(BATCH), FEATURE(TRACE), FEATURE(AGENT),
        FEATURE(CLOCK) | FEATURE(TRACE), FEATURE(PROFILE), FEATURE(FIT),
        FEATURE(EXIT_MODES), UINT64_MAX,
    };

    for (unsigned i = 0; i < ARRAY_SIZE(unwanted); i++) {
        vm->unwanted = unwanted[i];
        perf_start_driver(vm);
        assert_features_work(vm);
    }
}

static void test_features_migrate(PerfVm *vm)
{
    vm->unwanted = FEATURE(TRACE);
    perf_start_driver(vm);
    perf_migrate(vm, PERF_WITH_BROKER(POLICY));
    assert_features_work(vm);
}

static void test_trace_needs_clock(PerfVm *vm)
{
    g_assert_false(perf_negotiate(vm,
                                  perf_usual_features(vm) & ~FEATURE(CLOCK)));
    perf_start_driver(vm);
    assert_status(perf_list(vm), OK);
}

/* QEMU drops them. They must not stand for anything, nor spoil a migration. */
static void test_unknown_features(PerfVm *vm)
{
    uint64_t unknown = (PERF_DEVICE_FEATURES & ~defined_features()) |
                       BIT_ULL(50) | BIT_ULL(63);

    g_assert_cmphex(qvirtio_get_features(vm->vdev) & PERF_DEVICE_FEATURES, ==,
                    defined_features());
    vm->unwanted = PERF_DEVICE_FEATURES;
    g_assert_true(perf_negotiate(vm, perf_usual_features(vm) | unknown));
    perf_enable_queues(vm);
    qvirtio_set_driver_ok(vm->vdev);
    perf_migrate(vm, PERF_WITH_BROKER(POLICY));
    assert_features_work(vm);
}

static void test_properties_off(PerfVm *vm)
{
    g_assert_cmphex(qvirtio_get_features(vm->vdev) &
                    (BIT_ULL(VIRTIO_RING_F_INDIRECT_DESC) |
                     BIT_ULL(VIRTIO_RING_F_EVENT_IDX) |
                     BIT_ULL(VIRTIO_F_RING_RESET)), ==, 0);
    assert_features_work(vm);
}

static void test_before_driver_ok(PerfVm *vm)
{
    static const unsigned queues[] = { REQUESTQ, CPUQ(0), CALLQ };

    g_assert_true(perf_negotiate(vm, perf_usual_features(vm)));
    perf_enable_queues(vm);
    for (unsigned i = 0; i < ARRAY_SIZE(queues); i++) {
        perf_offer_request(vm, queues[i], REQUEST(LIST), i);
        perf_notify(vm, queues[i]);
    }
    /* A reload waits for any request in flight. */
    perf_load_policy(vm, POLICY);
    for (unsigned i = 0; i < ARRAY_SIZE(queues); i++) {
        g_assert_cmpuint(perf_count_used(vm, queues[i]), ==, 0);
    }

    qvirtio_set_driver_ok(vm->vdev);
    for (unsigned i = 0; i < ARRAY_SIZE(queues); i++) {
        perf_notify(vm, queues[i]);
        perf_wait_for_used(vm, queues[i]);
    }
}

static void test_used_notifications(PerfVm *vm)
{
    perf_had_interrupt(vm);
    assert_status(perf_list(vm), OK);
    g_assert_true(perf_had_interrupt(vm));
    assert_status(perf_arm(vm, 0, 0), OK);
    g_assert_true(perf_had_interrupt(vm));
    assert_call(vm, OPEN, 0, 0, OK);
    g_assert_true(perf_had_interrupt(vm));

    for (unsigned queue = 0; queue < PERF_QUEUES; queue++) {
        perf_suppress_interrupts(vm, queue);
    }
    assert_status(perf_list(vm), OK);
    assert_status(perf_arm(vm, 0, 0), OK);
    assert_call(vm, OPEN, 0, 0, OK);
    g_assert_false(perf_had_interrupt(vm));
}

/* Between reset and enable, the device must leave the old ring alone. */
static void reset_queue_around(PerfVm *vm, unsigned queue,
                               void (*meanwhile)(PerfVm *vm))
{
    unsigned used;

    perf_reset_queue(vm, queue);
    used = perf_count_used(vm, queue);
    perf_notify(vm, queue);
    meanwhile(vm);
    g_assert_cmpuint(perf_count_used(vm, queue), ==, used);
    perf_enable_queue(vm, queue);
    g_assert_false(perf_is_broken(vm));
}

static void finish_requests(PerfVm *vm)
{
    perf_load_policy(vm, POLICY);
    perf_settle(vm);
}

static void lose_a_sample(PerfVm *vm)
{
    perf_broker_fire(vm->broker, PERF_FIRED_PERIOD);
    WAIT_UNTIL(perf_total(vm, "lost-samples") == 1);
}

static void test_queue_reset(PerfVm *vm)
{
    unsigned counter = start_sampling(vm);
    int stream;

    assert_call(vm, OPEN, 0, 0, OK);
    stream = perf_take_stream(vm, NULL);

    for (unsigned i = 0; i < 4; i++) {
        perf_offer_request(vm, REQUESTQ, REQUEST(LIST), i);
    }
    perf_notify(vm, REQUESTQ);
    reset_queue_around(vm, REQUESTQ, finish_requests);
    assert_status(perf_list(vm), OK);
    assert_samples(vm, counter, 1);

    /* This one would disarm the counter. */
    perf_offer_request(vm, CPUQ(0), REQUEST(ARM), 0);
    reset_queue_around(vm, CPUQ(0), perf_settle);
    assert_status(perf_read_clock(vm).status, OK);
    assert_samples(vm, counter, 2);

    reset_queue_around(vm, DOORBELL, perf_settle);
    assert_samples(vm, counter, 3);

    perf_offer_sample_buffers(vm, 0, 2);
    reset_queue_around(vm, EVENTQ(0), lose_a_sample);
    g_assert_cmpuint(assert_samples(vm, counter, 5).lost, ==, 1);

    perf_offer_notice_buffer(vm);
    perf_reset_queue(vm, NOTICEQ);
    g_assert_cmpint(write(stream, "ask", 3), ==, 3);
    reset_queue_around(vm, NOTICEQ, perf_settle);
    g_assert_cmphex(perf_next_notice(vm).readable, ==, BIT(0));

    perf_offer_request(vm, CALLQ, REQUEST(LIST), 0);
    reset_queue_around(vm, CALLQ, perf_settle);
    g_assert_cmpuint(CALL(vm, READ, 0, 8).size, ==, 3);
    assert_samples(vm, counter, 6);
    close(stream);

    perf_migrate(vm, PERF_WITH_BROKER(POLICY));
    assert_samples(vm, counter, 7);
    assert_status(perf_close(vm, counter), OK);
}

/* The eventq has a test of its own for this. */
static void test_rings_wrap(PerfVm *vm)
{
    for (unsigned i = 0; i <= 2 * vm->queues[REQUESTQ].size; i++) {
        assert_status(perf_attach(vm, 0, 0), OK);
    }
    for (unsigned i = 0; i <= 2 * vm->queues[CPUQ(0)].size; i++) {
        assert_status(perf_read_clock(vm).status, OK);
    }
    for (unsigned i = 0; i <= 2 * vm->queues[NOTICEQ].size; i++) {
        assert_call(vm, OPEN, i, 0, OK);
        close(perf_take_stream(vm, NULL));
        g_assert_cmphex(perf_next_notice(vm).readable, ==, BIT(i));
    }
}

/* The IOMMU maps nothing at the buffer's own address. */
static void test_untranslated_address(PerfVm *vm)
{
    uint64_t untranslated = vm->response_buffer - perf_device_address(vm, 0);

    qtest_memwrite(vm->qts, vm->request_buffer, &REQUEST(ARM),
                   sizeof(PerfRequest));
    qtest_writel(vm->qts, vm->response_buffer, UINT32_MAX);
    perf_submit(vm, CPUQ(0), CHAIN({ vm->request_buffer, sizeof(PerfRequest) },
                                   { untranslated, sizeof(uint32_t), true }));
    g_assert_true(perf_count_used(vm, CPUQ(0)) || perf_is_broken(vm));
    g_assert_cmphex(qtest_readl(vm->qts, vm->response_buffer), ==, UINT32_MAX);
}

void perf_add_transport_tests(void)
{
    const PerfSetup plain = { 0 }, fired = PERF_WITH_BROKER(POLICY);

    perf_add_test("features/each-off", test_each_feature_off, fired);
    perf_add_test("features/migrate", test_features_migrate, fired);
    perf_add_test("features/trace-needs-clock", test_trace_needs_clock, plain);
    perf_add_test("features/unknown", test_unknown_features, fired);
    perf_add_test("features/properties-off", test_properties_off,
                  PERF_WITH_BROKER(POLICY, .layouts = PERF_SPLIT_ONLY,
                                   .properties = "indirect_desc=off,"
                                   "event_idx=off,queue_reset=off,"
                                   "ioeventfd=off,vectors=0"));
    perf_add_test("rings/before-driver-ok", test_before_driver_ok, plain);
    perf_add_test("rings/notifications", test_used_notifications, plain);
    perf_add_test("rings/wrap", test_rings_wrap,
                  (PerfSetup) { .layouts = PERF_EACH_LAYOUT });
    perf_add_test("rings/queue-reset", test_queue_reset,
                  PERF_WITH_BROKER(POLICY, .layouts = PERF_EACH_LAYOUT));
    perf_add_test("rings/untranslated-address", test_untranslated_address,
                  (PerfSetup) { .layouts = PERF_IOMMU_ONLY });
}
