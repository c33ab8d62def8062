/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Stopping, saving and restoring the device.
 *
 * The pages are part of its saved state, and not of the VM's RAM, since the
 * host's kernel writes them where no tracking of dirty pages would see it.
 */
#include "internal.h"

void vperf_device_set_running(VPerfDevice *device, bool running)
{
    if (!running) {
        vperf_worker_finish_request(device);
        return;
    }
    /* Nothing announces again what came while the VM was stopped. */
    vperf_worker_announce(device);
    vperf_worker_start_next(device);
    vperf_samples_wake_vcpus(device->samples);
    vperf_trace_resume(device->trace);
    vperf_streams_resume(device->streams);
}

VPerfState vperf_device_save(VPerfDevice *device)
{
    VPerfState state;
    VPerfSaved *saved;

    vperf_begin_setup(device);
    saved = vperf_counters_save(device->counters);
    state.bytes = (uint8_t *)saved;
    state.size = vperf_saved_size(saved->max_vcpus, saved->open);
    state.own_exits = device->vm.own_exits;
    g_mutex_unlock(&device->vm.setup_lock);

    saved->throttled_requests = device->vm.totals.throttled_requests;
    vperf_saved_seal(saved, state.size);
    return state;
}

size_t vperf_device_max_state_size(unsigned vcpus)
{
    return vperf_saved_size(vcpus, UINT64_MAX);
}

/* Sources of host events are not saved: the driver starts them again. */
bool vperf_device_restore(VPerfDevice *device, const VPerfState *state,
                          GError **error)
{
    const VPerfSaved *saved = (const void *)state->bytes;
    g_autofree pid_t *threads = vperf_find_threads(device);
    VPerfVm *vm = &device->vm;

    if (!vperf_saved_check(saved, state->size, vm->config.max_vcpus, error)) {
        return false;
    }
    /* This may close the broker's descriptor. */
    g_clear_handle_id(&device->broker_watch, g_source_remove);
    vperf_begin_setup(device);
    /* Only counters that would otherwise stop are worth a wait. */
    device->link.patience.give_up_at = saved->open ? 0 : g_get_monotonic_time();
    vperf_close_all(device);
    vperf_follow_host(device, threads);
    vm->own_exits = state->own_exits;
    vm->totals.throttled_requests = saved->throttled_requests;
    /* The guest's own clocks jump, even if the host is the same. */
    vperf_clock_start(&vm->clock);
    vperf_counters_restore(device->counters, saved);
    vperf_trace_follow_vcpus(device->trace);
    device->config_has_changed = true;
    vperf_end_setup(device);
    return true;
}

void vperf_device_end_streams(VPerfDevice *device)
{
    vperf_streams_close_all(device->streams);
}
