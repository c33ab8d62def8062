/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Saving and restoring a session. The host's PMU is the double. */
#include <unistd.h>

#include "perf-syscall.h"
#include "policy-helpers.h"
#include "session.h"

#define VCPUS 3
#define MUTATIONS 3000
#define PERIOD 1000000
#define POLICY "[events]\nallow = *\n[raw all]\nmodel = any\nconfig = 0\n" \
               "mask = 0\n"

enum { CLOCK, SAMPLER, RAW };

typedef struct Fixture {
    VPerfSession *session;
    VPerfSaved *saved;
    size_t size;
} Fixture;

static VPerfSession *new_session(unsigned vcpus)
{
    VPerfSessionConfig config = { .max_vcpus = vcpus, .kvm = true };
    VPerfSession *session = vperf_session_new(&config, parse(POLICY), NULL);

    for (unsigned vcpu = 0; vcpu < vcpus; vcpu++) {
        vperf_session_set_thread(session, vcpu, gettid());
    }
    return session;
}

static void ask(Fixture *f, uint16_t op, const void *payload, size_t size)
{
    struct virtio_perf_request request = { .op = op, .payload = { 0 } };
    struct virtio_perf_response response;

    memcpy(request.payload, payload, size);
    vperf_session_request(f->session, &request, sizeof(request), &response);
    if (response.status != VIRTIO_PERF_S_OK) {
        g_error("request %u was refused: %s", op, response.reason);
    }
}

static void open_event(Fixture *f, VPerfEvent event)
{
    ask(f, VIRTIO_PERF_OP_OPEN, &event, sizeof(event));
}

static void ask_cpuq(Fixture *f, uint16_t op, uint16_t counter, uint64_t first,
                     uint64_t second)
{
    struct virtio_perf_request request = {
        .op = op, .counter = counter, .set_period = { first, second },
    };

    g_assert_cmpuint(vperf_session_cpu_request(f->session, 0, &request,
                                               sizeof(request)),
                     ==, VIRTIO_PERF_S_OK);
}

static const struct virtio_perf_reading *reading(Fixture *f, unsigned counter)
{
    vperf_session_snapshot(f->session, 0);
    return &vperf_session_pages(f->session)->guest.readings[counter];
}

static void run_for(Fixture *f, uint64_t nanoseconds)
{
    uint64_t end = reading(f, CLOCK)->value + nanoseconds;

    while (reading(f, CLOCK)->value < end) {
        continue;
    }
}

static void save(Fixture *f)
{
    g_free(f->saved);
    f->saved = vperf_session_save(f->session, &f->size);
}

static void restore(Fixture *f)
{
    g_autoptr(GError) error = NULL;

    vperf_saved_seal(f->saved, f->size);
    vperf_session_restore(f->session, f->saved, f->size, &error);
    g_assert_no_error(error);
}

/* The last vCPU stays unattached. */
static void start(Fixture *f)
{
    VPerfEvent sampler = named("vcpu_clock");

    sampler.flags |= VIRTIO_PERF_EVENT_SAMPLING;
    for (uint16_t vcpu = 0; vcpu < VCPUS - 1; vcpu++) {
        ask(f, VIRTIO_PERF_OP_ATTACH, (uint16_t[]) { vcpu, vcpu }, 4);
    }
    open_event(f, named("vcpu_clock"));
    open_event(f, sampler);
    ask_cpuq(f, VIRTIO_PERF_OP_ARM, 0, 1 << CLOCK | 1 << SAMPLER, 0);
    ask_cpuq(f, VIRTIO_PERF_OP_SET_PERIOD, SAMPLER, PERIOD, PERIOD);
    run_for(f, 10 * PERIOD);
    save(f);
}

static void assert_not_restored(Fixture *f, const VPerfSaved *saved,
                                size_t size, const char *cause)
{
    g_autoptr(GError) error = NULL;

    g_assert_false(vperf_session_restore(f->session, saved, size, &error));
    assert_contains(error->message, cause);
    g_assert_cmpuint(reading(f, CLOCK)->state, ==, VIRTIO_PERF_STATE_OPEN);
}

static bool take_first(void *opaque, unsigned pair,
                       struct virtio_perf_sample *sample)
{
    struct virtio_perf_sample *first = opaque;

    if (!first->type) {
        *first = *sample;
    }
    return true;
}

static struct virtio_perf_sample restore_and_sample(Fixture *f)
{
    struct virtio_perf_sample sample = { 0 };

    restore(f);
    while (!sample.type) {
        vperf_session_drain(f->session, 0, take_first, &sample);
    }
    return sample;
}

static void test_waiting_samples(Fixture *f)
{
    const VPerfSavedMeter *meter = vperf_saved_meter(f->saved, 0, SAMPLER);
    VPerfEvent *event = &vperf_saved_counter(f->saved, SAMPLER)->event;
    struct virtio_perf_sample sample = restore_and_sample(f);

    g_assert_cmpuint(meter->waiting, >, 1);
    g_assert_cmpuint(sample.lost, ==, meter->waiting);
    g_assert_cmpuint(sample.value, >, meter->total.value + PERIOD / 2);

    /* An event of the guest's takes the first one again. */
    *event = named("instructions");
    event->flags |= VIRTIO_PERF_EVENT_SAMPLING;
    sample = restore_and_sample(f);
    g_assert_cmpuint(sample.lost, ==, meter->waiting - 1);
    g_assert_cmpuint(sample.value, >, meter->total.value);
}

static void test_page(Fixture *f)
{
    struct virtio_perf_page *page = &vperf_session_pages(f->session)->guest;
    struct virtio_perf_page before;

    page->nmi_count = 7;
    page->nmi_sample.ip = 0x1234;
    before = *page;
    save(f);

    vperf_session_free(f->session);
    f->session = new_session(VCPUS);
    restore(f);
    g_assert_cmpmem(vperf_session_pages(f->session), sizeof(before), &before,
                    sizeof(before));
}

/* A vCPU that was unplugged on the source, and comes back here. */
static void test_late_thread(Fixture *f)
{
    uint64_t total = vperf_saved_meter(f->saved, 0, CLOCK)->total.value;

    vperf_session_set_thread(f->session, 0, 0);
    restore(f);
    g_assert_cmpuint(reading(f, CLOCK)->state, ==, VIRTIO_PERF_STATE_STOPPED);
    g_assert_cmpuint(reading(f, CLOCK)->value, ==, total);

    vperf_session_set_thread(f->session, 0, gettid());
    ask(f, VIRTIO_PERF_OP_ATTACH, (uint16_t[]) { 0, 0 }, 4);
    ask_cpuq(f, VIRTIO_PERF_OP_ARM, 0, 1 << CLOCK, 0);
    g_assert_cmpuint(reading(f, CLOCK)->state, ==, VIRTIO_PERF_STATE_OPEN);
    g_assert_cmpuint(reading(f, CLOCK)->value, >, total);
}

static void test_raw_event(Fixture *f)
{
    g_auto(VPerfStatus) status = { 0 };

    open_event(f, raw(0x08));
    save(f);
    restore(f);
    g_assert_cmpuint(reading(f, RAW)->state, ==, VIRTIO_PERF_STATE_OPEN);

    g_strlcpy(f->saved->model, "GenuineIntel-6-F", sizeof(f->saved->model));
    restore(f);
    g_assert_cmpuint(reading(f, RAW)->state, ==, VIRTIO_PERF_STATE_STOPPED);
    g_assert_cmpuint(reading(f, CLOCK)->state, ==, VIRTIO_PERF_STATE_OPEN);
    vperf_session_get_status(f->session, &status);
    assert_contains(status.last_refusal,
                    "\"r8\" is a code of CPU model \"GenuineIntel-6-F\"");
}

static void test_other_vm(Fixture *f)
{
    VPerfSession *other = new_session(VCPUS + 1);
    size_t size;
    g_autofree VPerfSaved *saved = vperf_session_save(other, &size);

    assert_not_restored(f, saved, size, "maxcpus");
    vperf_session_free(other);

    f->saved->version++;
    vperf_saved_seal(f->saved, f->size);
    assert_not_restored(f, f->saved, f->size, "has version 2");
}

static void test_any_damage(Fixture *f)
{
    uint8_t *bytes = (uint8_t *)f->saved;

    for (size_t bit = 0; bit < 8 * f->size; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        assert_not_restored(f, f->saved, f->size, "damaged");
        bytes[bit / 8] ^= 1 << bit % 8;
    }
    for (size_t size = 0; size < f->size; size++) {
        assert_not_restored(f, f->saved, size, "damaged");
    }
}

/* Damage with a right checksum is refused, or gives a session that works. */
static void test_mutations(Fixture *f)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(6);
    static const uint8_t edges[] = { 0, 1, 2, 3, 0x40, 0x7f, 0x80, 0xff };
    g_auto(VPerfStatus) status = { 0 };
    unsigned refused = 0;

    for (unsigned round = 0; round < MUTATIONS; round++) {
        g_autofree uint8_t *bytes = g_malloc(f->size);
        g_autofree VPerfSaved *again = NULL;
        size_t size;

        memcpy(bytes, f->saved, f->size);
        for (int n = g_rand_int_range(random, 1, 8); n; n--) {
            bytes[g_rand_int_range(random, 0, f->size)] =
                edges[g_rand_int_range(random, 0, sizeof(edges))];
        }
        vperf_saved_seal((void *)bytes, f->size);
        refused += !vperf_session_restore(f->session, (void *)bytes, f->size,
                                          NULL);
        vperf_session_snapshot(f->session, 0);
        again = vperf_session_save(f->session, &size);
        g_assert_true(vperf_saved_check(again, size, VCPUS, NULL));
    }
    g_test_message("%u of %u were refused", refused, MUTATIONS);
    g_assert_true(refused > 0 && refused < MUTATIONS);

    vperf_session_reset(f->session);
    vperf_session_get_status(f->session, &status);
    g_assert_cmpuint(status.descriptors, ==, 0);
    g_assert_cmpuint(status.locked_memory_kib, ==, 0);
}

typedef struct Test {
    const char *path;
    void (*run)(Fixture *f);
} Test;

/* Asks the kernel, so that no fault of the session can pass for a reason. */
static bool may_open_events(void)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_TASK_CLOCK,
    };
    int fd = vperf_perf_event_open(&attr, 0, -1, -1);

    if (fd >= 0) {
        close(fd);
    }
    return fd >= 0;
}

static void run_test(const void *data)
{
    const Test *test = data;
    Fixture fixture = { 0 };

    if (!may_open_events()) {
        g_test_skip("this user may not call perf_event_open");
        return;
    }
    fixture.session = new_session(VCPUS);
    start(&fixture);
    test->run(&fixture);
    vperf_session_free(fixture.session);
    g_free(fixture.saved);
}

int main(int argc, char **argv)
{
    static const Test tests[] = {
        { "/saved-state/page", test_page },
        { "/saved-state/waiting-samples", test_waiting_samples },
        { "/saved-state/late-thread", test_late_thread },
        { "/saved-state/raw-event", test_raw_event },
        { "/saved-state/other-vm", test_other_vm },
        { "/saved-state/any-damage", test_any_damage },
        { "/saved-state/mutations", test_mutations },
    };

    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(tests); i++) {
        g_test_add_data_func(tests[i].path, &tests[i], run_test);
    }
    return g_test_run();
}
