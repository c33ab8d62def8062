/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * On the host: what the exits of a VM without the device cost, while some
 * number of other guests use the broker's BPF program.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "vmm.h"

#define RUNS 5
#define EXITS 200
#define MEMORY_SIZE 0x10000
/* Beyond the memory: one that KVM takes by itself, and one that it cannot. */
#define IN_KERNEL 0x10000
#define TO_VMM 0x10008

static int checked(int result, const char *what)
{
    if (result < 0) {
        err(EXIT_FAILURE, "%s", what);
    }
    return result;
}

#define KVM(fd, request, argument) \
    checked(ioctl(fd, request, argument), #request)

/* The guest writes EXITS times to an address, and then once to TO_VMM + 8. */
#ifdef __aarch64__

static const uint32_t code[] = {
    0xb9000001,     /* 1: str w1, [x0] */
    0xf1000421,     /* subs x1, x1, 1 */
    0x54ffffc1,     /* b.ne 1b */
    0xb9000041,     /* str w1, [x2] */
    0xd2801901,     /* mov x1, EXITS */
    0x17fffffb,     /* b 1b */
};
static_assert(EXITS == 200);

static void set_register(int vcpu, unsigned index, uint64_t value)
{
    struct kvm_one_reg reg = {
        KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | index * 2,
        (uintptr_t)&value,
    };

    KVM(vcpu, KVM_SET_ONE_REG, &reg);
}

static void prepare_vcpu(int vm, int vcpu, uint64_t address)
{
    struct kvm_vcpu_init init;

    KVM(vm, KVM_ARM_PREFERRED_TARGET, &init);
    KVM(vcpu, KVM_ARM_VCPU_INIT, &init);
    set_register(vcpu, 0, address);
    set_register(vcpu, 1, EXITS);
    set_register(vcpu, 2, TO_VMM + 8);
}

#else

static const uint8_t code[] = {
    0xb9, EXITS, 0,     /* 0: mov $EXITS, %cx */
    0x88, 0x07,         /* 1: mov %al, (%bx) */
    0xe2, 0xfc,         /* loop 1b */
    0x88, 0x04,         /* mov %al, (%si) */
    0xeb, 0xf5,         /* jmp 0b */
};

static void prepare_vcpu(int vm, int vcpu, uint64_t address)
{
    struct kvm_regs regs = {
        .rflags = 2,
        .rbx = address - MEMORY_SIZE,
        .rsi = TO_VMM + 8 - MEMORY_SIZE,
    };
    struct kvm_sregs segments;

    KVM(vcpu, KVM_GET_SREGS, &segments);
    segments.cs.base = segments.cs.selector = 0;
    segments.ds.base = MEMORY_SIZE;
    segments.ds.selector = MEMORY_SIZE >> 4;
    KVM(vcpu, KVM_SET_SREGS, &segments);
    KVM(vcpu, KVM_SET_REGS, &regs);
}

#endif

static void *map(size_t size, int flags, int fd)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

    if (memory == MAP_FAILED) {
        err(EXIT_FAILURE, "mmap");
    }
    return memory;
}

static void measure(const char *name, uint64_t address)
{
    int kvm = checked(open("/dev/kvm", O_RDWR), "/dev/kvm");
    int vm = KVM(kvm, KVM_CREATE_VM, 0);
    int vcpu = KVM(vm, KVM_CREATE_VCPU, 0);
    void *memory = map(MEMORY_SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    struct kvm_run *run = map(KVM(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), MAP_SHARED,
                              vcpu);
    struct kvm_userspace_memory_region region = {
        .memory_size = MEMORY_SIZE,
        .userspace_addr = (uintptr_t)memory,
    };
    struct kvm_ioeventfd doorbell = { .addr = IN_KERNEL, .fd = eventfd(0, 0) };
    uint64_t times[1 + RUNS];

    memcpy(memory, code, sizeof(code));
    KVM(vm, KVM_SET_USER_MEMORY_REGION, &region);
    KVM(vm, KVM_IOEVENTFD, &doorbell);
    prepare_vcpu(vm, vcpu, address);

    for (int i = 0; i <= RUNS; i++) {
        times[i] = vperf_monotonic_time();
        do {
            KVM(vcpu, KVM_RUN, 0);
            if (run->exit_reason != KVM_EXIT_MMIO) {
                errx(EXIT_FAILURE, "exit reason %u", run->exit_reason);
            }
        } while (run->mmio.phys_addr == address);
        times[i] = (vperf_monotonic_time() - times[i]) / EXITS;
    }
    /* The first run faults the guest's memory in. */
    vmm_print_times(name, times + 1, RUNS);
}

static void start_counting_guest(void)
{
    struct virtio_perf_request open_clock = {
        VIRTIO_PERF_OP_OPEN,
        .open = { VIRTIO_PERF_TYPE_VCPU, 0, VIRTIO_PERF_VCPU_CLOCK },
    };
    TestVm *vm;
    int ready[2];
    char byte;

    checked(pipe(ready), "pipe");
    if (checked(fork(), "fork")) {
        close(ready[1]);
        if (read(ready[0], &byte, 1) != 1) {
            errx(EXIT_FAILURE, "a guest did not get the BPF program");
        }
        close(ready[0]);
        return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    vm = vmm_start(1);
    vmm_attach(vm, 0);
    vmm_request(vm, open_clock);
    if (vm->kernel_doorbell && write(ready[1], "", 1) == 1) {
        pause();
    }
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        errx(2, "usage: virtio-perf-bench-bystander GUESTS");
    }
    for (int i = atoi(argv[1]); i > 0; i--) {
        start_counting_guest();
    }
    measure("in_kernel", IN_KERNEL);
    measure("to_vmm", TO_VMM);
    return 0;
}
