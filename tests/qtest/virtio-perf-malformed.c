/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: what a faulty driver might put on each queue. */
#include "qemu/osdep.h"

#include "qemu/timer.h"
#include "qemu/units.h"
#include "standard-headers/linux/virtio_pci.h"
#include "virtio-perf-util.h"

#define UNMAPPED_ADDRESS (1ULL << 50)

/* With a payload of zeros, both are valid. */
static PerfRequest harmless_request(unsigned queue)
{
    return (PerfRequest) {
        .op = queue == REQUESTQ ? VIRTIO_PERF_OP_LIST : VIRTIO_PERF_OP_ARM,
        .payload = { 0 },
    };
}

static uint32_t response_size(unsigned queue)
{
    return queue == REQUESTQ ? sizeof(PerfResponse) : sizeof(uint32_t);
}

static void assert_works(PerfVm *vm)
{
    unsigned counter = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));

    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    g_assert_false(perf_is_broken(vm));
}

static void assert_reset_mends(PerfVm *vm)
{
    perf_start_driver(vm);
    WAIT_UNTIL(!perf_count_descriptors(vm));
    perf_attach_all(vm);
    assert_works(vm);
}

static void assert_breaks(PerfVm *vm, unsigned queue, const PerfBuffer *chain)
{
    perf_submit(vm, queue, chain);
    WAIT_UNTIL(perf_is_broken(vm));
    for (unsigned i = 0; i < PERF_QUEUES; i++) {
        perf_notify(vm, i);
    }
    assert_reset_mends(vm);
}

static void check_request_sizes(PerfVm *vm, unsigned queue)
{
    static const uint32_t sizes[] = {
        0, 1, 2, sizeof(PerfRequest) - 1, sizeof(PerfRequest) + 1, 64 * KiB
    };

    for (unsigned i = 0; i < ARRAY_SIZE(sizes); i++) {
        assert_status(perf_send_sized(vm, queue, harmless_request(queue),
                                      sizes[i]), INVALID);
    }
    assert_status(perf_send(vm, queue, harmless_request(queue)), OK);
}

static void test_request_sizes(PerfVm *vm)
{
    check_request_sizes(vm, REQUESTQ);
    check_request_sizes(vm, CPUQ(0));
}

static void test_short_response(PerfVm *vm)
{
    static const uint32_t sizes[] = { 4, 5, sizeof(PerfResponse) - 1 };
    PerfRequest request = REQUEST(OPEN);

    request.open = VCPU_EVENT(CLOCK, 0);
    qtest_memwrite(vm->qts, vm->request_buffer, &request, sizeof(request));
    for (unsigned i = 0; i < ARRAY_SIZE(sizes); i++) {
        uint32_t written;

        qtest_memset(vm->qts, vm->response_buffer, 0xff, sizeof(PerfResponse));
        written = perf_exchange(vm, REQUESTQ, CHAIN(
            { vm->request_buffer, sizeof(request) },
            { vm->response_buffer, sizes[i], true }));
        g_assert_cmpuint(written, <=, sizes[i]);
        assert_status(qtest_readl(vm->qts, vm->response_buffer), INVALID);
        g_assert_cmphex(qtest_readb(vm->qts, vm->response_buffer + sizes[i]),
                        ==, 0xff);
    }
    /* The driver could not have learned the counter's number. */
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

/* Neither a long response nor the way that it is cut up may matter. */
static void check_split_buffers(PerfVm *vm, unsigned queue)
{
    PerfRequest request = harmless_request(queue);
    uint64_t in = vm->request_buffer, out = vm->response_buffer;
    uint32_t size = response_size(queue);

    qtest_memwrite(vm->qts, in, &request, sizeof(request));
    qtest_memset(vm->qts, out, 0xff, size + 1);
    g_assert_cmpuint(perf_exchange(vm, queue, CHAIN(
        { in, 1 }, { in + 1, sizeof(request) - 1 },
        { out, 3, true }, { out + 3, 4 * KiB, true })), ==, size);
    assert_status(qtest_readl(vm->qts, out), OK);
    g_assert_cmphex(qtest_readb(vm->qts, out + size), ==, 0xff);
}

static void test_split_buffers(PerfVm *vm)
{
    check_split_buffers(vm, REQUESTQ);
    check_split_buffers(vm, CPUQ(0));
}

static void assert_unknown(PerfVm *vm, unsigned queue, uint16_t op)
{
    PerfRequest request = { .op = op, .payload = { 0 } };

    assert_status(perf_send(vm, queue, request), UNKNOWN_OP);
}

static void test_unknown_operations(PerfVm *vm)
{
    static const uint16_t ops[] = { 0, 15, 255, 0x101, 0x110, UINT16_MAX };

    for (unsigned i = 0; i < ARRAY_SIZE(ops); i++) {
        assert_unknown(vm, REQUESTQ, ops[i]);
        assert_unknown(vm, CPUQ(0), ops[i]);
    }
    assert_unknown(vm, REQUESTQ, VIRTIO_PERF_OP_ARM);
    assert_unknown(vm, REQUESTQ, VIRTIO_PERF_OP_SET_PERIOD);
    assert_unknown(vm, REQUESTQ, VIRTIO_PERF_OP_CLOCK);
    for (unsigned op = VIRTIO_PERF_OP_LIST; op <= VIRTIO_PERF_OP_FIT; op++) {
        assert_unknown(vm, CPUQ(0), op);
    }
    assert_works(vm);
}

static void test_unused_bytes(PerfVm *vm)
{
    static const struct {
        uint16_t op;
        unsigned queue;
        bool has_counter;
        size_t payload;
    } layouts[] = {
        { VIRTIO_PERF_OP_LIST, REQUESTQ, false, 0 },
        { VIRTIO_PERF_OP_TRACE_LIST, REQUESTQ, false, 0 },
        { VIRTIO_PERF_OP_TRACE_STOP, REQUESTQ, false, 2 },
        { VIRTIO_PERF_OP_OWN_EXITS, REQUESTQ, false, 16 },
        { VIRTIO_PERF_OP_FIT, REQUESTQ, false, 8 },
        { VIRTIO_PERF_OP_ATTACH, REQUESTQ, false, 4 },
        { VIRTIO_PERF_OP_OPEN, REQUESTQ, false, sizeof(PerfEvent) },
        { VIRTIO_PERF_OP_ARM, CPUQ(0), false, 8 },
        { VIRTIO_PERF_OP_SET_PERIOD, CPUQ(0), true, 16 },
        { VIRTIO_PERF_OP_CLOSE, REQUESTQ, true, 0 },
    };
    unsigned counter = perf_new_counter(
        vm, VCPU_EVENT(CLOCK, VIRTIO_PERF_EVENT_SAMPLING));
    const size_t payload = offsetof(PerfRequest, payload);

    for (unsigned i = 0; i < ARRAY_SIZE(layouts); i++) {
        PerfRequest valid = { .op = layouts[i].op, .payload = { 0 } };
        size_t at = offsetof(PerfRequest, counter);

        if (layouts[i].has_counter) {
            valid.counter = counter;
            at = offsetof(PerfRequest, reserved);
        }
        if (valid.op == VIRTIO_PERF_OP_OPEN) {
            valid.open = VCPU_EVENT(CLOCK, 0);
        }
        for (; at < sizeof(valid); at++) {
            PerfRequest request = valid;

            if (at < payload || at >= payload + layouts[i].payload) {
                ((uint8_t *)&request)[at] = 1;
                assert_status(perf_send(vm, layouts[i].queue, request),
                              INVALID);
            }
        }
        assert_status(perf_send(vm, layouts[i].queue, valid), OK);
    }
}

static void test_events_out_of_range(PerfVm *vm)
{
    const uint32_t host = VIRTIO_PERF_EVENT_HOST;
    const PerfEvent events[] = {
        { VIRTIO_PERF_TYPE_VCPU + 1, PERF_GUEST },
        { UINT32_MAX },
        { VIRTIO_PERF_TYPE_HARDWARE, PERF_GUEST, VIRTIO_PERF_HW_COUNT },
        /* To Linux, the upper half would choose another PMU. */
        { VIRTIO_PERF_TYPE_HARDWARE, PERF_GUEST, 8ULL << 32 },
        { VIRTIO_PERF_TYPE_CACHE, PERF_GUEST, 8ULL << 32 },
        { VIRTIO_PERF_TYPE_CACHE, PERF_GUEST, VIRTIO_PERF_CACHE_COUNT },
        { VIRTIO_PERF_TYPE_CACHE, PERF_GUEST, VIRTIO_PERF_CACHE_OP_COUNT << 8 },
        { VIRTIO_PERF_TYPE_CACHE, PERF_GUEST,
          VIRTIO_PERF_CACHE_RESULT_COUNT << 16 },
        { VIRTIO_PERF_TYPE_VCPU, 0, VIRTIO_PERF_VCPU_COUNT },
        { VIRTIO_PERF_TYPE_VCPU, 0, 1ULL << 32 },
        VCPU_EVENT(CLOCK, VIRTIO_PERF_EVENT_USER),
        VCPU_EVENT(CLOCK, host),
        VCPU_EVENT(EXITS, host),
        VCPU_EVENT(EXITS, PERF_GUEST),
        VCPU_EVENT(CLOCK, 1U << 31),
        HW_EVENT(CYCLES, 0),
        HW_EVENT(CYCLES, VIRTIO_PERF_EVENT_SAMPLING),
        HW_EVENT(CYCLES, PERF_GUEST | host),
        HW_EVENT(CYCLES, PERF_GUEST | 1U << 31),
    };

    for (unsigned i = 0; i < ARRAY_SIZE(events); i++) {
        assert_status(perf_open(vm, events[i]), INVALID);
    }
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

static void test_numbers_out_of_range(PerfVm *vm)
{
    unsigned counting = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    const uint16_t counters[] = {
        counting + 1, VIRTIO_PERF_MAX_COUNTERS + counting, 256 + counting,
        UINT16_MAX
    };

    assert_status(perf_attach(vm, PERF_VCPUS, 0), INVALID);
    assert_status(perf_attach(vm, 0, PERF_VCPUS), INVALID);
    assert_status(perf_attach(vm, UINT16_MAX, UINT16_MAX), INVALID);
    for (unsigned i = 0; i < ARRAY_SIZE(counters); i++) {
        assert_status(perf_close(vm, counters[i]), INVALID);
        assert_status(perf_set_period(vm, 0, counters[i], 1, 1), INVALID);
    }
    assert_status(perf_set_period(vm, 0, counting, 1, 1), INVALID);
    assert_status(perf_arm(vm, 0, UINT64_MAX), INVALID);
    assert_status(perf_arm(vm, 0, BIT_ULL(counting)), OK);
}

static void check_no_room_for_status(PerfVm *vm, unsigned queue)
{
    PerfBuffer request = { vm->request_buffer, sizeof(PerfRequest) };
    PerfBuffer response = { vm->response_buffer, response_size(queue), true };

    assert_breaks(vm, queue, CHAIN(request));
    assert_breaks(vm, queue, CHAIN(request, { response.address, 3, true }));
    assert_breaks(vm, queue, CHAIN(request,
                                   { response.address, response.size }));
    assert_breaks(vm, queue, CHAIN(response, request));
}

static void test_no_room_on_requestq(PerfVm *vm)
{
    check_no_room_for_status(vm, REQUESTQ);
}

static void test_no_room_on_cpuq(PerfVm *vm)
{
    check_no_room_for_status(vm, CPUQ(0));
}

static void test_bad_eventq_buffers(PerfVm *vm)
{
    const PerfBuffer buffers[] = {
        { vm->event_buffers, sizeof(PerfSample) - 1, true },
        { vm->event_buffers, sizeof(PerfSample), false },
    };

    for (unsigned i = 0; i < ARRAY_SIZE(buffers); i++) {
        qtest_writeq(vm->qts, vm->event_buffers, UINT64_MAX);
        perf_sample_clock(vm, SCALE_MS, SCALE_MS);
        assert_breaks(vm, EVENTQ(0), CHAIN(buffers[i]));
        g_assert_cmphex(qtest_readq(vm->qts, vm->event_buffers), ==,
                        UINT64_MAX);
    }
}

static void test_doorbell_ignores_buffers(PerfVm *vm)
{
    for (int writable = 0; writable < 2; writable++) {
        uint32_t sequence = perf_sequence(vm, 0);

        perf_submit(vm, DOORBELL,
                    CHAIN({ UNMAPPED_ADDRESS, UINT32_MAX, writable }));
        g_assert_cmpuint(perf_sequence(vm, 0), !=, sequence);
        g_assert_cmpuint(perf_count_used(vm, DOORBELL), ==, 0);
    }
    assert_works(vm);
}

static void test_ring_index_out_of_range(PerfVm *vm)
{
    static const unsigned queues[] = { REQUESTQ, CPUQ(0) };

    for (unsigned i = 0; i < ARRAY_SIZE(queues); i++) {
        vm->queues[queues[i]].chains_offered = INT16_MAX;
        assert_breaks(vm, queues[i], CHAIN({ vm->request_buffer, 1 }));
    }
}

/*
 * Touching such a buffer calls back into the device: it reads the
 * configuration, rings the doorbell, serves a cpuq or resets.
 */
static void check_buffers_in_registers(PerfVm *vm, unsigned queue)
{
    QVirtioPCIDevice *pci = vm->pci;
    uint64_t bar = pci->bar.addr;
    const PerfBuffer registers[] = {
        { bar + pci->device_cfg_offset, 2, false },
        { perf_notify_address(vm, DOORBELL), 2, true },
        { perf_notify_address(vm, CPUQ(0)), 2, true },
        { bar + pci->common_cfg_offset + VIRTIO_PCI_COMMON_STATUS, 1, true },
    };

    for (unsigned i = 0; i < ARRAY_SIZE(registers); i++) {
        PerfRequest request = harmless_request(queue);
        /* The byte that comes next is 0 in a sample, as it is in a status. */
        PerfBuffer first = queue == EVENTQ(0) ?
            (PerfBuffer) { vm->event_buffers, 1, registers[i].writable } :
            (PerfBuffer) { vm->request_buffer, sizeof(request) };
        PerfUsed used;

        perf_sample_clock(vm, SCALE_MS, SCALE_MS);
        qtest_memwrite(vm->qts, vm->request_buffer, &request, sizeof(request));
        perf_submit(vm, queue, CHAIN(first, registers[i], {
            vm->response_buffer, sizeof(PerfResponse), true
        }));
        WAIT_UNTIL(perf_take(vm, queue, &used) || perf_is_broken(vm) ||
                   !vm->vdev->bus->get_status(vm->vdev));
        assert_reset_mends(vm);
    }
}

static void test_buffers_in_registers(PerfVm *vm)
{
    check_buffers_in_registers(vm, REQUESTQ);
    check_buffers_in_registers(vm, CPUQ(0));
    check_buffers_in_registers(vm, EVENTQ(0));
}

static void test_notify_without_driver(PerfVm *vm)
{
    qvirtio_reset(vm->vdev);
    for (unsigned i = 0; i < PERF_QUEUES; i++) {
        perf_notify(vm, i);
    }
    perf_start_driver(vm);
    for (unsigned i = 0; i < PERF_QUEUES; i++) {
        perf_notify(vm, i);
    }
    perf_attach_all(vm);
    assert_works(vm);
}

void perf_add_malformed_tests(void)
{
    static const struct {
        const char *name;
        void (*run)(PerfVm *vm);
        bool spin;
        PerfLayoutChoice layouts;
    } tests[] = {
        { "malformed/request-sizes", test_request_sizes },
        { "malformed/short-response", test_short_response },
        { "malformed/split-buffers", test_split_buffers,
          .layouts = PERF_EACH_LAYOUT },
        { "malformed/unknown-operations", test_unknown_operations },
        { "malformed/unused-bytes", test_unused_bytes },
        { "malformed/events", test_events_out_of_range },
        { "malformed/numbers", test_numbers_out_of_range },
        { "malformed/no-room-on-requestq", test_no_room_on_requestq },
        { "malformed/no-room-on-cpuq", test_no_room_on_cpuq },
        { "malformed/eventq-buffers", test_bad_eventq_buffers, true },
        { "malformed/doorbell-buffers", test_doorbell_ignores_buffers },
        { "malformed/ring-index", test_ring_index_out_of_range,
          .layouts = PERF_SPLIT_ONLY },
        { "malformed/buffers-in-registers", test_buffers_in_registers, true },
        { "malformed/no-driver", test_notify_without_driver },
    };

    for (unsigned i = 0; i < ARRAY_SIZE(tests); i++) {
        perf_add_test(tests[i].name, tests[i].run, (PerfSetup) {
            .spin = tests[i].spin, .layouts = tests[i].layouts,
        });
    }
}
