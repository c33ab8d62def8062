/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: the counter page and snapshots. */
#include "qemu/osdep.h"

#include "qemu/timer.h"
#include "virtio-perf-broker.h"

/* In nanoseconds of vcpu_clock. */
#define PERIOD (2 * SCALE_MS)

static unsigned arm_clock(PerfVm *vm)
{
    unsigned counter = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));

    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    return counter;
}

static void test_counts_while_armed(PerfVm *vm)
{
    unsigned counter = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    unsigned pacer = arm_clock(vm);
    uint64_t both = BIT_ULL(counter) | BIT_ULL(pacer);
    PerfReading first, second;
    uint64_t paced, unseen;

    perf_run_for(vm, pacer, 5 * PERIOD);
    g_assert_cmpuint(perf_reading(vm, 0, counter).value, ==, 0);

    assert_status(perf_arm(vm, 0, both), OK);
    perf_run_for(vm, counter, PERIOD);
    /* It counts on between its last snapshot and its disarming. */
    unseen = perf_reading(vm, 0, pacer).value;
    assert_status(perf_arm(vm, 0, BIT_ULL(pacer)), OK);
    unseen = perf_reading(vm, 0, pacer).value - unseen;
    first = perf_reading(vm, 0, counter);
    g_assert_cmpuint(first.value, >=, PERIOD);
    g_assert_cmpuint(first.time_enabled, >=, PERIOD / 2);
    g_assert_cmpuint(first.time_running, ==, first.time_enabled);

    perf_run_for(vm, pacer, 5 * PERIOD);
    second = perf_reading(vm, 0, counter);
    g_assert_cmpmem(&first, sizeof(first), &second, sizeof(second));

    /* It goes on from where it was, without the time in between. */
    paced = perf_fresh_reading(vm, 0, pacer).value;
    assert_status(perf_arm(vm, 0, both), OK);
    second = perf_fresh_reading(vm, 0, counter);
    paced = perf_fresh_reading(vm, 0, pacer).value - paced;
    g_assert_cmpuint(second.value, >=, first.value);
    g_assert_cmpuint(second.value - first.value, <=, unseen + paced + PERIOD);

    g_assert_cmpuint(perf_reading(vm, 1, counter).value, ==, 0);
}

static void test_number_reused_from_zero(PerfVm *vm)
{
    unsigned counter = arm_clock(vm);
    PerfReading reading;

    perf_run_for(vm, counter, PERIOD);
    assert_status(perf_close(vm, counter), OK);
    while (perf_new_counter(vm, VCPU_EVENT(CLOCK, 0)) != counter) {
        continue;
    }
    reading = perf_fresh_reading(vm, 0, counter);
    g_assert_cmpuint(reading.value, ==, 0);
    g_assert_cmpuint(reading.time_enabled, ==, 0);
    g_assert_cmpuint(reading.time_running, ==, 0);
}

static void test_sequence(PerfVm *vm)
{
    uint32_t first = perf_sequence(vm, 0), second = perf_sequence(vm, 1);

    perf_notify(vm, CPUQ(1));
    g_assert_cmpuint(perf_sequence(vm, 0), ==, first);
    g_assert_cmpuint(perf_sequence(vm, 1), !=, second);

    /* We are no vCPU, so the doorbell is for all of them. */
    second = perf_sequence(vm, 1);
    perf_notify(vm, DOORBELL);
    g_assert_cmpuint(perf_sequence(vm, 0), !=, first);
    g_assert_cmpuint(perf_sequence(vm, 1), !=, second);
}

static void test_page_is_read_only(PerfVm *vm)
{
    g_autofree uint8_t *before = g_malloc(vm->pages_size);
    g_autofree uint8_t *after = g_malloc(vm->pages_size);
    PerfBuffer answer_into_page[] = {
        { vm->request_buffer, sizeof(PerfRequest) },
        { vm->pages, sizeof(PerfResponse), true },
        { 0 }
    };

    arm_clock(vm);
    assert_status(perf_list(vm), OK);
    qtest_memread(vm->qts, vm->pages, before, vm->pages_size);

    qtest_memset(vm->qts, vm->pages, 0xa5, vm->pages_size);
    perf_exchange(vm, REQUESTQ, answer_into_page);

    qtest_memread(vm->qts, vm->pages, after, vm->pages_size);
    g_assert_cmpmem(before, vm->pages_size, after, vm->pages_size);
}

static void assert_never_goes_back(PerfVm *vm, unsigned counter,
                                   PerfReading *last, uint64_t value)
{
    PerfReading now = perf_reading(vm, 0, counter);

    g_assert_cmpuint(now.value, ==, value);
    g_assert_cmpuint(now.time_enabled, >=, last->time_enabled);
    g_assert_cmpuint(now.time_running, >=, last->time_running);
    *last = now;
}

static void test_exact_counts(PerfVm *vm)
{
    unsigned counter = perf_new_counter(vm, PERF_FIRED_EVENT(PERF_GUEST));
    PerfRequest arm = REQUEST(ARM);
    PerfReading last = { 0 };

    perf_broker_fire(vm->broker, 1000);
    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    perf_broker_fire(vm->broker, 1);
    assert_never_goes_back(vm, counter, &last, 0);
    perf_notify(vm, DOORBELL);
    assert_never_goes_back(vm, counter, &last, 1);
    perf_broker_fire(vm->broker, 2);
    perf_notify(vm, CPUQ(0));
    assert_never_goes_back(vm, counter, &last, 3);

    /* Only a snapshot after the second ARM can show these 4. */
    perf_broker_fire(vm->broker, 4);
    assert_status(perf_arm(vm, 0, 0), OK);
    perf_broker_fire(vm->broker, 1000);
    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    assert_never_goes_back(vm, counter, &last, 7);

    /* And only one after the last request of several. */
    perf_broker_fire(vm->broker, 8);
    assert_status(perf_attach(vm, 0, 1), OK);
    perf_broker_fire(vm->broker, 1000);
    perf_offer_request(vm, CPUQ(1), REQUEST(CLOCK), 0);
    arm.arm.counters = BIT_ULL(counter);
    perf_offer_request(vm, CPUQ(1), arm, 1);
    perf_notify(vm, CPUQ(1));
    perf_wait_for_used(vm, CPUQ(1));
    perf_wait_for_used(vm, CPUQ(1));
    assert_never_goes_back(vm, counter, &last, 15);

    perf_broker_fire(vm->broker, 16);
    perf_load_policy(vm, "[events]\nallow = cycles\n");
    perf_broker_fire(vm->broker, 1000);
    assert_status(perf_arm(vm, 1, BIT_ULL(counter)), OK);
    assert_never_goes_back(vm, counter, &last, 31);
    g_assert_cmpuint(last.state, ==, VIRTIO_PERF_STATE_STOPPED);
}

static void test_each_vcpu(PerfVm *vm)
{
    unsigned counter = perf_new_counter(vm, PERF_FIRED_EVENT(PERF_GUEST));

    assert_status(perf_arm(vm, 1, BIT_ULL(counter)), OK);
    perf_broker_fire(vm->broker, 1);
    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    perf_broker_fire(vm->broker, 2);
    g_assert_cmpuint(perf_fresh_reading(vm, 0, counter).value, ==, 2);
    g_assert_cmpuint(perf_fresh_reading(vm, 1, counter).value, ==, 3);

    /* Both vCPUs are concerned: one loses its pair, and one changes it. */
    assert_status(perf_attach(vm, 1, 0), OK);
    perf_broker_fire(vm->broker, 1000);
    g_assert_cmpuint(perf_fresh_reading(vm, 0, counter).value, ==, 2);
    g_assert_cmpuint(perf_fresh_reading(vm, 1, counter).value, ==, 3);

    assert_status(perf_close(vm, counter), OK);
    for (unsigned vcpu = 0; vcpu < PERF_VCPUS; vcpu++) {
        PerfReading reading = perf_reading(vm, vcpu, counter);
        PerfReading closed = { .state = VIRTIO_PERF_STATE_CLOSED };

        g_assert_cmpmem(&reading, sizeof(reading), &closed, sizeof(closed));
    }
}

static void test_failed_read(PerfVm *vm)
{
    const PerfReading wanted = { 10, 30, 20, VIRTIO_PERF_STATE_OPEN };
    unsigned counter;

    perf_broker_break_next_event(vm->broker, (VPerfCount) { 10, 30, 20 });
    counter = perf_new_counter(vm, PERF_FIRED_EVENT(PERF_GUEST));
    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    for (unsigned i = 0; i < 2; i++) {
        PerfReading reading = perf_fresh_reading(vm, 0, counter);

        g_assert_cmpmem(&reading, sizeof(reading), &wanted, sizeof(wanted));
    }
}

/* A vCPU learns its index, and the doorbell answers it alone. */
static void test_from_a_vcpu(PerfVm *vm)
{
    uint64_t config = vm->pci->bar.addr + vm->pci->device_cfg_offset;
    uint32_t own = perf_sequence(vm, 0), other = perf_sequence(vm, 1);

    qtest_writew(vm->qts, vm->response_buffer, VIRTIO_PERF_NO_VCPU);
    perf_guest_copy(vm, vm->response_buffer,
                    config + offsetof(struct virtio_perf_config, vcpu));
    g_assert_cmpuint(qtest_readw(vm->qts, vm->response_buffer), ==, 0);

    qtest_writew(vm->qts, vm->request_buffer, DOORBELL);
    perf_guest_copy(vm, perf_notify_address(vm, DOORBELL), vm->request_buffer);
    g_assert_cmpuint(perf_sequence(vm, 0), !=, own);
    g_assert_cmpuint(perf_sequence(vm, 1), ==, other);

    /* A vCPU's store takes another path than ours. */
    perf_guest_copy(vm, perf_page_address(vm, 1), vm->request_buffer);
    g_assert_cmpuint(perf_sequence(vm, 1), ==, other);
}

void perf_add_counting_tests(void)
{
    const PerfSetup plain = { 0 }, spinning = { .spin = true };

    perf_add_test("page/counts-while-armed", test_counts_while_armed, spinning);
    perf_add_test("page/exact-counts", test_exact_counts,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL));
    perf_add_test("page/each-vcpu", test_each_vcpu,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL));
    perf_add_test("page/failed-read", test_failed_read,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL));
    perf_add_test("page/number-reused", test_number_reused_from_zero, spinning);
    perf_add_test("page/sequence", test_sequence, plain);
    perf_add_test("page/read-only", test_page_is_read_only, plain);
    perf_add_test("page/from-a-vcpu", test_from_a_vcpu,
                  (PerfSetup) { .servant = true });
}
