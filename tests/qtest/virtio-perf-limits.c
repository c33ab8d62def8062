/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: each limit of the policy. */
#include "qemu/osdep.h"

#include "qemu/timer.h"
#include "virtio-perf-broker.h"

#define LIMITS(line) PERF_ALLOW_ALL "[limits]\n" line "\n"
#define COUNTERS 3
#define DESCRIPTORS 5
#define LOCKED_KIB 300
#define RESERVE 1
#define REQUEST_RATE 20
#define SAMPLE_RATE 200
#define SAMPLES 128

/* Returns how many opened. Both sides must be told which limit it was. */
static unsigned open_until_limit(PerfVm *vm, PerfEvent event, const char *limit)
{
    g_autofree char *pattern = g_strdup_printf("*%s*", limit);
    unsigned count = 0, last = 0, descriptors = 0;

    while (perf_open(vm, event) == VIRTIO_PERF_S_OK) {
        last = vm->response.open.counter;
        descriptors = perf_count_descriptors(vm);
        g_assert_cmpuint(++count, <=, VIRTIO_PERF_MAX_COUNTERS);
    }
    assert_status(vm->response.status, LIMIT);
    assert_reason(vm, pattern);
    g_assert_cmpuint(perf_count_lines(vm, "qemu.log", pattern), ==, 1);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, descriptors);

    assert_status(perf_close(vm, last), OK);
    assert_status(perf_open(vm, event), OK);
    return count;
}

static void test_counters(PerfVm *vm)
{
    g_assert_cmpuint(open_until_limit(vm, VCPU_EVENT(CLOCK, 0), "counters"),
                     ==, COUNTERS);
}

static void test_all_counters(PerfVm *vm)
{
    g_assert_cmpuint(open_until_limit(vm, VCPU_EVENT(CLOCK, 0), "counters"),
                     ==, VIRTIO_PERF_MAX_COUNTERS);
    assert_status(perf_arm(vm, 0, UINT64_MAX), OK);
}

static void test_descriptors(PerfVm *vm)
{
    g_assert_cmpuint(open_until_limit(vm, VCPU_EVENT(CLOCK, 0), "descriptors"),
                     ==, DESCRIPTORS / PERF_VCPUS);
}

static void test_descriptors_at_attach(PerfVm *vm)
{
    unsigned counter;

    perf_start_driver(vm);
    assert_status(perf_attach(vm, 0, 0), OK);
    g_assert_cmpuint(open_until_limit(vm, VCPU_EVENT(CLOCK, 0), "descriptors"),
                     ==, DESCRIPTORS);
    counter = vm->response.open.counter;
    assert_status(perf_attach(vm, 1, 1), OK);
    g_assert_cmpuint(perf_reading(vm, 1, counter).state, ==,
                     VIRTIO_PERF_STATE_STOPPED);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, DESCRIPTORS);
}

static void test_locked_memory(PerfVm *vm)
{
    open_until_limit(vm, VCPU_EVENT(CLOCK, VIRTIO_PERF_EVENT_SAMPLING),
                     "locked-memory-kib");
    g_assert_cmpuint(perf_mapped_kib(vm), >, LOCKED_KIB / 2);
    g_assert_cmpuint(perf_mapped_kib(vm), <=, LOCKED_KIB);
    assert_status(perf_open(vm, VCPU_EVENT(CLOCK, 0)), OK);
}

static uint32_t fit(PerfVm *vm, uint64_t counters)
{
    PerfRequest request = REQUEST(FIT);

    request.fit.counters = counters;
    return perf_send(vm, REQUESTQ, request);
}

static void test_slots(PerfVm *vm)
{
    uint64_t armed = BIT_ULL(perf_new_counter(vm, VCPU_EVENT(CLOCK, 0)));
    uint64_t extra;

    assert_status(perf_list(vm), OK);
    g_assert_cmpuint(vm->response.list.slots, ==, PERF_SLOTS - RESERVE);

    for (unsigned i = 0; i < PERF_SLOTS - RESERVE; i++) {
        armed |= BIT_ULL(perf_new_counter(vm, HW_EVENT(CYCLES, PERF_GUEST)));
    }
    extra = BIT_ULL(perf_new_counter(vm, HW_EVENT(BRANCHES, PERF_GUEST)));
    g_assert_cmpuint(vm->response.open.slots, ==, PERF_SLOTS - RESERVE);
    assert_status(fit(vm, armed), OK);
    assert_status(fit(vm, armed | extra), LIMIT);
    assert_status(fit(vm, extra << 1), INVALID);
    assert_status(perf_arm(vm, 0, armed), OK);
    assert_status(perf_arm(vm, 0, armed | extra), LIMIT);
    assert_status(perf_arm(vm, 1, extra), OK);
}

/* Ice Lake has eight slots, of which only four count the first-level cache. */
static void test_constraints(PerfVm *vm)
{
    const PerfEvent loads = { VIRTIO_PERF_TYPE_CACHE, PERF_GUEST, 0 };
    uint64_t group = 0, fifth;

    for (unsigned i = 0; i < 4; i++) {
        group |= BIT_ULL(perf_new_counter(vm, loads));
    }
    fifth = BIT_ULL(perf_new_counter(vm, loads));
    g_assert_cmpuint(vm->response.open.slots, ==, 8);
    g_assert_cmpuint(vm->response.open.slot_limit, ==, 4);
    g_assert_cmpuint(vm->response.open.fixed_slot, ==, 0);
    assert_status(fit(vm, group | fifth), LIMIT);

    for (unsigned i = 0; i < 4; i++) {
        group |= BIT_ULL(perf_new_counter(vm, HW_EVENT(BRANCHES, PERF_GUEST)));
    }
    group |= BIT_ULL(perf_new_counter(vm, HW_EVENT(CYCLES, PERF_GUEST)));
    g_assert_cmpuint(vm->response.open.slot_limit, ==, 0);
    g_assert_cmpuint(vm->response.open.fixed_slot, !=, 0);
    assert_status(fit(vm, group), OK);
    assert_status(perf_arm(vm, 0, group), OK);

    group |= BIT_ULL(perf_new_counter(vm, HW_EVENT(CYCLES, PERF_GUEST)));
    assert_status(fit(vm, group), LIMIT);
    assert_status(perf_arm(vm, 0, group), LIMIT);
}

static void test_arm_over_limit(PerfVm *vm)
{
    unsigned counters[PERF_SLOTS + 2];
    uint64_t all = 0, first;

    for (unsigned i = 0; i < ARRAY_SIZE(counters); i++) {
        counters[i] = perf_new_counter(vm, PERF_FIRED_EVENT(PERF_GUEST));
        all |= BIT_ULL(counters[i]);
    }
    first = BIT_ULL(counters[0]);
    assert_status(perf_arm(vm, 0, first), OK);
    assert_status(perf_arm(vm, 0, all & ~first), LIMIT);

    perf_broker_fire(vm->broker, 10);
    for (unsigned i = 0; i < ARRAY_SIZE(counters); i++) {
        g_assert_cmpuint(perf_fresh_reading(vm, 0, counters[i]).value, ==,
                         i ? 0 : 10);
    }
}

/* An event that could never be armed must not open and read 0. */
static void test_all_slots_reserved(PerfVm *vm)
{
    assert_status(perf_list(vm), OK);
    g_assert_cmpuint(vm->response.list.slots, ==, 0);
    g_assert_cmphex(vm->response.list.hardware_events, ==, 0);
    assert_status(perf_open(vm, HW_EVENT(CYCLES, PERF_GUEST)), LIMIT);
    assert_reason(vm, "*host-reserve*");
}

/* A second's worth may come at once. */
static void test_request_rate(PerfVm *vm)
{
    g_autoptr(GTimer) timer = g_timer_new();
    uint64_t field = offsetof(struct virtio_perf_config, throttled_requests);
    unsigned requests = 0;

    while (qvirtio_config_readl(vm->vdev, field) < REQUEST_RATE / 2) {
        assert_status(perf_list(vm), OK);
        g_assert_cmpuint(++requests, <=,
                         REQUEST_RATE * (1 + g_timer_elapsed(timer, NULL)) + 1);
    }
    g_assert_cmpuint(qvirtio_config_readl(vm->vdev, field), <=, requests);
}

/* Asks for period 1 on some counters, and returns their bitmap. */
static uint64_t sample_flat_out(PerfVm *vm, unsigned counters)
{
    uint64_t armed = 0;

    perf_offer_sample_buffers(vm, 0, SAMPLES);
    while (counters--) {
        unsigned counter = perf_new_counter(
            vm, VCPU_EVENT(CLOCK, VIRTIO_PERF_EVENT_SAMPLING));

        g_assert_cmpuint(vm->response.open.min_period, >=,
                         NANOSECONDS_PER_SECOND / SAMPLE_RATE);
        assert_status(perf_set_period(vm, 0, counter, 1, 1), OK);
        armed |= BIT_ULL(counter);
    }
    assert_status(perf_arm(vm, 0, armed), OK);
    return armed;
}

static void assert_within_sample_rate(GTimer *timer)
{
    g_assert_cmpfloat(SAMPLES, <=,
                      SAMPLE_RATE * (g_timer_elapsed(timer, NULL) + 0.1));
}

static void test_sample_rate(PerfVm *vm)
{
    g_autoptr(GTimer) timer = g_timer_new();

    sample_flat_out(vm, 1);
    for (unsigned i = 0; i < SAMPLES; i++) {
        g_assert_cmpuint(perf_next_sample(vm, 0).period, >=,
                         NANOSECONDS_PER_SECOND / SAMPLE_RATE);
    }
    assert_within_sample_rate(timer);
}

static void test_sample_rate_is_shared(PerfVm *vm)
{
    g_autoptr(GTimer) timer = g_timer_new();
    unsigned first = ctz64(sample_flat_out(vm, 16));
    unsigned throttled = 0, lost = 0;
    uint64_t served = 0;
    PerfReading reading;

    for (unsigned i = 0; i < SAMPLES; i++) {
        PerfSample sample = perf_next_sample(vm, 0);

        served |= BIT_ULL(sample.counter);
        throttled += sample.flags & VIRTIO_PERF_SAMPLE_THROTTLED;
        lost += i < SAMPLES / 2 ? 0 : sample.lost;
    }
    assert_within_sample_rate(timer);
    g_assert_cmpuint(throttled, >, 0);
    /* The first counter alone could use up the rate. */
    g_assert_cmpuint(ctpop64(served), >, 1);
    /* The host must take fewer samples, not just drop them. */
    g_assert_cmpuint(lost, <, SAMPLES);

    reading = perf_fresh_reading(vm, 0, first);
    g_assert_cmpuint(reading.time_running, ==, reading.time_enabled);
    g_assert_cmpuint(reading.value, >, reading.time_enabled / 10 * 9);
}

static void test_sample_rate_survives_rearming(PerfVm *vm)
{
    g_autoptr(GTimer) timer = g_timer_new();
    uint64_t armed = sample_flat_out(vm, 1);

    WAIT_UNTIL(perf_arm(vm, 0, 0) == VIRTIO_PERF_S_OK &&
               perf_set_period(vm, 0, ctz64(armed), 1, 1) == VIRTIO_PERF_S_OK &&
               perf_arm(vm, 0, armed) == VIRTIO_PERF_S_OK &&
               perf_count_used(vm, EVENTQ(0)) == SAMPLES);
    assert_within_sample_rate(timer);
}

#define STALL_POLICY PERF_ALLOW_ALL "[tracepoint made:up]\nfields =\n"

static void test_stall_is_waited_for_once(PerfVm *vm)
{
    const unsigned requests = 40;
    int64_t start;

    perf_broker_stall(vm->broker, true);
    assert_status(perf_open(vm, VCPU_EVENT(CLOCK, 0)), CANNOT_COUNT);
    assert_reason(vm, "*virtio-perf-broker does not answer*");

    start = g_get_monotonic_time();
    for (unsigned i = 0; i < requests; i++) {
        assert_status(perf_start_source(vm, VIRTIO_PERF_TRACE_OTHER),
                      CANNOT_COUNT);
        assert_reason(vm, "*virtio-perf-broker does not answer*");
    }
    g_assert_cmpint(g_get_monotonic_time() - start, <,
                    requests * VPERF_BROKER_PATIENCE_US / 4);

    perf_broker_stall(vm->broker, false);
    WAIT_UNTIL(perf_start_source(vm, VIRTIO_PERF_TRACE_OTHER) ==
               VIRTIO_PERF_S_OK);

    perf_broker_stall(vm->broker, true);
    assert_status(perf_stop_source(vm, VIRTIO_PERF_TRACE_OTHER), CANNOT_COUNT);
    assert_reason(vm, "the last host events are lost*does not answer*");
}

static void open_into_stall(PerfVm *vm)
{
    PerfRequest request = REQUEST(OPEN);

    request.open = VCPU_EVENT(CLOCK, 0);
    perf_broker_stall(vm->broker, true);
    perf_offer_request(vm, REQUESTQ, request, 0);
    perf_notify(vm, REQUESTQ);
    WAIT_UNTIL(perf_broker_holds_request(vm->broker));
}

/* Had the operator's command waited, the request would have been refused. */
static void assert_open_is_served_afresh(PerfVm *vm)
{
    perf_wait_for_used(vm, REQUESTQ);
    assert_status(perf_response_at(vm, 0).status, OK);
    g_assert_cmpuint(perf_response_at(vm, 0).open.counter, ==, 0);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, PERF_VCPUS);
    assert_status(perf_close(vm, 0), OK);
}

static void test_stall_holds_up_no_operator(PerfVm *vm)
{
    open_into_stall(vm);
    perf_load_policy(vm, STALL_POLICY);
    perf_broker_stall(vm->broker, false);
    assert_open_is_served_afresh(vm);

    assert_status(perf_list(vm), OK);
    open_into_stall(vm);
    perf_migrate(vm, PERF_WITH_BROKER(STALL_POLICY));
    assert_open_is_served_afresh(vm);
}

static void test_stall_holds_up_no_reset(PerfVm *vm)
{
    perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    assert_status(perf_start_source(vm, VIRTIO_PERF_TRACE_OTHER), OK);
    perf_broker_stall(vm->broker, true);
    perf_start_driver(vm);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);

    /* A wait would have ended with the loss of the broker. */
    perf_broker_stall(vm->broker, false);
    perf_attach_all(vm);
    assert_status(perf_start_source(vm, VIRTIO_PERF_TRACE_OTHER), OK);
    g_assert_cmpuint(perf_count_lines(vm, "qemu.log", "*broker*"), ==, 0);
}

void perf_add_limit_tests(void)
{
    const PerfSetup few_descriptors = {
        LIMITS("descriptors = " stringify(DESCRIPTORS))
    };
    const PerfSetup few_samples = {
        LIMITS("samples-per-vcpu-second = " stringify(SAMPLE_RATE)),
        .spin = true
    };

    perf_add_test("limits/counters", test_counters, (PerfSetup) {
        LIMITS("counters = " stringify(COUNTERS))
    });
    perf_add_test("limits/all-counters", test_all_counters, (PerfSetup) { 0 });
    perf_add_test("limits/descriptors", test_descriptors, few_descriptors);
    perf_add_test("limits/descriptors-at-attach", test_descriptors_at_attach,
                  few_descriptors);
    perf_add_test("limits/locked-memory", test_locked_memory, (PerfSetup) {
        LIMITS("locked-memory-kib = " stringify(LOCKED_KIB))
    });
    perf_add_test("limits/slots", test_slots, (PerfSetup) {
        LIMITS("host-reserve = " stringify(RESERVE)), .pmu = true
    });
    perf_add_test("limits/constraints", test_constraints, (PerfSetup) {
        .pmu = true, .variable = "HOST_PMU_MODEL=icelake"
    });
    perf_add_test("limits/arm", test_arm_over_limit,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL));
    perf_add_test("limits/all-slots-reserved", test_all_slots_reserved,
                  (PerfSetup) { LIMITS("host-reserve = 64"), .pmu = true });
    perf_add_test("limits/request-rate", test_request_rate, (PerfSetup) {
        LIMITS("requests-per-second = " stringify(REQUEST_RATE))
    });
    perf_add_test("limits/sample-rate", test_sample_rate, few_samples);
    perf_add_test("limits/sample-rate-shared", test_sample_rate_is_shared,
                  few_samples);
    perf_add_test("limits/sample-rate-rearming",
                  test_sample_rate_survives_rearming, few_samples);
    perf_add_test("stalled-broker/once", test_stall_is_waited_for_once,
                  PERF_WITH_BROKER(STALL_POLICY));
    perf_add_test("stalled-broker/operator", test_stall_holds_up_no_operator,
                  PERF_WITH_BROKER(STALL_POLICY, .layouts = PERF_EACH_LAYOUT));
    perf_add_test("stalled-broker/reset", test_stall_holds_up_no_reset,
                  PERF_WITH_BROKER(STALL_POLICY));
}
