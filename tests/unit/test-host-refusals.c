/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What becomes of each refusal by the kernel, for which syscall() stands in. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "host/host.h"

static const VPerfEvent cycles = {
    VIRTIO_PERF_TYPE_HARDWARE,
    VIRTIO_PERF_EVENT_USER | VIRTIO_PERF_EVENT_KERNEL,
    VIRTIO_PERF_HW_CYCLES,
};

static struct {
    int refusal;
    bool spares_host_events;
    bool spares_user_mode;
} kernel;

typeof(syscall) __wrap_syscall;

long __wrap_syscall(long number, ...)
{
    const struct perf_event_attr *attr;
    va_list arguments;

    va_start(arguments, number);
    attr = va_arg(arguments, const struct perf_event_attr *);
    va_end(arguments);
    if ((kernel.spares_host_events && attr->exclude_guest) ||
        (kernel.spares_user_mode && attr->exclude_kernel)) {
        return dup(STDERR_FILENO);
    }
    errno = kernel.refusal;
    return -1;
}

static void refuse_with(int refusal)
{
    memset(&kernel, 0, sizeof(kernel));
    kernel.refusal = refusal;
}

static void assert_refused(unsigned slots, int status, const char *words)
{
    VPerfHost host = { .core_types = 1, .slots = slots };
    g_autoptr(GError) error = NULL;

    g_assert_cmpint(vperf_host_open(&host, &cycles, 0, 1, &error), ==, -1);
    g_assert_error(error, VPERF_ERROR, status);
    g_assert_nonnull(strstr(error->message, words));
}

static void test_causes(void)
{
    refuse_with(ENOENT);
    assert_refused(0, VIRTIO_PERF_S_CANNOT_COUNT, "no PMU");
    assert_refused(4, VIRTIO_PERF_S_CANNOT_COUNT, "does not have this event");
    refuse_with(EACCES);
    assert_refused(0, VIRTIO_PERF_S_CANNOT_COUNT, "start virtio-perf-broker");
    refuse_with(EMFILE);
    assert_refused(4, VIRTIO_PERF_S_LIMIT, "file descriptors");
    refuse_with(EOPNOTSUPP);
    assert_refused(4, VIRTIO_PERF_S_CANNOT_COUNT, "does not have this event");
}

static void test_mediated_pmu(void)
{
    VPerfHost host;

    refuse_with(EOPNOTSUPP);
    kernel.spares_host_events = true;
    assert_refused(4, VIRTIO_PERF_S_CANNOT_COUNT, "mediated PMU");
    vperf_host_probe(&host);
    g_assert_cmpuint(host.slots, >, 0);

    refuse_with(EBUSY);
    assert_refused(4, VIRTIO_PERF_S_CANNOT_COUNT, "mediated PMU");
    vperf_host_probe(&host);
    g_assert_cmpuint(host.slots, >, 0);
    g_assert_cmphex(host.hardware_events, !=, 0);
}

static bool opens(VPerfEvent event, bool guest_in_user_mode)
{
    VPerfHost host = {
        .core_types = 1,
        .guest_in_user_mode = guest_in_user_mode,
    };
    int fd = vperf_host_open(&host, &event, 0, 1, NULL);

    return fd >= 0 && !close(fd);
}

static void test_user_mode_only(void)
{
    VPerfEvent event = { VIRTIO_PERF_TYPE_VCPU, 0, VIRTIO_PERF_VCPU_CLOCK };

    refuse_with(EACCES);
    kernel.spares_user_mode = true;
    g_assert_true(opens(event, false));
    event.flags = VIRTIO_PERF_EVENT_SAMPLING;
    g_assert_false(opens(event, false));
    g_assert_true(opens(event, true));

    /* These would open, and count too little. */
    g_assert_false(opens(cycles, true));
    g_assert_false(opens((VPerfEvent) { VIRTIO_PERF_TYPE_VCPU, 0,
                                        VIRTIO_PERF_VCPU_SWITCHES }, true));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/host/refusal/causes", test_causes);
    g_test_add_func("/host/refusal/mediated-pmu", test_mediated_pmu);
    g_test_add_func("/host/refusal/user-mode-only", test_user_mode_only);
    return g_test_run();
}
