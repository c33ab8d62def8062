/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Running totals for each guest, in Prometheus's text format. */
#ifndef VPERF_MONITOR_METRICS_H
#define VPERF_MONITOR_METRICS_H

#include "report.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

typedef struct Metrics Metrics;

Metrics *metrics_new(void);
void metrics_free(Metrics *metrics);

/* Every report must be added, and a guest is forgotten when it ends. */
void metrics_add(Metrics *metrics, const Report *report);

/* Of the guests in the report that was added last. */
GString *metrics_format(const Metrics *metrics, const Report *report);

#endif
