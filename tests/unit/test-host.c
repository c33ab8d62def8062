/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the host's kernel is asked for. */
#include <string.h>

#include "host/host.h"

#define USER VIRTIO_PERF_EVENT_USER
#define KERNEL VIRTIO_PERF_EVENT_KERNEL
#define HOST VIRTIO_PERF_EVENT_HOST
#define SAMPLING VIRTIO_PERF_EVENT_SAMPLING

static const VPerfHost plain = { .core_types = 1 };
static const VPerfHost hybrid = { .core_types = 2, .pmu_types = { 4, 10 } };

/* Compares every byte, so that no field can be set unnoticed. */
static void assert_attr(const VPerfHost *host, VPerfEvent event, unsigned part,
                        struct perf_event_attr expected)
{
    struct perf_event_attr attr;

    expected.size = sizeof(expected);
    expected.disabled = 1;
    expected.remove_on_exec = 1;
    expected.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                           PERF_FORMAT_TOTAL_TIME_RUNNING;
    memset(&attr, 0xff, sizeof(attr));
    g_assert_true(vperf_host_attr(host, &event, host->pmu_types[part], &attr,
                                  NULL));
    g_assert_cmpmem(&attr, sizeof(attr), &expected, sizeof(expected));
}

static void test_guest_scope(void)
{
    for (unsigned flags = USER; flags <= (USER | KERNEL); flags++) {
        assert_attr(&plain, (VPerfEvent) { VIRTIO_PERF_TYPE_HARDWARE, flags,
                                           VIRTIO_PERF_HW_BRANCH_MISSES }, 0,
                    (struct perf_event_attr) {
                        .type = PERF_TYPE_HARDWARE,
                        .config = PERF_COUNT_HW_BRANCH_MISSES,
                        .exclude_host = 1,
                        .exclude_hv = 1,
                        .exclude_user = flags == KERNEL,
                        .exclude_kernel = flags == USER,
                    });
    }
}

static void test_host_scope(void)
{
    assert_attr(&plain, (VPerfEvent) { VIRTIO_PERF_TYPE_CACHE, HOST, 0x10102 },
                0, (struct perf_event_attr) {
                    .type = PERF_TYPE_HW_CACHE,
                    .config = 0x10102,
                    .exclude_guest = 1,
                });
}

static void test_raw_sampling(void)
{
    assert_attr(&plain, (VPerfEvent) { VIRTIO_PERF_TYPE_RAW,
                                       USER | KERNEL | SAMPLING, 0x028401a3 },
                0, (struct perf_event_attr) {
                    .type = PERF_TYPE_RAW,
                    .config = 0x028401a3,
                    .exclude_host = 1,
                    .exclude_hv = 1,
                    .sample_period = VPERF_PERIOD_NEVER,
                    .sample_type = PERF_SAMPLE_CPU | PERF_SAMPLE_READ,
                    .wakeup_events = 1,
                });
}

static void test_vcpu_events(void)
{
    static const uint64_t pairs[][2] = {
        { VIRTIO_PERF_VCPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK },
        { VIRTIO_PERF_VCPU_SWITCHES, PERF_COUNT_SW_CONTEXT_SWITCHES },
        { VIRTIO_PERF_VCPU_MIGRATIONS, PERF_COUNT_SW_CPU_MIGRATIONS },
        { VIRTIO_PERF_VCPU_FAULTS, PERF_COUNT_SW_PAGE_FAULTS },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(pairs); i++) {
        assert_attr(&hybrid,
                    (VPerfEvent) { VIRTIO_PERF_TYPE_VCPU, 0, pairs[i][0] }, 0,
                    (struct perf_event_attr) {
                        .type = PERF_TYPE_SOFTWARE,
                        .config = pairs[i][1],
                    });
    }
}

static void test_two_core_types(void)
{
    VPerfEvent event = { VIRTIO_PERF_TYPE_HARDWARE, HOST, 1 };
    g_autoptr(GError) error = NULL;
    struct perf_event_attr expected = {
        .type = PERF_TYPE_HARDWARE,
        .config = 0x400000001,
        .exclude_guest = 1,
    };

    assert_attr(&hybrid, event, 0, expected);
    expected.config = 0xa00000001;
    assert_attr(&hybrid, event, 1, expected);

    event.type = VIRTIO_PERF_TYPE_RAW;
    g_assert_cmpint(vperf_host_open(&hybrid, &event, 0, 0, &error), ==, -1);
    g_assert_error(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT);
    g_assert_nonnull(strstr(error->message, "two core types"));
}

#ifdef __x86_64__
static char *cpuinfo_field(const char *cpuinfo, const char *name)
{
    g_autofree char *label = g_strdup_printf("\n%s\t", name);
    const char *value = strchr(strstr(cpuinfo, label), ':') + 2;

    return g_strndup(value, strcspn(value, "\n"));
}

static void test_own_model(void)
{
    g_autofree char *cpuinfo = NULL, *vendor = NULL, *family = NULL;
    g_autofree char *number = NULL, *expected = NULL;
    g_autofree char *model = vperf_host_model();

    g_assert_true(g_file_get_contents("/proc/cpuinfo", &cpuinfo, NULL, NULL));
    vendor = cpuinfo_field(cpuinfo, "vendor_id");
    family = cpuinfo_field(cpuinfo, "cpu family");
    number = cpuinfo_field(cpuinfo, "model");
    expected = vperf_x86_model(vendor, g_ascii_strtoull(family, NULL, 10),
                               g_ascii_strtoull(number, NULL, 10));
    g_assert_cmpstr(model, ==, expected);
}
#endif

static void test_x86_model(void)
{
    g_autofree char *model = vperf_x86_model("AuthenticAMD", 0x19, 0xa0);

    g_assert_cmpstr(model, ==, "AuthenticAMD-25-A0");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/host/attr/guest-scope", test_guest_scope);
    g_test_add_func("/host/attr/host-scope", test_host_scope);
    g_test_add_func("/host/attr/raw-sampling", test_raw_sampling);
    g_test_add_func("/host/attr/vcpu-events", test_vcpu_events);
    g_test_add_func("/host/attr/two-core-types", test_two_core_types);
    g_test_add_func("/host/model/x86", test_x86_model);
#ifdef __x86_64__
    g_test_add_func("/host/model/own", test_own_model);
#endif
    return g_test_run();
}
