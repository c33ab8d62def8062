/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "vm.h"

/* Enough for all the refusals of one "perf stat -ddd", then a trickle. */
#define LOG_BURST 20
#define LOG_LINES_PER_SECOND 1

void vperf_vm_init(VPerfVm *vm, const VPerfConfig *config)
{
    vm->config = *config;
    vm->vcpus = g_new0(VPerfVcpu, config->max_vcpus);
    vm->pair_vcpus = g_new(_Atomic int, config->max_vcpus);
    vm->threads = g_new0(pid_t, config->max_vcpus);
    VPERF_FOR_EACH_VCPU(vcpu, vm) {
        g_mutex_init(&vm->vcpus[vcpu].lock);
        vm->vcpus[vcpu].pair = vm->pair_vcpus[vcpu] = -1;
    }
    g_mutex_init(&vm->setup_lock);
    vperf_clock_start(&vm->clock);
    vperf_rate_set(&vm->log_rate, LOG_LINES_PER_SECOND, LOG_BURST);
}

void vperf_vm_clear(VPerfVm *vm)
{
    VPERF_FOR_EACH_VCPU(vcpu, vm) {
        g_mutex_clear(&vm->vcpus[vcpu].lock);
    }
    g_mutex_clear(&vm->setup_lock);
    vperf_policy_free(vm->policy);
    g_free(vm->last_refusal);
    g_free(vm->threads);
    g_free(vm->pair_vcpus);
    g_free(vm->vcpus);
}

void vperf_vm_log(VPerfVm *vm, const char *format, ...)
{
    g_autoptr(GString) message = g_string_new(NULL);
    va_list arguments;

    if (vperf_rate_take(&vm->log_rate, g_get_monotonic_time())) {
        vm->unlogged++;
        return;
    }
    va_start(arguments, format);
    g_string_vprintf(message, format, arguments);
    va_end(arguments);
    if (vm->unlogged) {
        g_string_append_printf(message, " (%u earlier messages suppressed)",
                               vm->unlogged);
        vm->unlogged = 0;
    }
    vm->config.frontend->log(message->str);
}

void vperf_vm_note_refusal(VPerfVm *vm, const char *reason)
{
    g_free(vm->last_refusal);
    vm->last_refusal = g_strdup(reason);
}

bool vperf_over_limit(GError **error, const char *key, uint32_t limit)
{
    return vperf_fail(error, VIRTIO_PERF_S_LIMIT,
                      "the limit \"%s = %u\" under [limits] is reached; close "
                      "other events, or have it raised", key, limit);
}

bool vperf_vm_has_room(const VPerfVm *vm, unsigned descriptors, size_t memory,
                       GError **error)
{
    const VPerfLimits *limits = vperf_policy_limits(vm->policy);

    if (descriptors > limits->descriptors) {
        return vperf_over_limit(error, "descriptors", limits->descriptors);
    }
    return memory <= limits->locked_memory_kib * (size_t)1024 ||
           vperf_over_limit(error, "locked-memory-kib",
                            limits->locked_memory_kib);
}
