/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Any conversation of a guest with a session, while the host changes under it.
 *
 * An input is one byte for the number of core types, then steps. A step is a
 * Step and one byte of argument. A request follows its step as a length and
 * that many bytes; the rest of it is zeros.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "fuzz.h"
#include "policy-internal.h"
#include "session.h"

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

static struct {
    VPerfSession *session;
    const VPerfPolicy *policy;
    unsigned core_types;
    int opens_until_failure;        /* never, unless positive */
    unsigned room;
    bool unplugged[VCPUS];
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

static VPerfPolicy *choose_policy(unsigned choice)
{
    const char *text = policies[choice % G_N_ELEMENTS(policies)];
    g_autoptr(GError) error = NULL;
    VPerfPolicy *policy = vperf_policy_parse("/secret/policy", text,
                                             strlen(text), MODEL, &error);

    g_assert_no_error(error);
    fuzz.policy = policy;
    return policy;
}

static void check_refusal(const struct virtio_perf_response *response)
{
    size_t length = strnlen(response->reason, sizeof(response->reason));

    g_assert_cmpuint(response->status, <=, VIRTIO_PERF_S_LIMIT);
    g_assert_true(length > 0 && length < sizeof(response->reason));
    g_assert_null(strstr(response->reason, "secret"));
    for (size_t i = length; i < sizeof(response->reason); i++) {
        g_assert_false(response->reason[i]);
    }
}

static void check_within_limits(const VPerfEvent *event)
{
    g_auto(VPerfStatus) status = { 0 };

    vperf_session_get_status(fuzz.session, &status);
    g_assert_cmpuint(status.n_counters, <=, status.limits.counters);
    g_assert_cmpuint(status.descriptors, <=, status.limits.descriptors);
    if (event->flags & VIRTIO_PERF_EVENT_SAMPLING) {
        g_assert_cmpuint(status.locked_memory_kib, <=,
                         status.limits.locked_memory_kib);
    }
}

static void send_request(Input *input, uint8_t size_change)
{
    struct virtio_perf_request request = take_request(input);
    uint8_t size = sizeof(request) + size_change;
    struct virtio_perf_response response;

    memset(&response, 0xff, sizeof(response));
    g_assert_cmpint(vperf_session_admit(fuzz.session), >=, 0);
    vperf_session_request(fuzz.session, &request, size, &response);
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
    struct virtio_perf_request request = take_request(input);
    uint32_t status = vperf_session_cpu_request(fuzz.session, pair, &request,
                                                sizeof(request));

    g_assert_cmpuint(status, <=, VIRTIO_PERF_S_LIMIT);
    g_assert_true(status != VIRTIO_PERF_S_OK ||
                  vperf_session_pair_vcpu(fuzz.session, pair) >= 0);
}

static bool deliver(void *opaque, unsigned pair,
                    struct virtio_perf_sample *sample)
{
    g_assert_cmpuint(pair, <, VCPUS);
    g_assert_cmpuint(sample->counter, <, VIRTIO_PERF_MAX_COUNTERS);
    g_assert_cmphex(sample->ip, ==, 0);
    g_assert_true(sample->host_cpu == VIRTIO_PERF_NO_HOST_CPU ||
                  fuzz.policy->hypervisor);
    if (!fuzz.room) {
        return false;
    }
    fuzz.room--;
    return true;
}

static void drain(void *opaque, unsigned vcpu)
{
    vperf_session_drain(fuzz.session, vcpu, deliver, NULL);
}

static void run(unsigned room)
{
    int64_t end = g_get_monotonic_time() + RUN_US;

    while (g_get_monotonic_time() < end) {
        continue;
    }
    fuzz.room = room;
    vperf_session_poll(fuzz.session, drain, NULL);

    for (unsigned vcpu = 0; vcpu < VCPUS; vcpu++) {
        const VPerfPage *page = &vperf_session_pages(fuzz.session)[vcpu];
        struct virtio_perf_page before = page->guest;

        vperf_session_snapshot(fuzz.session, vcpu);
        g_assert_cmpuint(page->guest.sequence, !=, before.sequence);
        for (unsigned i = 0; i < VIRTIO_PERF_MAX_COUNTERS; i++) {
            g_assert_cmpuint(page->guest.readings[i].value, >=,
                             before.readings[i].value);
        }
    }
}

static void reset(void)
{
    g_auto(VPerfStatus) status = { 0 };

    vperf_session_reset(fuzz.session);
    vperf_session_get_status(fuzz.session, &status);
    g_assert_cmpuint(status.n_counters, ==, 0);
    g_assert_cmpuint(status.descriptors, ==, 0);
    g_assert_cmpuint(status.locked_memory_kib, ==, 0);
    for (unsigned i = 0; i < fuzz.descriptors->len; i++) {
        g_assert_cmpint(fcntl(g_array_index(fuzz.descriptors, int, i), F_GETFD),
                        ==, -1);
    }
    g_array_set_size(fuzz.descriptors, 0);
}

/* The BPF program trusts the list of armed counters. */
static void check_state(void)
{
    g_auto(VPerfStatus) status = { 0 };
    uint64_t running = 0;

    vperf_session_get_status(fuzz.session, &status);
    for (unsigned i = 0; i < status.n_counters; i++) {
        if (!status.counters[i].stopped) {
            g_assert_true(is_allowed(&status.counters[i].event));
            running |= 1ULL << status.counters[i].counter;
        }
    }
    for (unsigned vcpu = 0; vcpu < VCPUS; vcpu++) {
        const VPerfPage *page = &vperf_session_pages(fuzz.session)[vcpu];
        uint64_t unlisted = running;

        for (unsigned i = 0; i < page->armed_count; i++) {
            g_assert_true(unlisted & (1ULL << page->armed[i]));
            unlisted &= ~(1ULL << page->armed[i]);
        }
    }
}

static void plug(unsigned vcpu, bool plugged)
{
    fuzz.unplugged[vcpu] = !plugged;
    vperf_session_set_thread(fuzz.session, vcpu, plugged ? gettid() : 0);
}

static void migrate(Input *input, unsigned damage)
{
    size_t size;
    g_autofree VPerfSaved *saved = vperf_session_save(fuzz.session, &size);

    for (unsigned i = 0; i < damage; i++) {
        size_t place = take_byte(input) << 8;

        place += take_byte(input);
        ((uint8_t *)saved)[place % size] = take_byte(input);
    }
    vperf_saved_seal(saved, size);
    g_assert_true(vperf_session_restore(fuzz.session, saved, size, NULL) ||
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
        vperf_session_set_policy(fuzz.session, choose_policy(argument));
        break;
    case STEP_HOST_FAILS:
        fuzz.opens_until_failure = argument;
        break;
    case STEP_MIGRATE:
        migrate(input, argument);
        break;
    default:
        plug(argument % VCPUS, fuzz.unplugged[argument % VCPUS]);
        break;
    }
}

static void check_log_line(void *opaque, const char *message)
{
    g_assert_true(g_str_is_ascii(message));
    g_assert_null(strpbrk(message, "\r\n\x1b"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GArray) descriptors = g_array_new(false, false, sizeof(int));
    VPerfSessionConfig config = {
        .max_vcpus = VCPUS,
        .kvm = true,
        .log = check_log_line,
    };
    Input input = { data, size };

    memset(&fuzz, 0, sizeof(fuzz));
    fuzz.descriptors = descriptors;
    fuzz.core_types = 1 + take_byte(&input) % VPERF_MAX_CORE_TYPES;
    fuzz.session = vperf_session_new(&config, choose_policy(0), NULL);
    g_assert_nonnull(fuzz.session);
    for (unsigned vcpu = 0; vcpu < VCPUS; vcpu++) {
        plug(vcpu, true);
    }

    while (input.size) {
        take_step(&input);
        check_state();
    }
    migrate(&input, 0);
    check_state();
    reset();
    vperf_session_free(fuzz.session);
    return 0;
}
