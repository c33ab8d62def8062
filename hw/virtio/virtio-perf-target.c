/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Virtio performance monitoring device: what depends on the guest's CPU */
#include "qemu/osdep.h"
#include "cpu.h"
#include "qapi/error.h"
#include "system/kvm.h"
#include "system/kvm-notify.h"
#include "virtio-perf-internal.h"

void virtio_perf_target_watch_returns(Notifier *notifier,
                                      bool (*check)(CPUState *cpu))
{
#ifdef CONFIG_KVM
    kvm_add_vcpu_return_notifier(notifier);
    kvm_set_vcpu_return_check(check);
#endif
}

void virtio_perf_target_prevent_entry(CPUState *cpu)
{
#ifdef CONFIG_KVM
    qatomic_set(&cpu->kvm_run->immediate_exit, 1);
#endif
}

/*
 * Under KVM the functions below ask for just the registers they need:
 * cpu_synchronize_state() would cost many times the rest of a sample.
 */

#ifdef TARGET_I386

#include "kvm/kvm_i386.h"

bool virtio_perf_target_has_native_pmu(void)
{
    return kvm_enabled() && kvm_guest_can_use_pmu();
}

bool virtio_perf_target_pmu_is_hidden(void)
{
    return kvm_enabled() && kvm_pmu_is_hidden();
}

void virtio_perf_target_hide_pmu(void)
{
    if (kvm_enabled()) {
        kvm_set_pmu_hidden(true);
    }
}

uint32_t virtio_perf_target_doorbell_call(void)
{
    return 0;
}

char *virtio_perf_target_model(void)
{
    Object *cpu = OBJECT(first_cpu);
    g_autofree char *vendor = object_property_get_str(cpu, "vendor",
                                                      &error_abort);

    return vperf_x86_model(vendor,
                           object_property_get_int(cpu, "family", &error_abort),
                           object_property_get_int(cpu, "model", &error_abort));
}

static VPerfVcpuState vcpu_state(void *opaque)
{
    CPUState *cpu = current_cpu;
#ifdef CONFIG_KVM
    struct kvm_regs regs;

    if (kvm_enabled() && !kvm_vcpu_ioctl(cpu, KVM_GET_REGS, &regs)) {
        return (VPerfVcpuState) { regs.rip, !(regs.rflags & IF_MASK) };
    }
#endif
    return (VPerfVcpuState) {
        cpu->cc->get_pc(cpu), !(X86_CPU(cpu)->env.eflags & IF_MASK)
    };
}

static void send_nmi(void *opaque)
{
    cpu_interrupt(current_cpu, CPU_INTERRUPT_NMI);
}

void virtio_perf_target_complete(VPerfFrontend *frontend)
{
    frontend->vcpu_state = vcpu_state;
    frontend->send_nmi = send_nmi;
}

#else

bool virtio_perf_target_has_native_pmu(void)
{
    return arm_feature(cpu_env(first_cpu), ARM_FEATURE_PMU);
}

bool virtio_perf_target_pmu_is_hidden(void)
{
    return false;
}

void virtio_perf_target_hide_pmu(void)
{
}

/* A fast 64-bit call in SMCCC's range for the platform's maker. */
uint32_t virtio_perf_target_doorbell_call(void)
{
    return 0xc3000000 | VIRTIO_ID_PERF;
}

char *virtio_perf_target_model(void)
{
    return NULL;
}

static VPerfVcpuState vcpu_state(void *opaque)
{
    CPUState *cpu = current_cpu;
#ifdef CONFIG_KVM
    uint64_t pc;

    if (kvm_enabled() &&
        !kvm_get_one_reg(cpu, KVM_REG_ARM64 | KVM_REG_SIZE_U64 |
                         KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(regs.pc),
                         &pc)) {
        return (VPerfVcpuState) { .ip = pc };
    }
#endif
    return (VPerfVcpuState) { .ip = cpu->cc->get_pc(cpu) };
}

void virtio_perf_target_complete(VPerfFrontend *frontend)
{
    frontend->vcpu_state = vcpu_state;
}

#endif
