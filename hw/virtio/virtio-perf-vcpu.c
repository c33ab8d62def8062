/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Virtio performance monitoring device: the vCPUs' threads
 *
 * Under KVM a sample interrupts the vCPU's thread, and a hook in its loop lets
 * the device serve the vCPU before it enters the guest again. The threads of
 * other accelerators take no signal, so the device asks for them to be woken.
 */
#include "qemu/osdep.h"
#include "qemu/bitmap.h"
#include "qemu/rcu.h"
#include "system/kvm.h"
#include "system/runstate.h"
#include "virtio-perf-internal.h"

static VirtIOPerf *the_device;

/* NULL except on a vCPU's thread that takes VPERF_PROFILE_SIGNAL. */
static __thread CPUState *listening_cpu;
static __thread bool was_profiled;

VirtIOPerf *virtio_perf_find(void)
{
    return qatomic_rcu_read(&the_device);
}

/* The vCPUs of round-robin TCG share a thread. */
void virtio_perf_find_threads(void *opaque, pid_t *threads)
{
    CPUState *second_cpu = CPU_NEXT(first_cpu);
    CPUState *cpu;

    if (!second_cpu || second_cpu->thread_id != first_cpu->thread_id) {
        CPU_FOREACH(cpu) {
            threads[cpu->cpu_index] = cpu->thread_id;
        }
    }
}

static void take_profile_signal(int number)
{
    CPUState *cpu = qatomic_read(&listening_cpu);

    /* A vCPU that is being unplugged may have lost its kvm_run already. */
    if (cpu && !qatomic_read(&cpu->unplug)) {
        qatomic_set(&was_profiled, true);
        virtio_perf_target_prevent_entry(cpu);
    }
}

static void listen_for_profiler(CPUState *cpu)
{
    struct sigaction action = {
        .sa_handler = take_profile_signal,
        .sa_flags = SA_RESTART,
    };
    sigset_t signals;

    qatomic_set(&listening_cpu, cpu);
    sigaction(VPERF_PROFILE_SIGNAL, &action, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, VPERF_PROFILE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

static void serve(VirtIOPerf *vperf, CPUState *cpu)
{
    if (runstate_is_running()) {
        vperf_device_serve_vcpu(vperf->core, cpu->cpu_index,
                                qatomic_read(&was_profiled) &&
                                qatomic_xchg(&was_profiled, false));
    }
}

static void vcpu_returned(Notifier *notifier, void *cpu)
{
    serve(container_of(notifier, VirtIOPerf, vcpu_return), cpu);
}

/* Without the BQL. An unplugged device is freed after a grace period. */
static bool has_samples(CPUState *cpu)
{
    VirtIOPerf *vperf;

    /* Each vCPU gets here, since it exits once to ask which one it is. */
    if (unlikely(!listening_cpu)) {
        listen_for_profiler(cpu);
    }
    RCU_READ_LOCK_GUARD();
    vperf = virtio_perf_find();
    return vperf && vperf_device_vcpu_has_samples(vperf->core, cpu->cpu_index);
}

static void vcpu_woke(CPUState *cpu, run_on_cpu_data data)
{
    VirtIOPerf *vperf = virtio_perf_find();

    if (vperf) {
        clear_bit(cpu->cpu_index, vperf->vcpus_woken);
        serve(vperf, cpu);
    }
}

void virtio_perf_wake_vcpu(void *opaque, unsigned vcpu)
{
    VirtIOPerf *vperf = opaque;
    CPUState *cpu = qemu_get_cpu(vcpu);

    if (cpu && !test_and_set_bit(vcpu, vperf->vcpus_woken)) {
        async_run_on_cpu(cpu, vcpu_woke, RUN_ON_CPU_NULL);
    }
}

static void device_unplugged(DeviceListener *listener, DeviceState *dev)
{
    if (object_dynamic_cast(OBJECT(dev), TYPE_CPU)) {
        vperf_device_check_host(container_of(listener, VirtIOPerf,
                                             vcpu_listener)->core);
    }
}

void virtio_perf_vcpus_init(VirtIOPerf *vperf)
{
    vperf->vcpus_woken = bitmap_new(vperf->max_vcpus);
    vperf->vcpu_listener.unrealize = device_unplugged;
    device_listener_register(&vperf->vcpu_listener);
    if (kvm_enabled()) {
        vperf->vcpu_return.notify = vcpu_returned;
        virtio_perf_target_watch_returns(&vperf->vcpu_return, has_samples);
    }
    qatomic_rcu_set(&the_device, vperf);
}

void virtio_perf_vcpus_cleanup(VirtIOPerf *vperf)
{
    qatomic_set(&the_device, NULL);
    if (kvm_enabled()) {
        notifier_remove(&vperf->vcpu_return);
    }
    device_listener_unregister(&vperf->vcpu_listener);
    g_free(vperf->vcpus_woken);
}
