/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Saving and restoring the device. The host's PMU is the double. */
#include <unistd.h>

#include "device/migration/migration.h"
#include "frontend.h"
#include "perf/perf.h"
#include "policy-helpers.h"

#define VCPUS 3
#define MUTATIONS 3000
#define PERIOD 1000000
#define POLICY "[events]\nallow = *\n[raw all]\nmodel = any\nconfig = 0\n" \
               "mask = 0\n"

enum { CLOCK, SAMPLER, RAW };

typedef struct Fixture {
    TestVm *vm;
    VPerfSaved *saved;
    size_t size;
} Fixture;

static char *policy_path;
static struct virtio_perf_sample first_sample;

static void keep_first(TestVm *vm, const struct virtio_perf_sample *sample)
{
    if (!first_sample.type) {
        first_sample = *sample;
    }
}

static TestVm *new_vm(unsigned vcpus)
{
    TestVm *vm = test_vm_new((VPerfConfig) { .max_vcpus = vcpus }, policy_path);

    vm->eventq_room = UINT_MAX;
    vm->on_sample = keep_first;
    return vm;
}

static VPerfSaved *save_vm(TestVm *vm, size_t *size)
{
    VPerfState state = vperf_device_save(vm->device);

    *size = state.size;
    return (VPerfSaved *)state.bytes;
}

static bool restore_vm(TestVm *vm, const VPerfSaved *saved, size_t size,
                       GError **error)
{
    return vperf_device_restore(vm->device,
                                &(VPerfState) { (uint8_t *)saved, size }, error);
}

static void ask(Fixture *f, uint16_t op, const void *payload, size_t size)
{
    struct virtio_perf_request request = { .op = op, .payload = { 0 } };
    struct virtio_perf_response response;

    memcpy(request.payload, payload, size);
    response = test_vm_request(f->vm, &request, sizeof(request));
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

    g_assert_cmpuint(test_vm_cpu_request(f->vm, 0, request), ==,
                     VIRTIO_PERF_S_OK);
}

static const struct virtio_perf_reading *reading(Fixture *f, unsigned counter)
{
    test_vm_snapshot(f->vm, 0);
    return &vperf_device_pages(f->vm->device)->guest.readings[counter];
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
    f->saved = save_vm(f->vm, &f->size);
}

static void restore(Fixture *f)
{
    g_autoptr(GError) error = NULL;

    vperf_saved_seal(f->saved, f->size);
    restore_vm(f->vm, f->saved, f->size, &error);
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

    g_assert_false(restore_vm(f->vm, saved, size, &error));
    assert_contains(error->message, cause);
    g_assert_cmpuint(reading(f, CLOCK)->state, ==, VIRTIO_PERF_STATE_OPEN);
}

static struct virtio_perf_sample restore_and_sample(Fixture *f)
{
    first_sample.type = 0;
    restore(f);
    while (!first_sample.type) {
        test_vm_serve_vcpus(f->vm);
    }
    return first_sample;
}

static void test_waiting_samples(Fixture *f)
{
    const VPerfSavedReading *saved = vperf_saved_reading(f->saved, 0, SAMPLER);
    VPerfEvent *event = &vperf_saved_counter(f->saved, SAMPLER)->event;
    struct virtio_perf_sample sample = restore_and_sample(f);

    g_assert_cmpuint(saved->waiting, >, 1);
    g_assert_cmpuint(sample.lost, ==, saved->waiting);
    g_assert_cmpuint(sample.value, >, saved->total.value + PERIOD / 2);

    /* An event of the guest's takes the first one again. */
    *event = named("instructions");
    event->flags |= VIRTIO_PERF_EVENT_SAMPLING;
    sample = restore_and_sample(f);
    g_assert_cmpuint(sample.lost, ==, saved->waiting - 1);
    g_assert_cmpuint(sample.value, >, saved->total.value);
}

static void test_page(Fixture *f)
{
    struct virtio_perf_page *page = &vperf_device_pages(f->vm->device)->guest;
    struct virtio_perf_page before;

    page->nmi_count = 7;
    page->nmi_sample.ip = 0x1234;
    before = *page;
    save(f);

    test_vm_free(f->vm);
    f->vm = new_vm(VCPUS);
    restore(f);
    g_assert_cmpmem(vperf_device_pages(f->vm->device), sizeof(before), &before,
                    sizeof(before));
}

/* A vCPU that was unplugged on the source, and comes back here. */
static void test_late_thread(Fixture *f)
{
    uint64_t total = vperf_saved_reading(f->saved, 0, CLOCK)->total.value;

    f->vm->threads[0] = 0;
    restore(f);
    g_assert_cmpuint(reading(f, CLOCK)->state, ==, VIRTIO_PERF_STATE_STOPPED);
    g_assert_cmpuint(reading(f, CLOCK)->value, ==, total);

    f->vm->threads[0] = gettid();
    ask(f, VIRTIO_PERF_OP_ATTACH, (uint16_t[]) { 0, 0 }, 4);
    ask_cpuq(f, VIRTIO_PERF_OP_ARM, 0, 1 << CLOCK, 0);
    g_assert_cmpuint(reading(f, CLOCK)->state, ==, VIRTIO_PERF_STATE_OPEN);
    g_assert_cmpuint(reading(f, CLOCK)->value, >, total);
}

static void test_raw_event(Fixture *f)
{
    g_autoptr(JsonObject) status = NULL;

    open_event(f, raw(0x08));
    save(f);
    restore(f);
    g_assert_cmpuint(reading(f, RAW)->state, ==, VIRTIO_PERF_STATE_OPEN);

    g_strlcpy(f->saved->model, "GenuineIntel-6-F", sizeof(f->saved->model));
    restore(f);
    g_assert_cmpuint(reading(f, RAW)->state, ==, VIRTIO_PERF_STATE_STOPPED);
    g_assert_cmpuint(reading(f, CLOCK)->state, ==, VIRTIO_PERF_STATE_OPEN);
    status = test_vm_status(f->vm);
    assert_contains(json_object_get_string_member(status, "last-refusal"),
                    "\"r8\" is a code of CPU model \"GenuineIntel-6-F\"");
}

static void test_other_vm(Fixture *f)
{
    TestVm *other = new_vm(VCPUS + 1);
    size_t size;
    g_autofree VPerfSaved *saved = save_vm(other, &size);

    assert_not_restored(f, saved, size, "maxcpus");
    test_vm_free(other);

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

/* Damage with a right checksum is refused, or gives a device that works. */
static void test_mutations(Fixture *f)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(6);
    static const uint8_t edges[] = { 0, 1, 2, 3, 0x40, 0x7f, 0x80, 0xff };
    g_autoptr(JsonObject) status = NULL;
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
        refused += !restore_vm(f->vm, (void *)bytes, f->size, NULL);
        test_vm_snapshot(f->vm, 0);
        again = save_vm(f->vm, &size);
        g_assert_true(vperf_saved_check(again, size, VCPUS, NULL));
    }
    g_test_message("%u of %u were refused", refused, MUTATIONS);
    g_assert_true(refused > 0 && refused < MUTATIONS);

    test_vm_reset(f->vm);
    status = test_vm_status(f->vm);
    g_assert_cmpint(json_object_get_int_member(status, "descriptors"), ==, 0);
    g_assert_cmpint(json_object_get_int_member(status, "locked-memory"), ==, 0);
}

typedef struct Test {
    const char *path;
    void (*run)(Fixture *f);
} Test;

/* Asks the kernel, so that no fault of the device can pass for a reason. */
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
    fixture.vm = new_vm(VCPUS);
    start(&fixture);
    test->run(&fixture);
    test_vm_free(fixture.vm);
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
    policy_path = policy_file(POLICY);
    for (size_t i = 0; i < G_N_ELEMENTS(tests); i++) {
        g_test_add_data_func(tests[i].path, &tests[i], run_test);
    }
    return g_test_run();
}
