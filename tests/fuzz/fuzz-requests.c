/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Any conversation of a guest with the device, while the host changes under it.
 *
 * An input is one byte for the number of core types, then steps. A step is a
 * Step and one byte of argument. A request follows its step as a length and
 * that many bytes; the rest of it is zeros.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/migration/migration.h"
#include "frontend.h"
#include "fuzz.h"
#include "policy/internal.h"

#define VCPUS 3
#define SLOTS 3
#define MODEL "GenuineIntel-6-8F"
/* Long enough for the kernel's shortest timer period. */
#define RUN_US 30

typedef enum Step {
    STEP_REQUEST,           /* added to the request's size, modulo 256 */
    STEP_CPU_REQUEST,       /* pair */
    STEP_RUN,               /* room in the eventqs */
    STEP_RESET,
    STEP_POLICY,            /* which one */
    STEP_HOST_FAILS,        /* after how many more opens */
    STEP_TOGGLE_VCPU,       /* which one */
    STEP_MIGRATE,           /* bytes to damage; each has a place and value */
    STEP_COUNT
} Step;

typedef struct Input {
    const uint8_t *data;
    size_t size;
} Input;

static const char *const policies[] = {
    "[events]\nallow = *\n[scope]\nhypervisor = true\n"
    "[raw all]\nmodel = any\nconfig = 0\nmask = 0\nmay-set = inv; cmask\n",
    "[events]\nallow = cycles; L1-*; vcpu_clock\n",
    "[events]\nallow = *\n[limits]\ncounters = 3\nhost-reserve = 2\n"
    "descriptors = 7\nlocked-memory-kib = 24\nsamples-per-vcpu-second = 1\n",
    "[events]\nallow = cycles\n[limits]\nhost-reserve = 64\n",
};

static char *policy_paths[G_N_ELEMENTS(policies)];

static struct {
    TestVm *vm;
    VPerfPolicy *policy;
    unsigned core_types;
    int opens_until_failure;        /* never, unless positive */
    GArray *descriptors;            /* all that were ever opened */
} fuzz;

__typeof__(vperf_host_open) __real_vperf_host_open;
__typeof__(vperf_host_open) __wrap_vperf_host_open;
__typeof__(vperf_host_probe) __wrap_vperf_host_probe;
__typeof__(vperf_host_fit) __wrap_vperf_host_fit;
__typeof__(vperf_host_room) __wrap_vperf_host_room;

void __wrap_vperf_host_probe(VPerfHost *host)
{
    *host = (VPerfHost) {
        .hardware_events = (1 << VIRTIO_PERF_HW_COUNT) - 1,
        .vcpu_events = (1 << VIRTIO_PERF_VCPU_COUNT) - 1,
        .slots = SLOTS,
        .core_types = fuzz.core_types,
        .max_sample_rate = 100000,
        .model = MODEL,
    };
}

uint32_t __wrap_vperf_host_fit(const VPerfHost *host, const VPerfFit *fit)
{
    g_assert_cmpuint(fit->count, <=, VPERF_MAX_FIT);
    for (unsigned i = 0; i < fit->count; i++) {
        g_assert_true(vperf_event_is_valid(&fit->events[i]));
    }
    return (1U << MIN(fit->count, SLOTS)) - 1;
}

VPerfRoom __wrap_vperf_host_room(const VPerfHost *host, VPerfBeside beside)
{
    return (VPerfRoom) { beside == VPERF_BESIDE_ALL ? 1 : SLOTS };
}

/* Any Linux has the clock, and lets a process sample its own user mode. */
static int open_clock(uint32_t flags, GError **error)
{
    VPerfHost host = { .core_types = 1, .guest_in_user_mode = true };
    VPerfEvent clock = {
        VIRTIO_PERF_TYPE_VCPU, flags & VIRTIO_PERF_EVENT_SAMPLING,
        VIRTIO_PERF_VCPU_CLOCK
    };

    return __real_vperf_host_open(&host, &clock, 0, 0, error);
}

static bool is_allowed(const VPerfEvent *event)
{
    VPerfModels models = { MODEL, MODEL };

    return vperf_event_is_valid(event) &&
           vperf_policy_allows(fuzz.policy, event, &models, NULL);
}

int __wrap_vperf_host_open(const VPerfHost *host, const VPerfEvent *event,
                           unsigned part, pid_t thread, GError **error)
{
    int fd;

    g_assert_true(is_allowed(event));
    g_assert_cmpint(thread, ==, gettid());
    g_assert_cmpuint(part, <, vperf_host_parts(host, event));

    if (fuzz.opens_until_failure-- == 1) {
        g_set_error_literal(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT,
                            "the input says so");
        return -1;
    }
    fd = open_clock(event->flags, error);
    if (fd >= 0) {
        g_array_append_val(fuzz.descriptors, fd);
    }
    return fd;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    g_autoptr(GError) error = NULL;

    /* It stays open: the kernel is slow to open its first perf event. */
    if (open_clock(0, &error) < 0) {
        g_print("1..0 # SKIP perf_event_open is not permitted: %s\n",
                error->message);
        exit(EXIT_SUCCESS);
    }
    for (unsigned i = 0; i < G_N_ELEMENTS(policies); i++) {
        int fd = memfd_create("policy", MFD_CLOEXEC);

        g_assert_cmpint(write(fd, policies[i], strlen(policies[i])), >, 0);
        policy_paths[i] = g_strdup_printf("/proc/self/fd/%d", fd);
    }
    return 0;
}

static uint8_t take_byte(Input *input)
{
    if (!input->size) {
        return 0;
    }
    input->size--;
    return *input->data++;
}

static struct virtio_perf_request take_request(Input *input)
{
    uint8_t bytes[sizeof(struct virtio_perf_request)] = { 0 };
    unsigned length = take_byte(input) % (sizeof(bytes) + 1);
    struct virtio_perf_request request;

    for (unsigned i = 0; i < length; i++) {
        bytes[i] = take_byte(input);
    }
    memcpy(&request, bytes, sizeof(request));
    return request;
}

/* The test goes by a copy of its own. */
static const char *choose_policy(unsigned choice)
{
    const char *path = policy_paths[choice % G_N_ELEMENTS(policies)];

    vperf_policy_free(fuzz.policy);
    fuzz.policy = vperf_policy_load(path, NULL);
    return path;
}

static void check_refusal(const struct virtio_perf_response *response)
{
    size_t length = strnlen(response->reason, sizeof(response->reason));

    g_assert_cmpuint(response->status, <=, VIRTIO_PERF_S_LIMIT);
    g_assert_true(length > 0 && length < sizeof(response->reason));
    g_assert_null(strstr(response->reason, "/proc/"));
    for (size_t i = length; i < sizeof(response->reason); i++) {
        g_assert_false(response->reason[i]);
    }
}

static void check_within_limits(const VPerfEvent *event)
{
    g_autoptr(JsonObject) status = test_vm_status(fuzz.vm);
    const VPerfLimits *limits = vperf_policy_limits(fuzz.policy);
    JsonArray *events = json_object_get_array_member(status, "events");

    g_assert_cmpuint(json_array_get_length(events), <=, limits->counters);
    g_assert_cmpuint(json_object_get_int_member(status, "descriptors"), <=,
                     limits->descriptors);
    if (event->flags & VIRTIO_PERF_EVENT_SAMPLING) {
        g_assert_cmpuint(json_object_get_int_member(status, "locked-memory"),
                         <=, limits->locked_memory_kib * 1024ULL);
    }
}

static void send_request(Input *input, uint8_t size_change)
{
    struct virtio_perf_request request = take_request(input);
    uint8_t size = sizeof(request) + size_change;
    uint8_t bytes[UINT8_MAX] = { 0 };
    struct virtio_perf_response response;

    memcpy(bytes, &request, sizeof(request));
    response = test_vm_request(fuzz.vm, bytes, size);
    g_assert_true(!size_change || response.status == VIRTIO_PERF_S_INVALID);
    g_assert_cmpuint(response.reserved, ==, 0);
    if (response.status != VIRTIO_PERF_S_OK) {
        check_refusal(&response);
    } else if (request.op == VIRTIO_PERF_OP_OPEN) {
        g_assert_cmpuint(response.open.counter, <, VIRTIO_PERF_MAX_COUNTERS);
        check_within_limits(&request.open);
    }
}

static void send_cpu_request(Input *input, unsigned pair)
{
    g_assert_cmpuint(test_vm_cpu_request(fuzz.vm, pair % VCPUS,
                                         take_request(input)), <=,
                     VIRTIO_PERF_S_LIMIT);
}

static void check_sample(TestVm *vm, const struct virtio_perf_sample *sample)
{
    g_assert_cmpuint(sample->counter, <, VIRTIO_PERF_MAX_COUNTERS);
    g_assert_cmphex(sample->ip, ==, 0);
    g_assert_true(sample->host_cpu == VIRTIO_PERF_NO_HOST_CPU ||
                  fuzz.policy->hypervisor);
}

static void run(unsigned room)
{
    int64_t end = g_get_monotonic_time() + RUN_US;

    while (g_get_monotonic_time() < end) {
        continue;
    }
    fuzz.vm->eventq_room = room;
    test_vm_serve_vcpus(fuzz.vm);

    for (unsigned vcpu = 0; vcpu < VCPUS; vcpu++) {
        const VPerfPage *page = &vperf_device_pages(fuzz.vm->device)[vcpu];
        struct virtio_perf_page before = page->guest;

        test_vm_snapshot(fuzz.vm, vcpu);
        g_assert_cmpuint(page->guest.sequence, !=, before.sequence);
        for (unsigned i = 0; i < VIRTIO_PERF_MAX_COUNTERS; i++) {
            g_assert_cmpuint(page->guest.readings[i].value, >=,
                             before.readings[i].value);
        }
    }
}

static void reset(void)
{
    g_autoptr(JsonObject) status = NULL;

    test_vm_reset(fuzz.vm);
    status = test_vm_status(fuzz.vm);
    g_assert_cmpuint(json_array_get_length(
                         json_object_get_array_member(status, "events")),
                     ==, 0);
    g_assert_cmpint(json_object_get_int_member(status, "descriptors"), ==, 0);
    g_assert_cmpint(json_object_get_int_member(status, "locked-memory"), ==, 0);
    for (unsigned i = 0; i < fuzz.descriptors->len; i++) {
        g_assert_cmpint(fcntl(g_array_index(fuzz.descriptors, int, i), F_GETFD),
                        ==, -1);
    }
    g_array_set_size(fuzz.descriptors, 0);
}

/* The BPF program trusts the list of armed counters. */
static void check_state(void)
{
    VPerfState state = vperf_device_save(fuzz.vm->device);
    g_autofree VPerfSaved *saved = (VPerfSaved *)state.bytes;
    uint64_t running = 0;

    VPERF_FOR_EACH_BIT(counter, saved->open) {
        if (!vperf_saved_counter(saved, counter)->stopped) {
            g_assert_true(is_allowed(&vperf_saved_counter(saved,
                                                          counter)->event));
            running |= VPERF_BIT(counter);
        }
    }
    for (unsigned vcpu = 0; vcpu < VCPUS; vcpu++) {
        const VPerfPage *page = &vperf_device_pages(fuzz.vm->device)[vcpu];
        uint64_t unlisted = running;

        for (unsigned i = 0; i < page->armed_count; i++) {
            g_assert_true(unlisted & (1ULL << page->armed[i]));
            unlisted &= ~(1ULL << page->armed[i]);
        }
    }
}

static void migrate(Input *input, unsigned damage)
{
    VPerfState state = vperf_device_save(fuzz.vm->device);
    g_autofree VPerfSaved *saved = (VPerfSaved *)state.bytes;
    size_t size = state.size;

    for (unsigned i = 0; i < damage; i++) {
        size_t place = take_byte(input) << 8;

        place += take_byte(input);
        ((uint8_t *)saved)[place % size] = take_byte(input);
    }
    vperf_saved_seal(saved, size);
    g_assert_true(vperf_device_restore(fuzz.vm->device, &state, NULL) ||
                  damage);
}

static void take_step(Input *input)
{
    Step step = take_byte(input) % STEP_COUNT;
    uint8_t argument = take_byte(input);

    switch (step) {
    case STEP_REQUEST:
        send_request(input, argument);
        break;
    case STEP_CPU_REQUEST:
        send_cpu_request(input, argument);
        break;
    case STEP_RUN:
        run(argument);
        break;
    case STEP_RESET:
        reset();
        break;
    case STEP_POLICY:
        test_vm_load_policy(fuzz.vm, choose_policy(argument));
        break;
    case STEP_HOST_FAILS:
        fuzz.opens_until_failure = argument;
        break;
    case STEP_MIGRATE:
        migrate(input, argument);
        break;
    default:
        fuzz.vm->threads[argument % VCPUS] ^= gettid();
        break;
    }
}

static void check_log_line(const char *message)
{
    g_assert_true(g_str_is_ascii(message));
    g_assert_null(strpbrk(message, "\r\n\x1b"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GArray) descriptors = g_array_new(false, false, sizeof(int));
    Input input = { data, size };

    memset(&fuzz, 0, sizeof(fuzz));
    fuzz.descriptors = descriptors;
    fuzz.core_types = 1 + take_byte(&input) % VPERF_MAX_CORE_TYPES;
    test_vm_log = check_log_line;
    fuzz.vm = test_vm_new((VPerfConfig) { .max_vcpus = VCPUS },
                          choose_policy(0));
    fuzz.vm->on_sample = check_sample;

    while (input.size) {
        take_step(&input);
        check_state();
    }
    migrate(&input, 0);
    check_state();
    reset();
    test_vm_free(fuzz.vm);
    vperf_policy_free(fuzz.policy);
    return 0;
}
