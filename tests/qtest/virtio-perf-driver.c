/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A polling virtio-perf driver. */
#include "qemu/osdep.h"

#include "hw/virtio/perf-lib/control/control.h"
#include "qemu/cutils.h"
#include "qemu/units.h"
#include "standard-headers/linux/pci_regs.h"
#include "standard-headers/linux/virtio_config.h"
#include "standard-headers/linux/virtio_pci.h"
#include "virtio-perf-util.h"

/* Leaves room for requests and responses that are too long. */
#define BUFFER_SIZE (64 * KiB)
/* Each of an eventq's buffers has this much to itself. */
#define EVENT_BUFFER_SIZE (4 * KiB)
#define EVENT_BUFFERS 256

#define CAP_FIELD(pdev, width, cap, field) \
    qpci_config_read##width(pdev, cap + offsetof(struct virtio_pci_cap, field))

static void map_pages(PerfVm *vm)
{
    QPCIDevice *pdev = vm->pci->pdev;
    uint8_t cap = 0;

    do {
        cap = qpci_find_capability(pdev, PCI_CAP_ID_VNDR, cap);
        g_assert_cmpuint(cap, !=, 0);
    } while (CAP_FIELD(pdev, b, cap, cfg_type) !=
             VIRTIO_PCI_CAP_SHARED_MEMORY_CFG);

    g_assert_cmpuint(CAP_FIELD(pdev, b, cap, id), ==, VIRTIO_PERF_SHM_PAGES);
    vm->pages = qpci_iomap(pdev, CAP_FIELD(pdev, b, cap, bar), NULL).addr +
                CAP_FIELD(pdev, l, cap, offset);
    vm->pages_size = CAP_FIELD(pdev, l, cap, length);
}

void perf_map_device(PerfVm *vm)
{
    if (vm->layout->iommu) {
        perf_enable_iommu(vm);
    }
    /* While it is sized, an enabled BAR would cover x86's running firmware. */
    vm->pci->bar = qpci_iomap(vm->pci->pdev, vm->pci->bar_idx, NULL);
    map_pages(vm);
    qpci_device_enable(vm->pci->pdev);
    vm->request_buffer = guest_alloc(&vm->alloc, BUFFER_SIZE);
    vm->response_buffer = guest_alloc(&vm->alloc, BUFFER_SIZE);
    vm->event_buffers = guest_alloc(&vm->alloc, PERF_VCPUS * EVENT_BUFFERS *
                                                EVENT_BUFFER_SIZE);
}

bool perf_negotiate(PerfVm *vm, uint64_t features)
{
    const QVirtioBus *bus = vm->vdev->bus;

    qvirtio_start_device(vm->vdev);
    vm->vdev->features = features;
    vm->vdev->features_negotiated = true;
    bus->set_features(vm->vdev, features);
    bus->set_status(vm->vdev,
                    bus->get_status(vm->vdev) | VIRTIO_CONFIG_S_FEATURES_OK);
    return bus->get_status(vm->vdev) & VIRTIO_CONFIG_S_FEATURES_OK;
}

uint64_t perf_usual_features(PerfVm *vm)
{
    const PerfLayout *layout = vm->layout;
    uint64_t offered = qvirtio_get_features(vm->vdev);
    uint64_t optional = PERF_DEVICE_FEATURES | BIT_ULL(VIRTIO_F_RING_RESET);
    uint64_t needed =
        BIT_ULL(VIRTIO_F_VERSION_1) |
        (layout->packed ? BIT_ULL(VIRTIO_F_RING_PACKED) : 0) |
        (layout->indirect ? BIT_ULL(VIRTIO_RING_F_INDIRECT_DESC) : 0) |
        (layout->iommu ? BIT_ULL(VIRTIO_F_ACCESS_PLATFORM) : 0);

    g_assert_cmphex(offered & needed, ==, needed);
    return needed | (offered & optional & ~vm->unwanted);
}

void perf_enable_queues(PerfVm *vm)
{
    for (unsigned queue = 0; queue < PERF_QUEUES; queue++) {
        perf_enable_queue(vm, queue);
    }
}

void perf_start_driver(PerfVm *vm)
{
    g_assert_true(perf_negotiate(vm, perf_usual_features(vm)));
    perf_enable_queues(vm);
    qvirtio_set_driver_ok(vm->vdev);
}

void perf_attach_all(PerfVm *vm)
{
    for (unsigned vcpu = 0; vcpu < PERF_VCPUS; vcpu++) {
        assert_status(perf_attach(vm, vcpu, vcpu), OK);
    }
}

bool perf_is_broken(PerfVm *vm)
{
    return vm->vdev->bus->get_status(vm->vdev) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

static uint8_t take_isr(PerfVm *vm)
{
    return qpci_io_readb(vm->pci->pdev, vm->pci->bar, vm->pci->isr_cfg_offset);
}

bool perf_had_interrupt(PerfVm *vm)
{
    return take_isr(vm);
}

bool perf_had_config_change(PerfVm *vm)
{
    return take_isr(vm) & VIRTIO_PCI_ISR_CONFIG;
}

void perf_submit(PerfVm *vm, unsigned queue, const PerfBuffer *chain)
{
    perf_offer(vm, queue, chain);
    perf_notify(vm, queue);
}

PerfUsed perf_wait_for_used(PerfVm *vm, unsigned queue)
{
    PerfUsed used;

    WAIT_UNTIL(perf_take(vm, queue, &used));
    return used;
}

uint32_t perf_exchange(PerfVm *vm, unsigned queue, const PerfBuffer *chain)
{
    PerfUsed used;

    perf_submit(vm, queue, chain);
    if (queue == REQUESTQ) {
        return perf_wait_for_used(vm, queue).written;
    }
    /* The others have answered by the time their notification completes. */
    g_assert_true(perf_take(vm, queue, &used));
    return used.written;
}

/* Blanks each field that the response has, which must leave nothing. */
static void assert_unused_bytes_are_0(uint16_t op, PerfResponse rest)
{
    char *text = NULL;

    if (rest.status != VIRTIO_PERF_S_OK) {
        text = rest.reason;
        g_assert_cmpint(text[0], !=, 0);
    } else if (op == VIRTIO_PERF_OP_LIST) {
        rest.list.hardware_events = rest.list.vcpu_events = rest.list.slots = 0;
        rest.list.flags = rest.list.pipeline_width = 0;
        text = rest.list.model;
    } else if (op == VIRTIO_PERF_OP_OPEN) {
        rest.open.min_period = rest.open.counter = 0;
        rest.open.slots = rest.open.slot_limit = rest.open.fixed_slot = 0;
    } else if (op == VIRTIO_PERF_OP_TRACE_LIST) {
        rest.trace_list.running = rest.trace_list.lost = 0;
        rest.trace_list.sources = 0;
    } else if (op == VIRTIO_PERF_OP_TRACE_START) {
        text = rest.description;
    }
    g_assert_cmpint(rest.reason[sizeof(rest.reason) - 1], ==, 0);
    if (text) {
        g_assert_true(g_utf8_validate(text, -1, NULL));
        memset(text, 0, strlen(text));
    }
    rest.status = 0;
    g_assert_true(buffer_is_zero(&rest, sizeof(rest)));
}

uint32_t perf_send_sized(PerfVm *vm, unsigned queue, PerfRequest request,
                         uint32_t size)
{
    bool slow = queue == REQUESTQ;
    uint32_t room = slow ? sizeof(vm->response) : sizeof(vm->response.status);
    PerfBuffer chain[] = {
        { vm->request_buffer, size },
        { vm->response_buffer, room, true },
        { 0 }
    };

    qtest_memwrite(vm->qts, vm->request_buffer, &request, sizeof(request));
    qtest_memset(vm->qts, vm->response_buffer, 0xff, room);
    g_assert_cmpuint(perf_exchange(vm, queue, chain + !size), ==, room);

    if (slow) {
        qtest_memread(vm->qts, vm->response_buffer, &vm->response, room);
        assert_unused_bytes_are_0(request.op, vm->response);
    }
    return qtest_readl(vm->qts, vm->response_buffer);
}

uint32_t perf_send(PerfVm *vm, unsigned queue, PerfRequest request)
{
    return perf_send_sized(vm, queue, request, sizeof(request));
}

uint32_t perf_list(PerfVm *vm)
{
    return perf_send(vm, REQUESTQ, REQUEST(LIST));
}

uint32_t perf_attach(PerfVm *vm, uint16_t vcpu, uint16_t pair)
{
    PerfRequest request = REQUEST(ATTACH);

    request.attach.vcpu = vcpu;
    request.attach.pair = pair;
    return perf_send(vm, REQUESTQ, request);
}

uint32_t perf_open(PerfVm *vm, PerfEvent event)
{
    PerfRequest request = REQUEST(OPEN);

    request.open = event;
    return perf_send(vm, REQUESTQ, request);
}

uint32_t perf_close(PerfVm *vm, uint16_t counter)
{
    PerfRequest request = REQUEST(CLOSE);

    request.counter = counter;
    return perf_send(vm, REQUESTQ, request);
}

uint32_t perf_arm(PerfVm *vm, unsigned pair, uint64_t counters)
{
    PerfRequest request = REQUEST(ARM);

    request.arm.counters = counters;
    return perf_send(vm, CPUQ(pair), request);
}

static PerfRequest period_request(uint16_t counter, uint64_t deadline,
                                  uint64_t period)
{
    PerfRequest request = REQUEST(SET_PERIOD);

    request.counter = counter;
    request.set_period.deadline = deadline;
    request.set_period.period = period;
    return request;
}

uint32_t perf_set_period(PerfVm *vm, unsigned pair, uint16_t counter,
                         uint64_t deadline, uint64_t period)
{
    return perf_send(vm, CPUQ(pair), period_request(counter, deadline, period));
}

uint32_t perf_set_batch_period(PerfVm *vm, uint16_t counter, uint64_t deadline,
                               uint64_t period)
{
    PerfRequest request = period_request(counter, deadline, period);

    request.set_period.flags = VIRTIO_PERF_PERIOD_BATCH;
    return perf_send(vm, CPUQ(0), request);
}

uint32_t perf_list_sources(PerfVm *vm)
{
    return perf_send(vm, REQUESTQ, REQUEST(TRACE_LIST));
}

uint32_t perf_start_source(PerfVm *vm, uint16_t source)
{
    PerfRequest request = REQUEST(TRACE_START);

    request.trace.source = source;
    return perf_send(vm, REQUESTQ, request);
}

uint32_t perf_stop_source(PerfVm *vm, uint16_t source)
{
    PerfRequest request = REQUEST(TRACE_STOP);

    request.trace.source = source;
    return perf_send(vm, REQUESTQ, request);
}

uint32_t perf_own_exits(PerfVm *vm, uint64_t start, uint64_t end)
{
    PerfRequest request = REQUEST(OWN_EXITS);

    request.own_exits.start = start;
    request.own_exits.end = end;
    return perf_send(vm, REQUESTQ, request);
}

struct virtio_perf_clock perf_read_clock(PerfVm *vm)
{
    struct virtio_perf_clock clock;

    qtest_memwrite(vm->qts, vm->request_buffer, &REQUEST(CLOCK),
                   sizeof(PerfRequest));
    qtest_memset(vm->qts, vm->response_buffer, 0xff, sizeof(clock));
    g_assert_cmpuint(perf_exchange(vm, CPUQ(0), CHAIN(
        { vm->request_buffer, sizeof(PerfRequest) },
        { vm->response_buffer, sizeof(clock), true })), ==, sizeof(clock));
    qtest_memread(vm->qts, vm->response_buffer, &clock, sizeof(clock));
    return clock;
}

/* The first of each buffer is for perf_send(). */
static uint64_t place_offset(unsigned place)
{
    return (1 + place) * sizeof(PerfResponse);
}

void perf_offer_request(PerfVm *vm, unsigned queue, PerfRequest request,
                        unsigned place)
{
    uint64_t in = vm->request_buffer + place_offset(place);
    uint64_t out = vm->response_buffer + place_offset(place);

    qtest_memwrite(vm->qts, in, &request, sizeof(request));
    qtest_memset(vm->qts, out, 0xff, sizeof(PerfResponse));
    perf_offer(vm, queue, CHAIN({ in, sizeof(request) },
                                { out, sizeof(PerfResponse), true }));
}

PerfResponse perf_response_at(PerfVm *vm, unsigned place)
{
    PerfResponse response;

    qtest_memread(vm->qts, vm->response_buffer + place_offset(place), &response,
                  sizeof(response));
    return response;
}

unsigned perf_new_counter(PerfVm *vm, PerfEvent event)
{
    assert_status(perf_open(vm, event), OK);
    g_assert_cmpuint(vm->response.open.counter, <, VIRTIO_PERF_MAX_COUNTERS);
    return vm->response.open.counter;
}

uint64_t perf_page_address(PerfVm *vm, unsigned vcpu)
{
    return vm->pages + vcpu * VIRTIO_PERF_PAGE_SIZE;
}

struct virtio_perf_page perf_page(PerfVm *vm, unsigned vcpu)
{
    struct virtio_perf_page page;

    qtest_bufread(vm->qts, perf_page_address(vm, vcpu), &page, sizeof(page));
    return page;
}

uint32_t perf_sequence(PerfVm *vm, unsigned vcpu)
{
    return qtest_readl(vm->qts, perf_page_address(vm, vcpu) +
                       offsetof(struct virtio_perf_page, sequence));
}

PerfReading perf_reading(PerfVm *vm, unsigned vcpu, unsigned counter)
{
    PerfReading reading;

    qtest_memread(vm->qts, perf_page_address(vm, vcpu) +
                  offsetof(struct virtio_perf_page, readings[counter]),
                  &reading, sizeof(reading));
    return reading;
}

PerfReading perf_fresh_reading(PerfVm *vm, unsigned vcpu, unsigned counter)
{
    perf_notify(vm, DOORBELL);
    return perf_reading(vm, vcpu, counter);
}

void perf_run_for(PerfVm *vm, unsigned counter, uint64_t events)
{
    uint64_t end = perf_fresh_reading(vm, 0, counter).value + events;

    WAIT_UNTIL(perf_fresh_reading(vm, 0, counter).value >= end);
}

unsigned perf_sample(PerfVm *vm, PerfEvent event, uint64_t deadline,
                     uint64_t period)
{
    unsigned counter;

    event.flags |= VIRTIO_PERF_EVENT_SAMPLING;
    counter = perf_new_counter(vm, event);
    /* In this order, so that the deadline cannot have passed. */
    assert_status(perf_set_period(vm, 0, counter, deadline, period), OK);
    assert_status(perf_arm(vm, 0, BIT_ULL(counter)), OK);
    return counter;
}

unsigned perf_sample_clock(PerfVm *vm, uint64_t deadline, uint64_t period)
{
    return perf_sample(vm, VCPU_EVENT(CLOCK, 0), deadline, period);
}

void perf_offer_event_buffers(PerfVm *vm, unsigned pair, unsigned count,
                              uint32_t size)
{
    g_assert_cmpuint(size, <=, EVENT_BUFFER_SIZE);
    while (count--) {
        unsigned number = pair * EVENT_BUFFERS +
            vm->queues[EVENTQ(pair)].chains_offered % EVENT_BUFFERS;

        perf_offer(vm, EVENTQ(pair), CHAIN(
            { vm->event_buffers + number * EVENT_BUFFER_SIZE, size, true }));
    }
}

void perf_offer_sample_buffers(PerfVm *vm, unsigned pair, unsigned count)
{
    perf_offer_event_buffers(vm, pair, count, sizeof(PerfRecord));
}

uint32_t perf_next_event(PerfVm *vm, unsigned pair, void *data, size_t room)
{
    PerfUsed used = perf_wait_for_used(vm, EVENTQ(pair));

    g_assert_cmpuint(used.written, >, 0);
    g_assert_cmpuint(used.written, <=, room);
    memset(data, 0, room);
    qtest_bufread(vm->qts, used.address, data, used.written);
    return used.written;
}

PerfSample perf_next_sample(PerfVm *vm, unsigned pair)
{
    PerfSample sample;

    g_assert_cmpuint(perf_next_event(vm, pair, &sample, sizeof(sample)), ==,
                     sizeof(sample));
    g_assert_cmpuint(sample.type, ==, VIRTIO_PERF_RECORD_SAMPLE);
    g_assert_cmpuint(sample.reserved, ==, 0);
    return sample;
}

PerfResult perf_call(PerfVm *vm, uint16_t op, uint16_t stream, uint32_t size)
{
    bool reads = op == VIRTIO_PERF_AGENT_OP_READ;
    struct virtio_perf_agent_call header = { op, stream };
    PerfResult result;
    uint32_t used;

    qtest_memwrite(vm->qts, vm->request_buffer, &header, sizeof(header));
    used = perf_exchange(vm, CALLQ, CHAIN(
        { vm->request_buffer, sizeof(header) + (reads ? 0 : size) },
        { vm->response_buffer, sizeof(result) + (reads ? size : 0), true }));
    qtest_memread(vm->qts, vm->response_buffer, &result, sizeof(result));
    g_assert_cmpuint(used, ==, sizeof(result) + (reads ? result.size : 0));
    return result;
}

void perf_offer_notice_buffer(PerfVm *vm)
{
    uint64_t buffer = guest_alloc(&vm->alloc, sizeof(PerfNotice));

    perf_submit(vm, NOTICEQ, CHAIN({ buffer, sizeof(PerfNotice), true }));
}

PerfNotice perf_next_notice(PerfVm *vm)
{
    PerfRing *ring = &vm->queues[NOTICEQ];
    PerfNotice notice;
    PerfUsed used;

    if (g_queue_is_empty(&ring->offered) && g_queue_is_empty(&ring->used)) {
        perf_offer_notice_buffer(vm);
    }
    used = perf_wait_for_used(vm, NOTICEQ);
    g_assert_cmpuint(used.written, ==, sizeof(notice));
    qtest_memread(vm->qts, used.address, &notice, sizeof(notice));
    return notice;
}

int perf_take_stream(PerfVm *vm, const char *error_pattern)
{
    int stream;
    g_autoptr(QDict) reply = perf_ask_control(perf_connect_control(vm->qts),
                                              VPERF_CONTROL_AGENT, &stream);

    g_assert_cmpint(stream < 0, ==, !!error_pattern);
    g_assert_true(!error_pattern || g_pattern_match_simple(
        error_pattern, qdict_get_str(reply, "error")));
    return stream;
}
