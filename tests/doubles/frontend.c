/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "frontend.h"

typedef struct Buffer {
    VPerfBuffer buffer;
    struct iovec request;
    struct iovec response;
    bool is_used;
} Buffer;

void (*test_vm_log)(const char *message);

/* The front end's lock, and what it guards. */
static GMutex lock;
static Buffer *offered;
static unsigned offered_queue;
static int (*work)(void *job);
static void (*done)(void *job, int result);
static void *job;

static Buffer *fill(Buffer *it, const void *request, size_t request_size,
                    void *response, size_t response_size)
{
    *it = (Buffer) {
        .buffer.readable = { &it->request, request != NULL, request_size },
        .buffer.writable = { &it->response, 1, response_size },
        .request = { (void *)request, request_size },
        .response = { response, response_size },
    };
    return it;
}

static bool is_eventq(const TestVm *vm, unsigned queue)
{
    return queue >= VIRTIO_PERF_VQ_EVENT(0) && queue % 2 == 0 &&
           queue < VIRTIO_PERF_VQ_EVENT(vm->vcpus);
}

static bool has_buffer(void *opaque, unsigned queue)
{
    const TestVm *vm = opaque;

    return is_eventq(vm, queue) ? vm->eventq_room
                                : offered && queue == offered_queue;
}

static VPerfBuffer *pop(void *opaque, unsigned queue)
{
    static struct virtio_perf_sample sample;
    static Buffer for_sample;
    TestVm *vm = opaque;

    if (!has_buffer(vm, queue)) {
        return NULL;
    }
    if (!is_eventq(vm, queue)) {
        return (VPerfBuffer *)g_steal_pointer(&offered);
    }
    vm->eventq_room--;
    return &fill(&for_sample, NULL, 0, &sample, sizeof(sample))->buffer;
}

static void push(void *opaque, unsigned queue, VPerfBuffer *buffer,
                 size_t written)
{
    Buffer *it = (Buffer *)buffer;
    TestVm *vm = opaque;

    it->is_used = true;
    if (is_eventq(vm, queue)) {
        vm->on_sample(vm, it->response.iov_base);
    }
}

static void drop(void *opaque, unsigned queue, VPerfBuffer *buffer,
                 const char *flaw)
{
    g_error("the device has dropped a buffer: %s", flaw);
}

static void ignore_number(void *opaque, unsigned number)
{
}

static void config_changed(void *opaque)
{
}

static bool is_running(void *opaque)
{
    return true;
}

static void find_threads(void *opaque, pid_t *threads)
{
    const TestVm *vm = opaque;

    memcpy(threads, vm->threads, vm->vcpus * sizeof(*threads));
}

static VPerfVcpuState vcpu_state(void *opaque)
{
    return (VPerfVcpuState) { 0 };
}

static void use_kernel_doorbell(void *opaque, bool use)
{
    ((TestVm *)opaque)->kernel_doorbell = use;
}

static void describe(void *opaque, const char **driver, const char **native_pmu)
{
    *driver = "ready";
    *native_pmu = "off";
}

static void run_in_worker(int (*new_work)(void *job),
                          void (*new_done)(void *job, int result),
                          void *new_job)
{
    work = new_work;
    done = new_done;
    job = new_job;
}

static void log_message(const char *message)
{
    if (test_vm_log) {
        test_vm_log(message);
    }
}

static const VPerfFrontend frontend = {
    .pop = pop,
    .push = push,
    .drop = drop,
    .has_buffer = has_buffer,
    .interrupt = ignore_number,
    .config_changed = config_changed,
    .is_running = is_running,
    .find_threads = find_threads,
    .wake_vcpu = ignore_number,
    .vcpu_state = vcpu_state,
    .use_kernel_doorbell = use_kernel_doorbell,
    .describe = describe,
    .run_in_worker = run_in_worker,
    .log = log_message,
};

/* Needs the lock. Without a job, the device is waiting for a timer. */
static void run_until(const bool *is_over)
{
    while (!*is_over) {
        void *taken = g_steal_pointer(&job);

        if (taken) {
            g_mutex_unlock(&lock);
            work(taken);
            g_mutex_lock(&lock);
            done(taken, 0);
        } else {
            g_main_context_iteration(NULL, true);
        }
    }
}

static void exchange(TestVm *vm, unsigned queue, Buffer *buffer)
{
    VPERF_LOCK_GUARD(&lock);

    offered = buffer;
    offered_queue = queue;
    vperf_device_notify(vm->device, queue, VIRTIO_PERF_NO_VCPU);
    run_until(&buffer->is_used);
}

struct virtio_perf_response test_vm_request(TestVm *vm, const void *request,
                                            size_t size)
{
    struct virtio_perf_response response;
    Buffer buffer;

    /* So that a byte which the device leaves alone stands out. */
    memset(&response, 0xff, sizeof(response));
    exchange(vm, VIRTIO_PERF_VQ_REQUEST,
             fill(&buffer, request, size, &response, sizeof(response)));
    return response;
}

uint32_t test_vm_cpu_request(TestVm *vm, unsigned pair,
                             struct virtio_perf_request request)
{
    struct virtio_perf_clock response = { .status = UINT32_MAX };
    Buffer buffer;

    exchange(vm, VIRTIO_PERF_VQ_CPU(pair),
             fill(&buffer, &request, sizeof(request), &response,
                  sizeof(response)));
    return response.status;
}

void test_vm_snapshot(TestVm *vm, unsigned vcpu)
{
    VPERF_LOCK_GUARD(&lock);

    vperf_device_notify(vm->device, VIRTIO_PERF_VQ_DOORBELL, vcpu);
}

void test_vm_serve_vcpus(TestVm *vm)
{
    VPERF_LOCK_GUARD(&lock);

    for (unsigned vcpu = 0; vcpu < vm->vcpus; vcpu++) {
        if (vperf_device_vcpu_has_samples(vm->device, vcpu)) {
            vperf_device_serve_vcpu(vm->device, vcpu, false);
        }
    }
}

static void policy_loaded(void *is_loaded, const GError *error)
{
    g_assert_no_error(error);
    *(bool *)is_loaded = true;
}

void test_vm_load_policy(TestVm *vm, const char *path)
{
    VPERF_LOCK_GUARD(&lock);
    bool is_loaded = false;

    vperf_device_load_policy(vm->device, path, policy_loaded, &is_loaded);
    run_until(&is_loaded);
}

JsonObject *test_vm_status(TestVm *vm)
{
    g_autofree char *json = vperf_device_status(vm->device);
    g_autoptr(GError) error = NULL;
    g_autoptr(JsonNode) root = json_from_string(json, &error);

    g_assert_no_error(error);
    return json_node_dup_object(root);
}

void test_vm_reset(TestVm *vm)
{
    vperf_device_reset(vm->device);
    vperf_device_set_features(vm->device,
                              vperf_device_offered_features(vm->device));
}

TestVm *test_vm_new(VPerfConfig config, const char *policy_path)
{
    g_autoptr(GError) error = NULL;
    TestVm *vm = g_new0(TestVm, 1);

    vm->vcpus = config.max_vcpus;
    vm->threads = g_new(pid_t, vm->vcpus);
    for (unsigned vcpu = 0; vcpu < vm->vcpus; vcpu++) {
        vm->threads[vcpu] = gettid();
    }
    config.frontend = &frontend;
    config.opaque = vm;
    config.kvm = true;
    vm->device = vperf_device_new(&config, policy_path, &error);
    g_assert_no_error(error);
    test_vm_reset(vm);
    return vm;
}

void test_vm_free(TestVm *vm)
{
    vperf_device_unplug(vm->device);
    vperf_device_free(vm->device);
    g_free(vm->threads);
    g_free(vm);
}
