/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Whatever may wait for the host's kernel or for the broker is a job: a request
 * from the requestq, a new policy, or just a look at the host. One job at a
 * time runs on a worker thread, under the setup lock.
 *
 * When the main loop needs that lock, the job stops waiting for the broker. If
 * that spoils a request, it goes back into the queue, to be served afresh.
 */
#include <glib-unix.h>

#include "internal.h"

#define BROKER_RETRY_MS 1000
/* From a job's start. A broker that is well has answered long before. */
#define HURRIED_JOB_US (100 * G_TIME_SPAN_MILLISECOND)

/* The setup lock guards it while it is in flight. */
struct VPerfJob {
    VPerfDevice *device;
    int64_t started_at;
    pid_t *threads;
    bool is_done;

    VPerfMessage message;       /* its buffer is NULL if there is no request */
    struct virtio_perf_response response;
    bool is_spoiled;

    VPerfPolicyLoaded *loaded;  /* NULL if there is no new policy */
    void *opaque;
    VPerfPolicy *policy;
};

void vperf_device_check_host(VPerfDevice *device)
{
    device->host_check_is_due = true;
    vperf_worker_start_next(device);
}

static gboolean broker_is_due(void *opaque)
{
    VPerfDevice *device = opaque;

    device->broker_watch = 0;
    vperf_device_check_host(device);
    return G_SOURCE_REMOVE;
}

void vperf_worker_greet_broker(VPerfDevice *device)
{
    if (device->vm.config.broker_path) {
        device->broker_watch = g_timeout_add(0, broker_is_due, device);
    }
}

static gboolean broker_hung_up(int fd, GIOCondition condition, void *device)
{
    return broker_is_due(device);
}

/* Without a broker, it is worth trying again only to speed counters up. */
static void watch_broker(VPerfDevice *device)
{
    const VPerfConfig *config = &device->vm.config;

    if (device->broker_watch || (device->job && !device->job->is_done)) {
        return;
    }
    if (device->link.broker) {
        int fd = vperf_broker_fd(device->link.broker);

        device->broker_watch = g_unix_fd_add(fd, G_IO_HUP, broker_hung_up,
                                             device);
    } else if (config->broker_path && config->has_kernel_doorbell &&
               device->status.table.open) {
        device->broker_watch = g_timeout_add(BROKER_RETRY_MS, broker_is_due,
                                             device);
    }
}

void vperf_worker_announce(VPerfDevice *device)
{
    if (device->config_has_changed && VPERF_FRONTEND(&device->vm, is_running)) {
        device->config_has_changed = false;
        VPERF_FRONTEND(&device->vm, config_changed);
    }
}

static void hurry(VPerfDevice *device)
{
    if (device->job) {
        device->link.patience.give_up_at = device->job->started_at +
                                           HURRIED_JOB_US;
    }
}

void vperf_begin_setup(VPerfDevice *device)
{
    hurry(device);
    g_mutex_lock(&device->vm.setup_lock);
}

void vperf_end_setup(VPerfDevice *device)
{
    VPerfVm *vm = &device->vm;

    vperf_counters_move_pages(device->counters);
    device->config_has_changed |= vperf_trace_update(device->trace);
    vperf_status_update(device);
    watch_broker(device);
    g_mutex_unlock(&vm->setup_lock);

    /* A second's worth of requests may come at once. */
    vperf_rate_set(&device->request_rate,
                   device->status.limits.requests_per_second,
                   device->status.limits.requests_per_second);
    VPERF_FRONTEND(vm, use_kernel_doorbell, device->status.table.kernel_filler);
    vperf_worker_announce(device);
}

pid_t *vperf_find_threads(VPerfDevice *device)
{
    pid_t *threads = g_new0(pid_t, device->vm.config.max_vcpus);

    VPERF_FRONTEND(&device->vm, find_threads, threads);
    return threads;
}

/* Any other request can be served twice. */
static bool has_taken_effect(const VPerfJob *job)
{
    unsigned op = job->message.request.op;

    return job->response.status == VIRTIO_PERF_S_OK &&
           (op == VIRTIO_PERF_OP_OPEN || op == VIRTIO_PERF_OP_CLOSE ||
            op == VIRTIO_PERF_OP_TRACE_START ||
            op == VIRTIO_PERF_OP_TRACE_STOP);
}

static int run_job(void *opaque)
{
    VPerfJob *job = opaque;
    VPerfDevice *device = job->device;
    VPERF_LOCK_GUARD(&device->vm.setup_lock);

    if (job->is_done) {
        return 0;
    }
    job->is_done = true;
    device->link.patience.was_hurried = false;
    if (job->policy) {
        vperf_set_policy(device, g_steal_pointer(&job->policy));
    } else {
        vperf_follow_host(device, job->threads);
    }
    if (job->message.buffer) {
        vperf_serve_request(device, &job->message, &job->response);
        job->is_spoiled = device->link.patience.was_hurried &&
                          !has_taken_effect(job);
    }
    return 0;
}

static void answer(VPerfDevice *device, VPerfJob *job)
{
    VPerfBuffer *buffer;

    vperf_trace_take_last_records(device->trace);
    vperf_begin_setup(device);
    buffer = g_steal_pointer(&job->message.buffer);
    device->config_has_changed |= job->loaded != NULL;
    vperf_end_setup(device);
    if (buffer && job->is_spoiled) {
        VPERF_FRONTEND(&device->vm, put_back, VIRTIO_PERF_VQ_REQUEST, buffer);
    } else if (buffer) {
        vperf_vm_push(&device->vm, VIRTIO_PERF_VQ_REQUEST, buffer,
                      &job->response, sizeof(job->response));
        VPERF_FRONTEND(&device->vm, interrupt, VIRTIO_PERF_VQ_REQUEST);
    }
}

static void free_job(VPerfJob *job)
{
    if (job->loaded) {
        job->loaded(job->opaque, NULL);
    }
    vperf_policy_free(job->policy);
    g_free(job->threads);
    g_free(job);
}

static void clear_device(void *opaque)
{
    VPerfDevice *device = opaque;

    vperf_link_close(&device->link);
    g_clear_pointer(&device->trace, vperf_trace_free);
    g_clear_pointer(&device->counters, vperf_counters_free);
    g_clear_pointer(&device->samples, vperf_samples_free);
    vperf_status_clear(&device->status);
    vperf_vm_clear(&device->vm);
    g_free(device->streams);
    g_free(device->profiled_at);
}

void vperf_device_free(VPerfDevice *device)
{
    g_atomic_rc_box_release_full(device, clear_device);
}

static void finish_job(void *opaque, int result)
{
    VPerfJob *job = opaque;
    VPerfDevice *device = job->device;

    if (!device->is_unplugged) {
        answer(device, job);
    }
    device->job = NULL;
    free_job(job);
    vperf_worker_start_next(device);
    vperf_device_free(device);
}

static gboolean request_is_due(void *opaque)
{
    VPerfDevice *device = opaque;

    device->request_timer = 0;
    vperf_worker_start_next(device);
    return G_SOURCE_REMOVE;
}

/* Takes the next request, unless the policy's rate says that it must wait. */
static bool admit_request(VPerfDevice *device, VPerfMessage *message)
{
    VPerfVm *vm = &device->vm;
    int64_t wait_us;

    if (device->request_timer || !VPERF_FRONTEND(vm, is_running) ||
        !VPERF_FRONTEND(vm, has_buffer, VIRTIO_PERF_VQ_REQUEST)) {
        return false;
    }
    wait_us = vperf_rate_take(&device->request_rate, g_get_monotonic_time());
    vm->totals.throttled_requests += wait_us && !device->request_is_throttled;
    device->request_is_throttled = wait_us != 0;
    if (wait_us) {
        device->request_timer = g_timeout_add((wait_us + 999) / 1000,
                                              request_is_due, device);
        return false;
    }
    return vperf_vm_pop_message(vm, VIRTIO_PERF_VQ_REQUEST,
                                sizeof(struct virtio_perf_response), message);
}

static VPerfJob *take_next_job(VPerfDevice *device)
{
    VPerfMessage message = { 0 };
    VPerfJob *job;

    if (device->policy_job) {
        return g_steal_pointer(&device->policy_job);
    }
    if (!admit_request(device, &message) && !device->host_check_is_due) {
        return NULL;
    }
    job = g_new0(VPerfJob, 1);
    job->message = message;
    job->threads = vperf_find_threads(device);
    device->host_check_is_due = false;
    return job;
}

void vperf_worker_start_next(VPerfDevice *device)
{
    VPerfJob *job;

    /* A guest can arrange that taking a buffer notifies the requestq. */
    if (device->job || device->is_taking_job || device->is_unplugged) {
        return;
    }
    device->is_taking_job = true;
    job = take_next_job(device);
    device->is_taking_job = false;
    if (job) {
        /* The job may close the broker's descriptor. */
        g_clear_handle_id(&device->broker_watch, g_source_remove);
        device->job = job;
        device->link.patience.give_up_at = 0;
        job->started_at = g_get_monotonic_time();
        job->device = g_atomic_rc_box_acquire(device);
        job->is_done = device->is_unplugged;
        device->vm.config.frontend->run_in_worker(run_job, finish_job, job);
    }
}

void vperf_worker_set_policy(VPerfDevice *device, VPerfPolicy *policy,
                             VPerfPolicyLoaded *loaded, void *opaque)
{
    VPerfJob *job = g_new0(VPerfJob, 1);

    job->policy = policy;
    job->loaded = loaded;
    job->opaque = opaque;
    if (device->is_unplugged) {
        free_job(job);
        return;
    }
    device->policy_job = job;
    hurry(device);
    vperf_worker_start_next(device);
}

/* Only a holder of the front end's lock ever takes a job's buffer away. */
static bool has_request(const VPerfDevice *device)
{
    return device->job && device->job->message.buffer;
}

void vperf_worker_cancel_request(VPerfDevice *device)
{
    VPerfBuffer *buffer = NULL;

    g_clear_handle_id(&device->request_timer, g_source_remove);
    device->request_is_throttled = false;
    if (has_request(device)) {
        vperf_begin_setup(device);
        buffer = g_steal_pointer(&device->job->message.buffer);
        g_mutex_unlock(&device->vm.setup_lock);
    }
    if (buffer) {
        VPERF_FRONTEND(&device->vm, drop, VIRTIO_PERF_VQ_REQUEST, buffer, NULL);
    }
}

void vperf_worker_finish_request(VPerfDevice *device)
{
    if (has_request(device)) {
        /* This waits for the worker, or does its work if it has not begun. */
        hurry(device);
        run_job(device->job);
        answer(device, device->job);
    }
}

void vperf_worker_stop(VPerfDevice *device)
{
    device->is_unplugged = true;
    if (device->job) {
        vperf_begin_setup(device);
        device->job->is_done = true;
        g_mutex_unlock(&device->vm.setup_lock);
    }
    g_clear_handle_id(&device->broker_watch, g_source_remove);
    g_clear_pointer(&device->policy_job, free_job);
}
