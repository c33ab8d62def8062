/* SPDX-License-Identifier: GPL-2.0-or-later */
/* "info virtio-perf" */
#include "qemu/osdep.h"
#include "monitor/hmp.h"
#include "monitor/monitor.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-virtio-perf.h"
#include "qemu/module.h"
#include "qemu/units.h"

static void print_limits(Monitor *mon, const VirtioPerfInfo *info)
{
    const VirtioPerfLimits *limits = info->limits;

    monitor_printf(mon, "slots: %u, and %u kept for the host\n",
                   info->slots, limits->host_reserve);
    monitor_printf(mon, "descriptors: %u of %u\n",
                   info->descriptors, limits->descriptors);
    monitor_printf(mon, "locked memory: %" PRIu64 " of %" PRIu64 " KiB\n",
                   info->locked_memory / KiB, limits->locked_memory / KiB);
    monitor_printf(mon, "rates: %u requests/s, %u samples/s on each vCPU\n",
                   limits->requests_per_second,
                   limits->samples_per_vcpu_second);
}

static void print_totals(Monitor *mon, const VirtioPerfTotals *totals)
{
    monitor_printf(mon, "requests: %" PRIu64 ", %" PRIu64 " invalid, %" PRIu64
                   " throttled\n", totals->requests, totals->invalid_requests,
                   totals->throttled_requests);
    monitor_printf(mon, "refusals: %" PRIu64 " denied, %" PRIu64
                   " host cannot count, %" PRIu64 " over limit\n",
                   totals->denials, totals->host_failures,
                   totals->limit_refusals);
    monitor_printf(mon, "samples: %" PRIu64 ", %" PRIu64 " lost, %" PRIu64
                   " throttled\n", totals->samples, totals->lost_samples,
                   totals->throttled_samples);
}

static void print_event(Monitor *mon, const VirtioPerfEventInfo *event)
{
    monitor_printf(mon, "  %u: %s%s%s%s", event->counter, event->name,
                   event->user ? ", user" : "",
                   event->kernel ? ", kernel" : "",
                   event->hypervisor ? ", hypervisor" : "");
    if (event->sampling) {
        monitor_printf(mon, ", %" PRIu64 " samples, %" PRIu64 " lost",
                       event->samples, event->lost_samples);
    }
    monitor_printf(mon, "%s\n", event->stopped ? ", stopped" : "");
}

static void hmp_info_virtio_perf(Monitor *mon, const QDict *qdict)
{
    Error *err = NULL;
    g_autoptr(VirtioPerfInfo) info = qmp_query_virtio_perf(&err);

    if (hmp_handle_error(mon, err)) {
        return;
    }
    monitor_printf(mon, "driver: %s\n",
                   VirtioPerfDriverState_str(info->driver));
    monitor_printf(mon, "policy: %s\n", info->policy ?: "built-in");
    monitor_printf(mon, "broker: %s\n", info->broker ? "connected" : "none");
    monitor_printf(mon, "filler: %s\n", VirtioPerfFiller_str(info->filler));
    monitor_printf(mon, "native PMU: %s\n",
                   VirtioPerfNativePmu_str(info->native_pmu));
    print_limits(mon, info);
    print_totals(mon, info->totals);
    if (info->last_refusal) {
        monitor_printf(mon, "last refusal: %s\n", info->last_refusal);
    }
    monitor_printf(mon, "open events: %zu of %u\n",
                   QAPI_LIST_LENGTH(info->events), info->limits->counters);
    for (VirtioPerfEventInfoList *e = info->events; e; e = e->next) {
        print_event(mon, e->value);
    }
}

static void register_hmp(void)
{
    monitor_register_hmp("virtio-perf", true, hmp_info_virtio_perf);
}

type_init(register_hmp)
