/* SPDX-License-Identifier: GPL-2.0-or-later */
/* qtests for virtio-perf: migration. */
#include "qemu/osdep.h"

#include "qemu/bswap.h"
#include "qemu/timer.h"
#include "virtio-perf-broker.h"

/* In nanoseconds of vcpu_clock. */
#define PERIOD (2 * SCALE_MS)
/* How a session's state begins: version 1, 2 vCPUs, only counter 0 open. */
#define STATE_START "\1\0\0\0" "\2\0\0\0" "\1\0\0\0\0\0\0\0"
#define SECTION_NAME "/virtio-perf"

static const PerfSetup plain = { 0 }, spinning = { .spin = true };

static void assert_state(PerfVm *vm, unsigned counter, uint32_t state)
{
    for (unsigned vcpu = 0; vcpu < PERF_VCPUS; vcpu++) {
        g_assert_cmpuint(perf_reading(vm, vcpu, counter).state, ==, state);
    }
}

/* A clock cannot have run for longer than we have watched it. */
static void assert_went_on(PerfReading from, PerfReading to, int64_t since_us)
{
    uint64_t elapsed = (g_get_monotonic_time() - since_us) * SCALE_US;

    g_assert_cmpuint(to.value - from.value, <=, elapsed + PERIOD);
    g_assert_cmpuint(to.time_enabled - from.time_enabled, <=, elapsed + PERIOD);
    g_assert_cmpuint(to.time_running, ==, to.time_enabled);
}

static void test_counts(PerfVm *vm)
{
    unsigned gap = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    unsigned idle = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    unsigned clock = perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    uint64_t idle_value;
    int64_t start;

    assert_status(perf_close(vm, gap), OK);
    assert_status(perf_attach(vm, 0, 1), OK);
    assert_status(perf_arm(vm, 1, BIT_ULL(idle) | BIT_ULL(clock)), OK);
    perf_run_for(vm, clock, 50 * PERIOD);
    assert_status(perf_arm(vm, 1, BIT_ULL(clock)), OK);
    idle_value = perf_reading(vm, 0, idle).value;

    for (int hop = 0; hop < 2; hop++) {
        struct virtio_perf_page old, new;
        PerfReading before;

        start = g_get_monotonic_time();
        before = perf_fresh_reading(vm, 0, clock);
        old = perf_page(vm, 0);
        perf_migrate(vm, spinning);
        new = perf_page(vm, 0);
        g_assert_cmpmem(&old, sizeof(old), &new, sizeof(new));
        assert_went_on(before, perf_fresh_reading(vm, 0, clock), start);
        perf_run_for(vm, clock, PERIOD);
        g_assert_cmpuint(perf_reading(vm, 0, idle).value, ==, idle_value);
    }

    assert_status(perf_arm(vm, 0, 0), INVALID);
    assert_status(perf_arm(vm, 1, BIT_ULL(idle)), OK);
    g_assert_cmpuint(perf_reading(vm, 0, idle).value, >=, idle_value);
    perf_run_for(vm, idle, PERIOD);

    /* A new counter with an old one's number inherits nothing. */
    assert_status(perf_close(vm, clock), OK);
    g_assert_cmpuint(perf_new_counter(vm, VCPU_EVENT(CLOCK, 0)), ==, gap);
    g_assert_cmpuint(perf_new_counter(vm, VCPU_EVENT(CLOCK, 0)), ==, clock);
    start = g_get_monotonic_time();
    assert_status(perf_arm(vm, 1, BIT_ULL(clock)), OK);
    assert_went_on((PerfReading) { 0 }, perf_reading(vm, 0, clock), start);
}

/* Without buffers the source loses samples, and the destination says so. */
static void test_samples(PerfVm *vm)
{
    unsigned counter = perf_sample_clock(vm, PERIOD, PERIOD);
    uint64_t accounted = 0, last;
    PerfSample sample;

    perf_run_for(vm, counter, 200 * PERIOD);
    last = perf_reading(vm, 0, counter).value;
    perf_migrate(vm, spinning);

    perf_offer_sample_buffers(vm, 0, 16);
    for (unsigned i = 0; i < 16; i++) {
        sample = perf_next_sample(vm, 0);
        g_assert_cmpuint(sample.counter, ==, counter);
        g_assert_cmphex(sample.ip, ==, perf_spin_address());
        g_assert_cmpuint(sample.value, >, last);
        last = sample.value;
        accounted += 1 + sample.lost;
    }
    /* The host's timer skips periods if the host itself is held up. */
    g_assert_cmpuint(accounted, >=, last / PERIOD * 3 / 4);
    g_assert_cmpuint(accounted, <=, last / PERIOD + 2);
}

static void test_deadline(PerfVm *vm)
{
    const uint64_t deadline = 200 * PERIOD;

    perf_offer_sample_buffers(vm, 0, 1);
    perf_sample_clock(vm, deadline, PERIOD);
    perf_migrate(vm, spinning);
    g_assert_cmpuint(perf_next_sample(vm, 0).value, >=, deadline - PERIOD);
}

/* No event is lost or counted twice, and the next sample is on time. */
static void test_exact(PerfVm *vm)
{
    const uint64_t period = PERF_FIRED_PERIOD, before = 30;
    unsigned counter = perf_sample(vm, PERF_FIRED_EVENT(PERF_GUEST), 2 * period,
                                   period);
    struct virtio_perf_clock clock = perf_read_clock(vm);

    perf_offer_sample_buffers(vm, 0, 2);
    perf_broker_fire(vm->broker, before);
    g_assert_false(perf_had_config_change(vm));
    perf_migrate(vm, PERF_WITH_BROKER(PERF_ALLOW_ALL));
    WAIT_UNTIL(perf_had_config_change(vm));
    g_assert_cmpuint(perf_fresh_reading(vm, 0, counter).value, ==, before);

    perf_broker_fire(vm->broker, 2 * period - before);
    g_assert_cmpuint(perf_next_sample(vm, 0).value, ==, 2 * period);
    perf_broker_fire(vm->broker, period);
    g_assert_cmpuint(perf_next_sample(vm, 0).value, ==, 3 * period);

    g_assert_cmpuint(perf_read_clock(vm).clock_id, !=, clock.clock_id);
    g_assert_cmpuint(perf_read_clock(vm).clock_id, !=, 0);
}

/* While the VM is paused, they stay in the host's ring. */
static void test_due_samples(PerfVm *vm)
{
    const uint64_t period = PERF_FIRED_PERIOD, due = 3;
    PerfSample sample;

    perf_sample(vm, PERF_FIRED_EVENT(PERF_GUEST), period, period);
    perf_offer_sample_buffers(vm, 0, 1);
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'stop' }");
    perf_broker_fire(vm->broker, due * period);
    perf_migrate(vm, PERF_WITH_BROKER(PERF_ALLOW_ALL));
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(0)), ==, 0);
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'cont' }");

    perf_broker_fire(vm->broker, period - 1);
    sample = perf_next_sample(vm, 0);
    g_assert_cmpuint(1 + sample.lost, ==, due);
}

/* Raw codes are only for a guest that sees the host's model, as on arm64. */
static PerfSetup on_model(const char *model)
{
    return (PerfSetup) {
        PERF_ALLOW_ALL "[raw all]\nmodel = any\nconfig = 0\nmask = 0\n",
        .broker_model = model,
        .arguments = perf_is_x86() ?
            "-cpu qemu64,vendor=GenuineIntel,family=6,model=0x8f" : NULL,
    };
}

static void test_other_model(PerfVm *vm)
{
    unsigned named = perf_new_counter(vm, HW_EVENT(CYCLES, PERF_GUEST));
    unsigned raw = perf_new_counter(vm, (PerfEvent) {
        VIRTIO_PERF_TYPE_RAW, PERF_GUEST, 0x1a3
    });

    perf_migrate(vm, on_model(PERF_BROKER_MODEL));
    assert_state(vm, raw, VIRTIO_PERF_STATE_OPEN);
    perf_migrate(vm, on_model("GenuineIntel-6-55"));
    assert_state(vm, raw, VIRTIO_PERF_STATE_STOPPED);
    assert_state(vm, named, VIRTIO_PERF_STATE_OPEN);
    g_assert_cmpuint(perf_count_lines(vm, "qemu.log", "*a code of CPU model*"),
                     ==, 1);
}

/* Of instructions and branches, the destination must stop the second. */
static void assert_stops_branches(PerfVm *vm, PerfSetup destination,
                                  const char *why)
{
    unsigned kept = perf_new_counter(vm, HW_EVENT(INSTRUCTIONS, PERF_GUEST));
    unsigned stopped = perf_new_counter(vm, HW_EVENT(BRANCHES, PERF_GUEST));
    uint64_t both = BIT_ULL(kept) | BIT_ULL(stopped);

    assert_status(perf_arm(vm, 0, both), OK);
    destination.pmu = true;
    perf_migrate(vm, destination);
    WAIT_UNTIL(perf_had_config_change(vm));
    assert_state(vm, kept, VIRTIO_PERF_STATE_OPEN);
    assert_state(vm, stopped, VIRTIO_PERF_STATE_STOPPED);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, PERF_VCPUS);
    g_assert_cmpuint(perf_count_lines(vm, "qemu.log", why), ==, 1);
    assert_status(perf_arm(vm, 0, both), OK);

    /* It missed some of its count, so no later host may pretend otherwise. */
    perf_migrate(vm, (PerfSetup) { .pmu = true });
    assert_state(vm, stopped, VIRTIO_PERF_STATE_STOPPED);
    assert_status(perf_close(vm, stopped), OK);
    assert_status(perf_open(vm, HW_EVENT(BRANCHES, PERF_GUEST)), OK);
}

static void test_denied(PerfVm *vm)
{
    assert_stops_branches(vm, (PerfSetup) { "[events]\nallow = instructions" },
                          "*counter stopped: event \"branch*not allowed by*");
}

static void test_cannot_count(PerfVm *vm)
{
    assert_stops_branches(vm,
                          (PerfSetup) { .variable = "HOST_PMU_REFUSE=0:4" },
                          "*counter stopped: event \"branch*");
}

static void test_over_limit(PerfVm *vm)
{
    assert_stops_branches(vm, (PerfSetup) {
        PERF_ALLOW_ALL "[limits]\ncounters = 1\n"
    }, "*counter stopped: event \"branch*counters = 1*");
}

static void test_reserve(PerfVm *vm)
{
    assert_stops_branches(vm, (PerfSetup) {
        PERF_ALLOW_ALL "[limits]\nhost-reserve = 3\n"
    }, "*counter stopped: event \"branch*host-reserve*");
}

static void test_no_threads(PerfVm *vm)
{
    unsigned counter = perf_sample_clock(vm, PERIOD, PERIOD);
    int64_t start;
    PerfReading before;

    perf_run_for(vm, counter, PERIOD);
    start = g_get_monotonic_time();
    before = perf_fresh_reading(vm, 0, counter);
    perf_migrate(vm, (PerfSetup) { .arguments = "-accel tcg,thread=single" });
    assert_state(vm, counter, VIRTIO_PERF_STATE_STOPPED);
    assert_went_on(before, perf_fresh_reading(vm, 0, counter), start);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

/* The policy's rate leaves some for the destination. */
static void test_requests_in_flight(PerfVm *vm)
{
    const unsigned count = 4;
    PerfRequest request = REQUEST(OPEN);

    request.open = VCPU_EVENT(CLOCK, 0);
    for (unsigned i = 0; i < count; i++) {
        perf_offer_request(vm, REQUESTQ, request, i);
    }
    perf_notify(vm, REQUESTQ);
    perf_migrate(vm, plain);

    for (unsigned i = 0; i < count; i++) {
        perf_wait_for_used(vm, REQUESTQ);
        assert_status(perf_response_at(vm, i).status, OK);
        g_assert_cmpuint(perf_response_at(vm, i).open.counter, ==, i);
    }
    g_assert_cmpuint(perf_count_descriptors(vm), ==, count * PERF_VCPUS);
}

/* The source cannot tell whether its stream was of use. */
static void test_failed(PerfVm *vm)
{
    unsigned counter = perf_sample_clock(vm, PERIOD, PERIOD);
    int64_t start = g_get_monotonic_time();
    PerfReading before = perf_fresh_reading(vm, 0, counter);

    g_byte_array_unref(perf_save(vm));
    qtest_qmp_assert_success(vm->qts, "{ 'execute': 'cont' }");
    assert_went_on(before, perf_fresh_reading(vm, 0, counter), start);

    perf_run_for(vm, counter, PERIOD);
    perf_offer_sample_buffers(vm, 0, 1);
    g_assert_cmpuint(perf_next_sample(vm, 0).value, >, before.value);
    assert_status(perf_close(vm, counter), OK);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

static bool job_is_dismissed(PerfVm *vm)
{
    g_autoptr(QDict) reply = qtest_qmp(
        vm->qts, "{ 'execute': 'job-dismiss', 'arguments': { 'id': 'job' } }");

    return qdict_haskey(reply, "return");
}

static void add_disk_for_snapshots(PerfVm *vm)
{
    g_autofree char *path = g_build_filename(vm->directory, "disk", NULL);

    g_assert_true(g_file_set_contents(path, "", 0, NULL));
    qtest_qmp_assert_success(
        vm->qts, "{ 'execute': 'blockdev-add', 'arguments': "
        "{ 'driver': 'file', 'node-name': 'file', 'filename': %s } }", path);
    qtest_qmp_assert_success(
        vm->qts, "{ 'execute': 'blockdev-create', 'arguments': "
        "{ 'job-id': 'job', "
        "'options': { 'driver': 'qcow2', 'file': 'file', 'size': 0 } } }");
    WAIT_UNTIL(job_is_dismissed(vm));
    qtest_qmp_assert_success(
        vm->qts, "{ 'execute': 'blockdev-add', 'arguments': "
        "{ 'driver': 'qcow2', 'node-name': 'disk', 'file': 'file' } }");
}

static void assert_hmp_is_silent(PerfVm *vm, const char *command)
{
    g_autofree char *output = qtest_hmp(vm->qts, "%s", command);

    g_assert_cmpstr(output, ==, "");
}

/* The same QEMU goes back to a time when other counters were open. */
static void test_snapshot(PerfVm *vm)
{
    unsigned counter = perf_sample_clock(vm, PERIOD, PERIOD);
    struct virtio_perf_page old, new;
    PerfRing requestq;

    add_disk_for_snapshots(vm);
    perf_run_for(vm, counter, PERIOD);
    old = perf_page(vm, 0);
    requestq = vm->queues[REQUESTQ];
    assert_hmp_is_silent(vm, "savevm earlier");

    perf_run_for(vm, counter, PERIOD);
    perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    assert_status(perf_close(vm, counter), OK);

    assert_hmp_is_silent(vm, "loadvm earlier");
    vm->queues[REQUESTQ] = requestq;
    new = perf_page(vm, 0);
    g_assert_cmpmem(&old, sizeof(old), &new, sizeof(new));
    perf_run_for(vm, counter, PERIOD);
    assert_status(perf_close(vm, counter), OK);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

/* The state of a session that has only counter 0. */
static uint8_t *find_state(const GByteArray *stream)
{
    uint8_t *name = memmem(stream->data, stream->len, SECTION_NAME,
                           strlen(SECTION_NAME));
    uint8_t *state;

    g_assert_nonnull(name);
    state = memmem(name, stream->data + stream->len - name, STATE_START,
                   sizeof(STATE_START) - 1);
    g_assert_nonnull(state);
    return state;
}

static void test_damaged(PerfVm *vm)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GByteArray) stream = NULL;
    uint8_t *state;
    uint32_t size;

    perf_sample_clock(vm, PERIOD, PERIOD);
    stream = perf_save(vm);
    state = find_state(stream);
    size = ldl_be_p(state - sizeof(size));

    for (int round = 0; round < 8; round++) {
        /* First each byte of the size. */
        uint8_t *byte = state + (round < 4 ? -1 - round :
                                 g_rand_int_range(random, 0, size));
        uint8_t bit = BIT(g_rand_int_range(random, 0, 8));

        *byte ^= bit;
        g_assert_false(perf_restore(vm, &plain, stream));
        g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
        *byte ^= bit;
    }
    g_assert_cmpuint(perf_count_lines(vm, "qemu.log", "*is damaged*"), ==, 1);
    g_assert_true(perf_restore(vm, &plain, stream));

    g_byte_array_set_size(stream, state + size / 2 - stream->data);
    g_assert_false(perf_restore(vm, &plain, stream));
}

static void test_damaged_queue(PerfVm *vm)
{
    static const uint32_t sizes[] = { 0, 1025, UINT32_MAX };
    const PerfRing *eventq = &vm->queues[EVENTQ(0)];
    g_autoptr(GByteArray) stream = perf_save(vm);
    uint8_t pattern[12], *queue;

    stl_be_p(pattern, eventq->size);
    stq_be_p(pattern + 4, perf_device_address(vm, eventq->descriptors));
    queue = memmem(stream->data, stream->len, pattern, sizeof(pattern));
    g_assert_nonnull(queue);
    for (unsigned i = 0; i < ARRAY_SIZE(sizes); i++) {
        stl_be_p(queue, sizes[i]);
        g_assert_false(perf_restore(vm, &plain, stream));
    }
}

static void test_no_driver(PerfVm *vm)
{
    qvirtio_reset(vm->vdev);
    perf_migrate(vm, plain);
    perf_start_driver(vm);
    perf_attach_all(vm);
    perf_new_counter(vm, VCPU_EVENT(CLOCK, 0));
    g_assert_cmpuint(perf_count_descriptors(vm), ==, PERF_VCPUS);
}

static GByteArray *read_compressed(const char *path)
{
    g_autofree char *command = g_strconcat("gzip -dc ", path, NULL);
    GByteArray *bytes = g_byte_array_new();
    FILE *gzip = popen(command, "r");
    uint8_t chunk[4096];
    size_t size;

    g_assert_nonnull(gzip);
    while ((size = fread(chunk, 1, sizeof(chunk), gzip))) {
        g_byte_array_append(bytes, chunk, size);
    }
    g_assert_cmpint(pclose(gzip), ==, 0);
    return bytes;
}

/*
 * Every later release must open this stream, so never record it again. Its VM
 * has sampled vcpu_clock with counter 0 for a second, without eventq buffers.
 */
static void test_version_1(PerfVm *vm)
{
    const PerfSetup setup = {
        .spin = true, .arguments = "-M pc-q35-10.0 -m 32",
    };
    g_autoptr(GByteArray) stream =
        read_compressed("tests/data/virtio-perf/stream-1.gz");
    uint64_t value;

    g_assert_true(perf_restore(vm, &setup, stream));
    g_assert_false(perf_is_broken(vm));
    assert_state(vm, 0, VIRTIO_PERF_STATE_OPEN);
    value = perf_reading(vm, 0, 0).value;
    g_assert_cmpuint(value / NANOSECONDS_PER_SECOND, ==, 1);
    g_assert_cmpuint(perf_fresh_reading(vm, 0, 0).value, >=, value);
    perf_run_for(vm, 0, PERIOD);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, PERF_VCPUS);
}

void perf_add_migration_tests(void)
{
    const PerfSetup with_pmu = { .pmu = true };

    perf_add_test("migration/counts", test_counts, spinning);
    perf_add_test("migration/samples", test_samples, spinning);
    perf_add_test("migration/deadline", test_deadline, spinning);
    perf_add_test("migration/exact", test_exact,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL, .layouts = PERF_EACH_LAYOUT));
    perf_add_test("migration/due-samples", test_due_samples,
                  PERF_WITH_BROKER(PERF_ALLOW_ALL));
    perf_add_test("migration/other-model", test_other_model,
                  on_model(PERF_BROKER_MODEL));
    perf_add_test("migration/denied", test_denied, with_pmu);
    perf_add_test("migration/cannot-count", test_cannot_count, with_pmu);
    perf_add_test("migration/over-limit", test_over_limit, with_pmu);
    perf_add_test("migration/reserve", test_reserve, with_pmu);
    perf_add_test("migration/no-threads", test_no_threads, spinning);
    perf_add_test("migration/requests-in-flight", test_requests_in_flight,
                  (PerfSetup) {
        PERF_ALLOW_ALL "[limits]\nrequests-per-second = 2\n"
    });
    perf_add_test("migration/no-driver", test_no_driver, plain);
    perf_add_test("migration/failed", test_failed, spinning);
    /* QEMU 10.0's savevm and loadvm leak their channels. */
    perf_add_test("migration/snapshot", test_snapshot, (PerfSetup) {
        .spin = true, .variable = "LSAN_OPTIONS=detect_leaks=0",
    });
    perf_add_test("migration/damaged", test_damaged, plain);
    perf_add_test("migration/damaged-queue", test_damaged_queue, plain);
    if (perf_is_x86()) {
        perf_add_test("migration/version-1", test_version_1, (PerfSetup) {
            .spin = true, .layouts = PERF_SPLIT_ONLY,
        });
    }
}
