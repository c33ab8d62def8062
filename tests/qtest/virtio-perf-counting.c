/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: the cpuq, the counter page and samples. */
#include "qemu/osdep.h"

#include "qemu/bitops.h"
#include "qemu/timer.h"
#include "qobject/qdict.h"
#include "virtio-perf-util.h"

/* In nanoseconds of vcpu_clock. */
#define PERIOD (2 * SCALE_MS)

static unsigned arm_clock(PerfVm *vm, uint32_t flags)
{
    unsigned counter = perf_new_counter(vm, VCPU_EVENT(CLOCK, flags));

    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    return counter;
}

static void test_counts_while_armed(PerfVm *vm)
{
    unsigned counter = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    unsigned pacer = arm_clock(vm, 0);
    uint64_t both = BIT_ULL(counter) | BIT_ULL(pacer);
    PerfReading first, second;
    uint64_t paced;

    perf_run_for(vm, pacer, 5 * PERIOD);
    g_assert_cmpuint(perf_reading(vm, 0, counter).value, ==, 0);

    assert_status(perf_arm(vm, 0, both), OK);
    perf_run_for(vm, counter, PERIOD);
    assert_status(perf_arm(vm, 0, BIT_ULL(pacer)), OK);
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
    g_assert_cmpuint(second.value - first.value, <=, paced + PERIOD);

    g_assert_cmpuint(perf_reading(vm, 1, counter).value, ==, 0);
}

static void test_number_reused_from_zero(PerfVm *vm)
{
    unsigned counter = arm_clock(vm, 0);
    PerfReading reading;

    perf_run_for(vm, counter, PERIOD);
    assert_status(perf_close(vm, counter), OK);
    while (perf_new_counter(vm, VCPU_EVENT(CLOCK, 0)) != counter) {
        continue;
    }
    reading = perf_fresh_reading(vm, 0, counter);
    g_assert_cmpuint(reading.value, ==, 0);
    g_assert_cmpuint(reading.time_enabled, ==, 0);
}

static void test_sequence(PerfVm *vm)
{
    uint32_t first = perf_sequence(vm, 0), second = perf_sequence(vm, 1);

    perf_notify(vm, VIRTIO_PERF_VQ_CPU(1));
    g_assert_cmpuint(perf_sequence(vm, 0), ==, first);
    g_assert_cmpuint(perf_sequence(vm, 1), !=, second);

    /* We are no vCPU, so the doorbell is for all of them. */
    second = perf_sequence(vm, 1);
    perf_notify(vm, VIRTIO_PERF_VQ_DOORBELL);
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

    arm_clock(vm, 0);
    assert_status(perf_list(vm), OK);
    qtest_memread(vm->qts, vm->pages, before, vm->pages_size);

    qtest_memset(vm->qts, vm->pages, 0xa5, vm->pages_size);
    perf_exchange(vm, VIRTIO_PERF_VQ_REQUEST, answer_into_page);

    qtest_memread(vm->qts, vm->pages, after, vm->pages_size);
    g_assert_cmpmem(before, vm->pages_size, after, vm->pages_size);
}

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
    g_assert_cmpuint(perf_samples_delivered(vm, 1), ==, 0);
}

static void test_sample_interrupt(PerfVm *vm)
{
    QVirtQueue *eventq = vm->queues[VIRTIO_PERF_VQ_EVENT(0)];
    unsigned counter = perf_sample_clock(vm, PERIOD, PERIOD);

    perf_run_for(vm, counter, PERIOD);
    /* Reading clears what the requests have left. */
    vm->vdev->bus->get_queue_isr_status(vm->vdev, eventq);
    perf_offer_sample_buffers(vm, 0, 1);
    WAIT_UNTIL(vm->vdev->bus->get_queue_isr_status(vm->vdev, eventq));
    g_assert_cmpuint(perf_samples_delivered(vm, 0), ==, 1);
}

static void test_period_zero(PerfVm *vm)
{
    unsigned counter = perf_sample_clock(vm, PERIOD, PERIOD);
    uint64_t end;

    perf_offer_sample_buffers(vm, 0, 1);
    perf_next_sample(vm, 0);
    assert_status(perf_set_period(vm, 0, counter, 0, 0), OK);
    end = perf_reading(vm, 0, counter).value;

    /* Only a sample from before may still arrive. */
    perf_offer_sample_buffers(vm, 0, 16);
    perf_run_for(vm, counter, 20 * PERIOD);
    for (unsigned n = perf_samples_delivered(vm, 0); n > 1; n--) {
        g_assert_cmpuint(perf_next_sample(vm, 0).value, <=, end);
    }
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
    unsigned counter = arm_clock(vm, VIRTIO_PERF_EVENT_SAMPLING);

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

static struct virtio_perf_clock read_clock(PerfVm *vm, uint32_t room)
{
    PerfRequest request = { .op = VIRTIO_PERF_OP_CLOCK, .payload = { 0 } };
    struct virtio_perf_clock clock = { 0 };

    qtest_memwrite(vm->qts, vm->request_buffer, &request, sizeof(request));
    g_assert_cmpuint(perf_exchange(vm, VIRTIO_PERF_VQ_CPU(0), (PerfBuffer[]) {
        { vm->request_buffer, sizeof(request) },
        { vm->response_buffer, room, true },
        { 0 }
    }), ==, room);
    qtest_memread(vm->qts, vm->response_buffer, &clock, room);
    return clock;
}

static void test_clock(PerfVm *vm)
{
    g_autoptr(QDict) info =
        qtest_qmp_assert_success_ref(vm->qts,
                                     "{'execute': 'query-virtio-perf'}");
    int64_t epoch = qdict_get_int(info, "clock-epoch");
    uint32_t sequence = perf_sequence(vm, 0);
    int64_t before = get_clock();
    struct virtio_perf_clock clock = read_clock(vm, sizeof(clock));

    assert_status(clock.status, OK);
    g_assert_cmpuint(clock.clock_id, ==, qdict_get_int(info, "clock-id"));
    g_assert_cmpint(before, <, epoch + clock.arrived);
    g_assert_cmpint(clock.arrived, <=, clock.left);
    g_assert_cmpint(epoch + clock.left, <, get_clock());
    g_assert_cmpuint(perf_sequence(vm, 0), !=, sequence);
    /* It starts with the device, and so after this program. */
    g_assert_cmpint(epoch, >, clock_start);

    assert_status(read_clock(vm, sizeof(clock) - 1).status, INVALID);
}

static uint32_t send_trace(PerfVm *vm, uint16_t op, uint16_t source)
{
    PerfRequest request = { .op = op, .payload = { 0 } };

    request.trace.source = source;
    return perf_send(vm, VIRTIO_PERF_VQ_REQUEST, request);
}

/* Sources that do start need KVM and the broker; the system tests have those. */
static void test_trace_refusals(PerfVm *vm)
{
    const uint16_t start = VIRTIO_PERF_OP_TRACE_START;

    assert_status(send_trace(vm, start, VIRTIO_PERF_TRACE_EXIT), DENIED);
    assert_reason(vm, "*[tracepoint kvm:kvm_exit] fields = exit_reason");
    assert_status(send_trace(vm, start, VIRTIO_PERF_TRACE_OTHER), CANNOT_COUNT);
    assert_reason(vm, "*kvm:kvm_mmio*start virtio-perf-broker*");
    assert_status(send_trace(vm, start, VIRTIO_PERF_TRACE_OTHER + 1), DENIED);
    assert_status(send_trace(vm, start, VIRTIO_PERF_TRACE_SOURCES), INVALID);

    assert_status(send_trace(vm, VIRTIO_PERF_OP_TRACE_LIST, 0), OK);
    g_assert_cmpuint(vm->response.trace_list.running, ==, 0);
    g_assert_cmpuint(vm->response.trace_list.sources, ==,
                     VIRTIO_PERF_TRACE_OTHER + 1);
}

void perf_add_counting_tests(void)
{
    const PerfSetup plain = { 0 }, spinning = { .spin = true };

    perf_add_test("page/counts-while-armed", test_counts_while_armed, spinning);
    perf_add_test("page/number-reused", test_number_reused_from_zero, spinning);
    perf_add_test("page/sequence", test_sequence, plain);
    perf_add_test("page/read-only", test_page_is_read_only, plain);
    perf_add_test("clock", test_clock, plain);
    perf_add_test("trace/refusals", test_trace_refusals, (PerfSetup) {
        .policy = "[tracepoint kvm:kvm_mmio]\nfields = len\n",
    });
    perf_add_test("samples/fields", test_samples, spinning);
    perf_add_test("samples/interrupt", test_sample_interrupt, spinning);
    perf_add_test("samples/period-zero", test_period_zero, spinning);
    perf_add_test("samples/lost", test_lost_samples, spinning);
    perf_add_test("samples/extreme-periods", test_extreme_periods, spinning);
}
