/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * qtests for virtio-perf: what only happens under KVM.
 *
 * They need a real virtio-perf-broker that allows POLICY, and a host with one
 * CPU, so that the test itself preempts the vCPU. KVM_VARIABLE says so.
 */
#include "qemu/osdep.h"

#include "hw/virtio/perf-lib/control/control.h"
#include "qemu/timer.h"
#include "virtio-perf-util.h"

#define KVM_VARIABLE "QTEST_VIRTIO_PERF_KVM"
#define POLICY PERF_ALLOW_ALL \
    "[tracepoint sched:sched_switch]\nfields =\n" \
    "[tracepoint kvm:kvm_exit]\nfields = exit_reason; guest_rip\n"

typedef struct virtio_perf_profile Profile;

/* As the driver does first. It takes the vCPU all the way out to QEMU. */
static void read_config_on_vcpu(PerfVm *vm)
{
    perf_guest_copy(vm, vm->response_buffer,
                    vm->pci->bar.addr + vm->pci->device_cfg_offset);
}

/* As "virtio-perf record" does. Returns once the vCPU has run on. */
static void sample_from_host(PerfVm *vm, pid_t thread)
{
    g_assert_no_errno(tgkill(qtest_pid(vm->qts), thread, VPERF_PROFILE_SIGNAL));
    read_config_on_vcpu(vm);
    read_config_on_vcpu(vm);
}

static Profile profile_once(PerfVm *vm, pid_t thread)
{
    uint64_t before = perf_read_clock(vm).left;
    Profile record;

    perf_offer_sample_buffers(vm, 0, 1);
    sample_from_host(vm, thread);
    g_assert_cmpuint(perf_next_event(vm, 0, &record, sizeof(record)), ==,
                     sizeof(record));
    g_assert_cmpuint(record.type, ==, VIRTIO_PERF_RECORD_PROFILE);
    g_assert_cmpuint(record.vcpu, ==, 0);
    g_assert_cmpuint(record.reserved, ==, 0);
    g_assert_cmpuint(record.after, <, before);
    g_assert_cmpuint(record.until, >, before);
    g_assert_cmpuint(record.until, <, perf_read_clock(vm).arrived);
    g_assert_true(perf_is_guest_code(record.ip));
    return record;
}

static void test_profile(PerfVm *vm)
{
    pid_t thread = perf_vcpu_thread(vm, 0);
    uint64_t before_drop;
    Profile first;

    read_config_on_vcpu(vm);
    first = profile_once(vm, thread);
    g_assert_cmpuint(profile_once(vm, thread).after, ==, first.until);

    before_drop = perf_read_clock(vm).left;
    sample_from_host(vm, thread);
    g_assert_cmpuint(profile_once(vm, thread).after, >, before_drop);

    vm->unwanted = FEATURE(PROFILE);
    perf_start_driver(vm);
    perf_attach_all(vm);
    perf_offer_sample_buffers(vm, 0, 1);
    sample_from_host(vm, thread);
    g_assert_cmpuint(perf_count_used(vm, EVENTQ(0)), ==, 0);
}

static bool kernel_fills_pages(PerfVm *vm)
{
    g_autoptr(QDict) info = perf_query(vm);

    return g_str_equal(qdict_get_str(info, "filler"), "kernel");
}

static void test_counting(PerfVm *vm)
{
    unsigned counter = perf_sample_clock(vm, SCALE_MS, 20 * SCALE_MS);
    uint32_t own, other;
    PerfReading before;

    perf_offer_sample_buffers(vm, 0, 1);
    g_assert_true(perf_is_guest_code(perf_next_sample(vm, 0).ip));
    if (perf_is_x86()) {
        WAIT_UNTIL(perf_guest_nmis(vm) == 1);
    }

    WAIT_UNTIL(kernel_fills_pages(vm));
    own = perf_sequence(vm, 0);
    other = perf_sequence(vm, 1);
    before = perf_reading(vm, 0, counter);
    qtest_writew(vm->qts, vm->request_buffer, DOORBELL);
    perf_guest_copy(vm, perf_notify_address(vm, DOORBELL), vm->request_buffer);
    g_assert_cmpuint(perf_sequence(vm, 0), !=, own);
    g_assert_cmpuint(perf_sequence(vm, 1), ==, other);
    g_assert_cmpuint(perf_reading(vm, 0, counter).value, >, before.value);

    /* The pages are the broker's memory by now, and as read-only as before. */
    qtest_writew(vm->qts, vm->request_buffer, ~other);
    perf_guest_copy(vm, perf_page_address(vm, 1), vm->request_buffer);
    g_assert_cmpuint(perf_sequence(vm, 1), ==, other);
    assert_status(perf_close(vm, counter), OK);
    g_assert_cmpuint(perf_count_descriptors(vm), ==, 0);
}

static PerfRecord first_record(PerfVm *vm, unsigned source)
{
    PerfRecord record;

    perf_start_driver(vm);
    perf_attach_all(vm);
    perf_offer_sample_buffers(vm, 0, 1);
    assert_status(perf_start_source(vm, source), OK);
    read_config_on_vcpu(vm);
    perf_next_event(vm, 0, &record, sizeof(record));
    g_assert_cmpuint(record.type, ==, VIRTIO_PERF_RECORD_TRACE);
    g_assert_cmpuint(record.source, ==, source);
    g_assert_cmpuint(record.time, <, perf_read_clock(vm).arrived);
    return record;
}

static void test_host_events(PerfVm *vm)
{
    PerfRecord record = first_record(vm, VIRTIO_PERF_TRACE_EXIT);

    g_assert_true(perf_is_guest_code(record.exit.ip));
    g_assert_cmpint(record.exit.reason[0], !=, 0);

    /* The host's own record of a switch names the task that came next. */
    record = first_record(vm, VIRTIO_PERF_TRACE_PREEMPT);
    g_assert_cmpuint(record.size, ==, offsetof(PerfRecord, values[1]));
    g_assert_cmpuint(record.preempt.length, >, 0);
    g_assert_cmpuint(record.time + record.preempt.length, <,
                     perf_read_clock(vm).arrived);
}

void perf_add_kvm_tests(void)
{
    const PerfSetup setup = {
        POLICY, .servant = true, .kvm = true, .layouts = PERF_SPLIT_ONLY,
    };

    if (getenv(KVM_VARIABLE)) {
        perf_add_test("kvm/profile", test_profile, setup);
        perf_add_test("kvm/counting", test_counting, setup);
        perf_add_test("kvm/host-events", test_host_events, setup);
    }
}
