/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The virtio-perf device in QMP: its commands, and its query-stats provider. */
#include "qemu/osdep.h"
#include "block/aio.h"
#include "hw/virtio/virtio-perf.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-virtio-perf.h"
#include "qapi/qapi-visit-virtio-perf.h"
#include "qapi/qobject-input-visitor.h"
#include "qemu/coroutine.h"
#include "qemu/module.h"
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

/* The control socket gives the same text, so this also checks that one. */
VirtioPerfInfo *qmp_query_virtio_perf(Error **errp)
{
    VirtIOPerf *vperf = find_device(errp);
    g_autofree char *json = vperf ? vperf_device_status(vperf->core) : NULL;
    Visitor *visitor = json ? qobject_input_visitor_new_str(json, NULL, errp)
                            : NULL;
    VirtioPerfInfo *info = NULL;

    if (visitor) {
        visit_type_VirtioPerfInfo(visitor, NULL, &info, errp);
        visit_free(visitor);
    }
    return info;
}

typedef struct PolicyLoad {
    Coroutine *waiter;
    Error *err;
} PolicyLoad;

static void policy_loaded(void *opaque, const GError *error)
{
    PolicyLoad *load = opaque;

    if (error) {
        error_setg(&load->err, "%s", error->message);
    }
    aio_co_wake(load->waiter);
}

void coroutine_fn qmp_virtio_perf_load_policy(const char *file, Error **errp)
{
    VirtIOPerf *vperf = find_device(errp);
    PolicyLoad load = { qemu_coroutine_self() };

    if (!vperf) {
        return;
    }
    vperf_device_load_policy(vperf->core, file, policy_loaded, &load);
    qemu_coroutine_yield();
    /* The device may have been unplugged meanwhile. */
    if (file && !load.err && vperf == virtio_perf_find()) {
        g_free(vperf->policy_path);
        vperf->policy_path = g_strdup(file);
    }
    error_propagate(errp, load.err);
}

/* Calls add for each statistic, last first, as the lists grow at the front. */
static void for_each_stat(const VirtioPerfInfo *info,
                          void (*add)(void *list, const char *name,
                                      StatsType type, uint64_t value),
                          void *list)
{
    const VirtioPerfTotals *totals = info->totals;
    const struct {
        const char *name;
        StatsType type;
        uint64_t value;
    } stats[] = {
        { "open-events", STATS_TYPE_INSTANT, QAPI_LIST_LENGTH(info->events) },
        { "descriptors", STATS_TYPE_INSTANT, info->descriptors },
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
    g_autoptr(VirtioPerfInfo) info = qmp_query_virtio_perf(NULL);
    WantedStats wanted = { .names = names };

    if (info && target == STATS_TARGET_VM) {
        for_each_stat(info, add_value, &wanted);
    }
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

    for_each_stat(&(VirtioPerfInfo) { .totals = &(VirtioPerfTotals) {} },
                  add_schema, &list);
    add_stats_schema(result, STATS_PROVIDER_VIRTIO_PERF, STATS_TARGET_VM, list);
}

static void register_stats(void)
{
    add_stats_callbacks(STATS_PROVIDER_VIRTIO_PERF, query_stats,
                        query_stats_schemas);
}

type_init(register_stats)
