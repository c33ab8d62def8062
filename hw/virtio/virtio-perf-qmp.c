/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The virtio-perf device in QMP: its commands, and its query-stats provider. */
#include "qemu/osdep.h"
#include "hw/virtio/virtio-perf.h"
#include "perf-lib/session-trace.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-virtio-perf.h"
#include "qemu/module.h"
#include "qemu/units.h"
#include "system/stats.h"

static VirtIOPerf *find_device(Error **errp)
{
    VirtIOPerf *vperf = virtio_perf_find();

    if (!vperf) {
        error_set(errp, ERROR_CLASS_DEVICE_NOT_ACTIVE,
                  "this VM has no virtio-perf device; add virtio-perf-pci");
    }
    return vperf;
}

static VirtioPerfDriverState driver_state(VirtIODevice *vdev)
{
    if (vdev->broken) {
        return VIRTIO_PERF_DRIVER_STATE_BROKEN;
    }
    if (vdev->status & VIRTIO_CONFIG_S_FAILED) {
        return VIRTIO_PERF_DRIVER_STATE_FAILED;
    }
    if (vdev->status & VIRTIO_CONFIG_S_DRIVER_OK) {
        return VIRTIO_PERF_DRIVER_STATE_READY;
    }
    return VIRTIO_PERF_DRIVER_STATE_ABSENT;
}

static VirtioPerfLimits *limits_info(const VPerfLimits *limits)
{
    VirtioPerfLimits info = {
        .counters = limits->counters,
        .host_reserve = limits->host_reserve,
        .descriptors = limits->descriptors,
        .locked_memory = limits->locked_memory_kib * KiB,
        .requests_per_second = limits->requests_per_second,
        .samples_per_vcpu_second = limits->samples_per_vcpu_second,
    };

    return g_memdup2(&info, sizeof(info));
}

static VirtioPerfTotals *totals_info(const VPerfTotals *totals)
{
    VirtioPerfTotals info = {
        .requests = totals->requests,
        .invalid_requests = totals->invalid_requests,
        .throttled_requests = totals->throttled_requests,
        .denials = totals->denials,
        .host_failures = totals->host_failures,
        .limit_refusals = totals->limit_refusals,
        .stopped_counters = totals->stopped_counters,
        .samples = totals->samples,
        .lost_samples = totals->lost_samples,
        .throttled_samples = totals->throttled_samples,
    };

    return g_memdup2(&info, sizeof(info));
}

static VirtioPerfEventInfo *event_info(const VPerfCounterStatus *counter)
{
    uint32_t flags = counter->event.flags;
    VirtioPerfEventInfo info = {
        .counter = counter->counter,
        .name = vperf_event_name(&counter->event),
        .user = flags & VIRTIO_PERF_EVENT_USER,
        .kernel = flags & VIRTIO_PERF_EVENT_KERNEL,
        .hypervisor = flags & VIRTIO_PERF_EVENT_HOST,
        .sampling = flags & VIRTIO_PERF_EVENT_SAMPLING,
        .stopped = counter->stopped,
        .samples = counter->samples,
        .lost_samples = counter->lost_samples,
    };

    return g_memdup2(&info, sizeof(info));
}

static VirtioPerfHostTrace *host_trace_info(VPerfSession *session)
{
    VPerfTraceStatus status = vperf_session_trace_status(session);
    VirtioPerfHostTrace info = { .records = status.records, .lost = status.lost };

    for (unsigned i = g_strv_length(status.tracepoints); i-- > 0;) {
        QAPI_LIST_PREPEND(info.tracepoints, status.tracepoints[i]);
    }
    g_free(status.tracepoints);
    return g_memdup2(&info, sizeof(info));
}

VirtioPerfInfo *qmp_query_virtio_perf(Error **errp)
{
    VirtIOPerf *vperf = find_device(errp);
    g_auto(VPerfStatus) status = {};
    VirtioPerfInfo *info;

    if (!vperf) {
        return NULL;
    }
    vperf_session_get_status(vperf->session, &status);

    info = g_new(VirtioPerfInfo, 1);
    *info = (VirtioPerfInfo) {
        .driver = driver_state(VIRTIO_DEVICE(vperf)),
        .policy = g_steal_pointer(&status.policy_path),
        .limits = limits_info(&status.limits),
        .broker = status.broker,
        .filler = status.kernel_filler ? VIRTIO_PERF_FILLER_KERNEL
                                       : VIRTIO_PERF_FILLER_QEMU,
        .native_pmu = virtio_perf_native_pmu(),
        .slots = status.slots,
        .descriptors = status.descriptors,
        .locked_memory = status.locked_memory_kib * KiB,
        .host_trace = host_trace_info(vperf->session),
        .clock_id = vperf_session_clock(vperf->session)->id,
        .clock_epoch = vperf_session_clock(vperf->session)->epoch,
        .totals = totals_info(&status.totals),
        .last_refusal = g_steal_pointer(&status.last_refusal),
    };
    for (unsigned i = status.n_counters; i-- > 0;) {
        QAPI_LIST_PREPEND(info->events, event_info(&status.counters[i]));
    }
    return info;
}

void coroutine_fn qmp_virtio_perf_load_policy(const char *file, Error **errp)
{
    VirtIOPerf *vperf = find_device(errp);

    if (vperf) {
        virtio_perf_load_policy(vperf, file, errp);
    }
}

/* Calls add for each statistic, last first, as the lists grow at the front. */
static void for_each_stat(const VPerfStatus *status,
                          void (*add)(void *list, const char *name,
                                      StatsType type, uint64_t value),
                          void *list)
{
    const VPerfTotals *totals = &status->totals;
    const struct {
        const char *name;
        StatsType type;
        uint64_t value;
    } stats[] = {
        { "open-events", STATS_TYPE_INSTANT, status->n_counters },
        { "descriptors", STATS_TYPE_INSTANT, status->descriptors },
        { "requests", STATS_TYPE_CUMULATIVE, totals->requests },
        { "invalid-requests", STATS_TYPE_CUMULATIVE, totals->invalid_requests },
        { "throttled-requests", STATS_TYPE_CUMULATIVE,
          totals->throttled_requests },
        { "denials", STATS_TYPE_CUMULATIVE, totals->denials },
        { "host-failures", STATS_TYPE_CUMULATIVE, totals->host_failures },
        { "limit-refusals", STATS_TYPE_CUMULATIVE, totals->limit_refusals },
        { "stopped-counters", STATS_TYPE_CUMULATIVE, totals->stopped_counters },
        { "samples", STATS_TYPE_CUMULATIVE, totals->samples },
        { "lost-samples", STATS_TYPE_CUMULATIVE, totals->lost_samples },
        { "throttled-samples", STATS_TYPE_CUMULATIVE,
          totals->throttled_samples },
    };

    for (size_t i = ARRAY_SIZE(stats); i-- > 0;) {
        add(list, stats[i].name, stats[i].type, stats[i].value);
    }
}

typedef struct WantedStats {
    strList *names;
    StatsList *list;
} WantedStats;

static void add_value(void *opaque, const char *name, StatsType type,
                      uint64_t value)
{
    WantedStats *wanted = opaque;
    Stats *stats;

    if (!apply_str_list_filter(name, wanted->names)) {
        return;
    }
    stats = g_new0(Stats, 1);
    stats->name = g_strdup(name);
    stats->value = g_new0(StatsValue, 1);
    stats->value->type = QTYPE_QNUM;
    stats->value->u.scalar = value;
    QAPI_LIST_PREPEND(wanted->list, stats);
}

static void query_stats(StatsResultList **result, StatsTarget target,
                        strList *names, strList *targets, Error **errp)
{
    VirtIOPerf *vperf = virtio_perf_find();
    g_auto(VPerfStatus) status = {};
    WantedStats wanted = { .names = names };

    if (!vperf || target != STATS_TARGET_VM) {
        return;
    }
    vperf_session_get_status(vperf->session, &status);
    for_each_stat(&status, add_value, &wanted);
    if (wanted.list) {
        add_stats_entry(result, STATS_PROVIDER_VIRTIO_PERF, NULL, wanted.list);
    }
}

static void add_schema(void *opaque, const char *name, StatsType type,
                       uint64_t value)
{
    StatsSchemaValueList **list = opaque;
    StatsSchemaValue *schema = g_new0(StatsSchemaValue, 1);

    schema->name = g_strdup(name);
    schema->type = type;
    QAPI_LIST_PREPEND(*list, schema);
}

static void query_stats_schemas(StatsSchemaList **result, Error **errp)
{
    StatsSchemaValueList *list = NULL;

    for_each_stat(&(VPerfStatus) {}, add_schema, &list);
    add_stats_schema(result, STATS_PROVIDER_VIRTIO_PERF, STATS_TARGET_VM, list);
}

static void register_stats(void)
{
    add_stats_callbacks(STATS_PROVIDER_VIRTIO_PERF, query_stats,
                        query_stats_schemas);
}

type_init(register_stats)
