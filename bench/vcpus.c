/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * On the host: what the device's own work costs with many vCPUs. Threads stand
 * in for vCPUs, and call the library as QEMU does.
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm.h"

#define RUNS 101
#define PERIOD 1000000
/* Out of step with an open, so that the snapshots meet every part of one. */
#define NAP_US 137

typedef struct virtio_perf_request Request;

static TestVm *vm;
static unsigned vcpus;
static sem_t started;
static int opener_may_stop;

static void *be_a_vcpu(void *index)
{
    vm->threads[GPOINTER_TO_UINT(index)] = gettid();
    sem_post(&started);
    pause();
    return NULL;
}

static void cpu_request(unsigned vcpu, Request request)
{
    if (test_vm_cpu_request(vm, vcpu, request)) {
        errx(EXIT_FAILURE, "request %u failed", request.op);
    }
}

static void arm(unsigned vcpu, uint64_t counters)
{
    cpu_request(vcpu, (Request) { VIRTIO_PERF_OP_ARM,
                                  .arm.counters = counters });
}

static void snapshot(void)
{
    test_vm_snapshot(vm, 0);
}

static void rearm(void)
{
    arm(0, 0);
    arm(0, 1);
}

static void set_period(void)
{
    static uint64_t deadline;

    deadline += PERIOD;
    cpu_request(0, (Request) { VIRTIO_PERF_OP_SET_PERIOD,
                               .set_period = { deadline, PERIOD } });
}

static void check_for_samples(void)
{
    vperf_device_vcpu_has_samples(vm->device, 0);
}

static void open_and_close(void)
{
    unsigned counter = vmm_open(vm, VIRTIO_PERF_HW_CYCLES, 0);

    vmm_request(vm, (Request) { VIRTIO_PERF_OP_CLOSE, counter });
}

static void *keep_opening(void *unused)
{
    while (!g_atomic_int_get(&opener_may_stop)) {
        open_and_close();
    }
    return NULL;
}

static void measure(const char *name, void (*operation)(void), int runs,
                    unsigned divisor)
{
    uint64_t times[RUNS];

    operation();
    for (int i = 0; i < runs; i++) {
        usleep(NAP_US);
        times[i] = vperf_monotonic_time();
        operation();
        times[i] = (vperf_monotonic_time() - times[i]) / divisor;
    }
    vmm_print_times(name, times, runs);
}

int main(int argc, char **argv)
{
    pthread_t thread;

    vcpus = argc == 2 ? atoi(argv[1]) : 0;
    if (vcpus < 1) {
        errx(2, "usage: virtio-perf-bench-vcpus COUNT");
    }
    vm = vmm_start(vcpus);
    sem_init(&started, 0, 0);
    for (unsigned vcpu = 0; vcpu < vcpus; vcpu++) {
        if (vcpu) {
            pthread_create(&thread, NULL, be_a_vcpu, GUINT_TO_POINTER(vcpu));
            sem_wait(&started);
        }
        vmm_attach(vm, vcpu);
    }
    vmm_open(vm, VIRTIO_PERF_HW_INSTRUCTIONS, VIRTIO_PERF_EVENT_SAMPLING);
    for (unsigned vcpu = 0; vcpu < vcpus; vcpu++) {
        arm(vcpu, 1);
    }

    measure("snapshot", snapshot, RUNS, 1);
    measure("rearm", rearm, RUNS, 1);
    measure("set_period", set_period, RUNS, 1);
    measure("exit_check", check_for_samples, RUNS, 1);
    measure("open", open_and_close, 3, vcpus);

    /* Outranking the opener leaves only the time spent waiting for it. */
    pthread_create(&thread, NULL, keep_opening, NULL);
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param) { 1 })) {
        err(EXIT_FAILURE, "sched_setscheduler");
    }
    measure("snapshot_beside_opens", snapshot, RUNS, 1);
    g_atomic_int_set(&opener_may_stop, true);
    pthread_join(thread, NULL);
    return 0;
}
