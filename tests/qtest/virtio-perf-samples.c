/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: samples, by interrupt, by NMI and in batches. */
#include "qemu/osdep.h"

#include "qemu/bswap.h"
#include "qemu/cutils.h"
#include "qemu/timer.h"
#include "virtio-perf-broker.h"

/* In nanoseconds of vcpu_clock. */
#define PERIOD (2 * SCALE_MS)
#define BATCHED (PERF_GUEST | VIRTIO_PERF_EVENT_SAMPLING | \
                 VIRTIO_PERF_EVENT_BATCH)
#define MAX_IN_A_ROW 64
/* No count or time of these tests is as large, and any host address is. */
#define LEAST_HOST_ADDRESS BIT_ULL(44)

static void test_samples(PerfVm *vm)
{
    const unsigned count = 8;
    uint64_t deadline = 10 * PERIOD, last = 0;
    unsigned counter;

    perf_offer_sample_buffers(vm, 0, count);
    perf_offer_sample_buffers(vm, 1, 1);
    counter = perf_sample_clock(vm, deadline, PERIOD);

    for (unsigned i = 0; i < count; i++) {
        PerfSample sample = perf_next_sample(vm, 0);

        g_assert_cmpuint(sample.counter, ==, counter);
        g_assert_cmpuint(sample.context, ==, VIRTIO_PERF_CONTEXT_UNKNOWN);
        g_assert_cmphex(sample.flags, ==, 0);
        g_assert_cmphex(sample.host_cpu, ==, VIRTIO_PERF_NO_HOST_CPU);
        g_assert_cmphex(sample.ip, ==, perf_spin_address());
        g_assert_cmpuint(sample.value, >, last);
        last = sample.value;
    }
    /* A loaded host makes samples late, but hardly early. */
    g_assert_cmpuint(last, >=, deadline + (count - 2) * PERIOD);
    g_assert_cmpuint(perf_fresh_reading(vm, 0, counter).value, >=, last);
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(1)), ==, 0);
}

static void test_sample_interrupt(PerfVm *vm)
{
    unsigned counter = perf_sample_clock(vm, PERIOD, PERIOD);

    perf_run_for(vm, counter, PERIOD);
    /* Reading clears what the requests have left. */
    perf_had_interrupt(vm);
    perf_offer_sample_buffers(vm, 0, 1);
    WAIT_UNTIL(perf_had_interrupt(vm));
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(0)), ==, 1);
}

/* Each sample that was due must be delivered or counted as lost. */
static void test_lost_samples(PerfVm *vm)
{
    unsigned counter = perf_sample_clock(vm, PERIOD, PERIOD);
    uint64_t accounted = 0;
    PerfSample sample;

    perf_run_for(vm, counter, 50 * PERIOD);
    g_assert_false(perf_is_broken(vm));

    perf_offer_sample_buffers(vm, 0, 32);
    for (unsigned i = 0; i < 32; i++) {
        sample = perf_next_sample(vm, 0);
        accounted += 1 + sample.lost;
        if (i == 0) {
            g_assert_cmpuint(sample.lost, >, 0);
        }
    }
    /* The host's timer skips periods if the host itself is held up. */
    g_assert_cmpuint(accounted, >=, sample.value / PERIOD * 3 / 4);
    g_assert_cmpuint(accounted, <=, sample.value / PERIOD + 2);
}

static void test_extreme_periods(PerfVm *vm)
{
    static const uint64_t values[] = { 0, 1, INT64_MAX, 1ULL << 63, -1ULL };
    unsigned counter = perf_sample_clock(vm, 0, 0);

    for (unsigned i = 0; i < ARRAY_SIZE(values); i++) {
        for (unsigned j = 0; j < ARRAY_SIZE(values); j++) {
            uint32_t status = perf_set_period(vm, 0, counter, values[i],
                                              values[j]);

            g_assert_true(status == VIRTIO_PERF_S_OK ||
                          status == VIRTIO_PERF_S_INVALID);
            perf_run_for(vm, counter, PERIOD / 10);
        }
    }
    assert_status(perf_set_period(vm, 0, counter, 0, PERIOD), OK);
    perf_offer_sample_buffers(vm, 0, 4);
    for (unsigned i = 0; i < 4; i++) {
        perf_next_sample(vm, 0);
    }
}

static PerfSample fire_sample(PerfVm *vm, unsigned events)
{
    perf_offer_sample_buffers(vm, 0, 1);
    perf_broker_fire(vm->broker, events);
    return perf_next_sample(vm, 0);
}

/* Long enough for the eventq to wrap. */
static void test_exact(PerfVm *vm)
{
    const uint64_t period = PERF_FIRED_PERIOD, deadline = 1333;
    unsigned counter = perf_sample(vm, PERF_FIRED_EVENT(PERF_GUEST), deadline,
                                   period);

    for (unsigned i = 0; i < vm->queues[EVENTQ(0)].size + 2; i++) {
        PerfSample sample = fire_sample(vm, i ? period : deadline);

        g_assert_cmpuint(sample.counter, ==, counter);
        g_assert_cmpuint(sample.value, ==, deadline + i * period);
        g_assert_cmpuint(sample.period, ==, period);
        g_assert_cmpuint(sample.lost, ==, 0);
    }
}

static void test_exact_losses(PerfVm *vm)
{
    const uint64_t period = PERF_FIRED_PERIOD, lost = 5;
    PerfSample sample;

    perf_sample(vm, PERF_FIRED_EVENT(PERF_GUEST), period, period);
    perf_broker_fire(vm->broker, lost * period);
    WAIT_UNTIL(perf_total(vm, "lost-samples") == lost);

    sample = fire_sample(vm, period);
    g_assert_cmpuint(sample.value, ==, (lost + 1) * period);
    g_assert_cmpuint(sample.lost, ==, lost);
    g_assert_cmpuint(fire_sample(vm, period).lost, ==, 0);
}

/* The policy lets through 8 at once, and one more each eighth of a second. */
static void test_counts_when_throttled(PerfVm *vm)
{
    const uint64_t period = PERF_FIRED_PERIOD, burst = 50 * period;
    unsigned counter = perf_sample(vm, PERF_FIRED_EVENT(PERF_GUEST), period,
                                   period);

    perf_offer_sample_buffers(vm, 0, 100);
    perf_broker_fire(vm->broker, burst);
    WAIT_UNTIL(perf_total(vm, "lost-samples"));
    perf_broker_fire(vm->broker, burst);
    g_assert_cmpuint(perf_fresh_reading(vm, 0, counter).value, ==, 2 * burst);
}

/* No sample follows: not even one that the host took in a pause. */
static void test_period_zero(PerfVm *vm)
{
    const uint64_t period = PERF_FIRED_PERIOD;
    unsigned ended = perf_sample(vm, PERF_FIRED_EVENT(PERF_GUEST), period,
                                 period);
    unsigned witness = perf_new_counter(
        vm, PERF_FIRED_EVENT(PERF_GUEST | VIRTIO_PERF_EVENT_SAMPLING));

    perf_offer_sample_buffers(vm, 0, 8);
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'stop' }");
    perf_broker_fire(vm->broker, period);
    assert_status(perf_set_period(vm, 0, ended, 0, 0), OK);
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'cont' }");

    /* Two that sample on the PMU are kept out of step, so allow for that. */
    assert_status(perf_set_period(vm, 0, witness, 5 * period, 50 * period), OK);
    assert_status(perf_arm(vm, 0, BIT_ULL(ended) | BIT_ULL(witness)), OK);
    perf_broker_fire(vm->broker, 9 * period);
    g_assert_cmpuint(perf_next_sample(vm, 0).counter, ==, witness);
    g_assert_cmpuint(perf_fresh_reading(vm, 0, ended).value, ==, 10 * period);
}

/* The broker's BPF program writes the batch, by QEMU's orders in the page. */
static VPerfPage *read_orders(PerfVm *vm)
{
    VPerfPage *page = g_new(VPerfPage, 1);

    qtest_bufread(vm->qts, perf_page_address(vm, 0), page, sizeof(*page));
    return page;
}

static bool may_batch(PerfVm *vm, unsigned counter)
{
    g_autofree VPerfPage *page = read_orders(vm);

    return page->quiet & BIT_ULL(counter);
}

static unsigned start_batching(PerfVm *vm)
{
    unsigned counter = perf_new_counter(vm, PERF_FIRED_EVENT(BATCHED));

    assert_status(perf_set_batch_period(vm, counter, PERF_FIRED_PERIOD,
                                        PERF_FIRED_PERIOD), OK);
    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    return counter;
}

static void test_batch_needs_notice(PerfVm *vm)
{
    const uint64_t period = PERF_FIRED_PERIOD;
    unsigned counter = start_batching(vm);

    g_assert_false(may_batch(vm, counter));
    perf_broker_fire(vm->broker, period);
    WAIT_UNTIL(perf_total(vm, "lost-samples") == 1);
    g_assert_false(may_batch(vm, counter));

    g_assert_cmphex(fire_sample(vm, period).flags, ==,
                    VIRTIO_PERF_SAMPLE_BATCHING);
    g_assert_true(may_batch(vm, counter));

    assert_status(perf_set_batch_period(vm, counter, 3 * period, period), OK);
    g_assert_false(may_batch(vm, counter));
    assert_status(perf_set_period(vm, 0, counter, 3 * period, period), OK);
    g_assert_cmphex(fire_sample(vm, period).flags, ==, 0);
    g_assert_false(may_batch(vm, counter));
}

static void test_batch_is_limited(PerfVm *vm)
{
    g_autofree uint8_t *batches = g_malloc(PERF_VCPUS * sizeof(VPerfPage));

    start_batching(vm);
    for (unsigned i = 0; i < 3; i++) {
        g_autofree VPerfPage *page = NULL;

        fire_sample(vm, PERF_FIRED_PERIOD);
        page = read_orders(vm);
        g_assert_cmpuint(page->guest.batch_head, ==, 0);
        g_assert_cmpuint(page->batch_limit, >, 0);
        g_assert_cmpuint(page->batch_limit, <=, MAX_IN_A_ROW);
    }
    /* QEMU itself, whose threads run beside the vCPUs, has written none. */
    qtest_bufread(vm->qts, perf_page_address(vm, PERF_VCPUS), batches,
                  PERF_VCPUS * sizeof(VPerfPage));
    g_assert_true(buffer_is_zero(batches, PERF_VCPUS * sizeof(VPerfPage)));
}

static void assert_region_is_discreet(PerfVm *vm)
{
    g_autofree VPerfPage *pages = g_malloc(vm->pages_size);
    const uint32_t processes[] = {
        qtest_pid(vm->qts), perf_vcpu_thread(vm, 0), perf_vcpu_thread(vm, 1),
    };

    qtest_bufread(vm->qts, vm->pages, pages, vm->pages_size);
    for (size_t at = 0; at < vm->pages_size; at += sizeof(uint64_t)) {
        g_assert_cmphex(ldq_he_p((char *)pages + at), <, LEAST_HOST_ADDRESS);
    }
    /* A time could equal anything. */
    memset(pages->guest.readings, 0, sizeof(pages->guest.readings));
    pages->guest.batch_time = 0;
    for (unsigned i = 0; i < ARRAY_SIZE(processes); i++) {
        for (size_t at = 0; at < vm->pages_size; at += sizeof(uint32_t)) {
            g_assert_cmpuint(ldl_he_p((char *)pages + at), !=, processes[i]);
        }
    }
}

/* These events happen in our own code, and the host's record says where. */
static void test_nothing_of_the_host(PerfVm *vm)
{
    unsigned counter = start_batching(vm);
    PerfSample sample = fire_sample(vm, PERF_FIRED_PERIOD);

    g_assert_true(sample.ip == perf_reset_address() || !sample.ip);
    g_assert_cmphex(sample.host_cpu, ==, VIRTIO_PERF_NO_HOST_CPU);
    perf_notify(vm, DOORBELL);
    assert_region_is_discreet(vm);
    assert_status(perf_close(vm, counter), OK);

    /* Its deadline has passed, so it samples as soon as it can. */
    perf_sample(vm, PERF_FIRED_EVENT(VIRTIO_PERF_EVENT_HOST), 0, INT32_MAX);
    sample = fire_sample(vm, 10000);
    g_assert_cmpuint(sample.context, ==, VIRTIO_PERF_CONTEXT_VMM);
    g_assert_cmphex(sample.ip, ==, perf_reset_address());
    g_assert_cmphex(sample.host_cpu, !=, VIRTIO_PERF_NO_HOST_CPU);
    assert_region_is_discreet(vm);
}

/* Under TCG, only events of the vCPU can be had. */
static void sample_faults(PerfVm *vm)
{
    perf_sample(vm, VCPU_EVENT(FAULTS, 0), PERF_FIRED_PERIOD, PERF_FIRED_PERIOD);
}

static void assert_nmis(PerfVm *vm, unsigned count)
{
    /* It would take an NMI before it does this. */
    perf_guest_copy(vm, vm->response_buffer, vm->request_buffer);
    WAIT_UNTIL(perf_guest_nmis(vm) >= count);
    g_assert_cmpuint(perf_guest_nmis(vm), ==, count);
    g_assert_cmpuint(perf_page(vm, 0).nmi_count, ==, count);
}

static void test_nmi(PerfVm *vm)
{
    struct virtio_perf_page page;
    PerfSample sample;

    sample_faults(vm);
    sample = fire_sample(vm, PERF_FIRED_PERIOD);
    page = perf_page(vm, 0);
    g_assert_true(perf_is_guest_code(sample.ip));
    g_assert_cmpmem(&page.nmi_sample, sizeof(sample), &sample, sizeof(sample));
    assert_nmis(vm, 1);

    vm->unwanted = FEATURE(NMI);
    perf_start_driver(vm);
    perf_attach_all(vm);
    sample_faults(vm);
    fire_sample(vm, PERF_FIRED_PERIOD);
    assert_nmis(vm, 1);
}

static void test_nmi_fields_migrate(PerfVm *vm)
{
    struct virtio_perf_page old, new;

    sample_faults(vm);
    fire_sample(vm, PERF_FIRED_PERIOD);
    assert_nmis(vm, 1);
    old = perf_page(vm, 0);
    /* The guest's code comes with the stream. */
    perf_migrate(vm, PERF_WITH_BROKER(PERF_ALLOW_ALL, .spin = true,
                                      .arguments = "-cpu max"));
    new = perf_page(vm, 0);
    g_assert_cmpmem(&old, sizeof(old), &new, sizeof(new));
}

static void test_nmi_after_lower_half(PerfVm *vm)
{
    sample_faults(vm);
    perf_move_guest(vm, false);
    fire_sample(vm, PERF_FIRED_PERIOD);
    assert_nmis(vm, 0);

    perf_move_guest(vm, true);
    fire_sample(vm, PERF_FIRED_PERIOD);
    assert_nmis(vm, 0);

    perf_notify(vm, DOORBELL);
    fire_sample(vm, PERF_FIRED_PERIOD);
    assert_nmis(vm, 1);
}

/* The sample waits out a pause, and comes as the VM goes on. */
static void test_nmi_when_disarmed(PerfVm *vm)
{
    sample_faults(vm);
    perf_offer_sample_buffers(vm, 0, 1);
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'stop' }");
    perf_broker_fire(vm->broker, PERF_FIRED_PERIOD);
    assert_status(perf_arm(vm, 0, 0), OK);
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'cont' }");

    g_assert_true(perf_is_guest_code(perf_next_sample(vm, 0).ip));
    assert_nmis(vm, 0);
}

void perf_add_sample_tests(void)
{
    const PerfSetup spinning = { .spin = true };
    const PerfSetup fired = PERF_WITH_BROKER(PERF_ALLOW_ALL);

    perf_add_test("samples/fields", test_samples, spinning);
    perf_add_test("samples/interrupt", test_sample_interrupt, spinning);
    perf_add_test("samples/lost", test_lost_samples, spinning);
    perf_add_test("samples/extreme-periods", test_extreme_periods, spinning);
    perf_add_test("samples/exact", test_exact,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL, .layouts = PERF_EACH_LAYOUT));
    perf_add_test("samples/exact-losses", test_exact_losses, fired);
    perf_add_test("samples/throttled", test_counts_when_throttled,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL "[limits]\n"
                                   "samples-per-vcpu-second = 8\n"));
    perf_add_test("samples/period-zero", test_period_zero, fired);
    perf_add_test("samples/nothing-of-the-host", test_nothing_of_the_host,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL "[scope]\n"
                                   "hypervisor = true\n"));
    perf_add_test("batch/needs-notice", test_batch_needs_notice, fired);
    perf_add_test("batch/limited", test_batch_is_limited, fired);
    if (perf_is_x86()) {
        const PerfSetup kernel = PERF_WITH_BROKER(PERF_ALLOW_ALL,
                                                  .servant = true);

        perf_add_test("nmi/sent", test_nmi, kernel);
        perf_add_test("nmi/migration", test_nmi_fields_migrate, kernel);
        perf_add_test("nmi/lower-half", test_nmi_after_lower_half, kernel);
        perf_add_test("nmi/disarmed", test_nmi_when_disarmed, kernel);
    }
}
