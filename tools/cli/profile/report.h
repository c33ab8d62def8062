/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The forms that virtio-perf report prints, all to stdout. */
#ifndef VPERF_CLI_REPORT_H
#define VPERF_CLI_REPORT_H

#include "model.h"

/* A table's columns are a bitmap of Label and of this. */
#define COLUMN_FUNCTION LABEL_COUNT

void report_table(const Profile *profile, unsigned columns, unsigned max_rows);
void report_folded(const Profile *profile);
void report_html(const Profile *profile);
void report_pprof(const Profile *profile);

#endif
