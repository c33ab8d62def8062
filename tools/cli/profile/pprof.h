/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The numbers of the fields that we use of pprof's profile.proto. */
#ifndef VPERF_CLI_PPROF_H
#define VPERF_CLI_PPROF_H

enum {
    PPROF_SAMPLE_TYPE = 1,
    PPROF_SAMPLE,
    PPROF_MAPPING,
    PPROF_LOCATION,
    PPROF_FUNCTION,
    PPROF_STRING,
    PPROF_TIME = 9,
    PPROF_DURATION,
    PPROF_PERIOD_TYPE,
    PPROF_PERIOD,
    PPROF_COMMENT,
    /* Our own, far from pprof's numbers. Other readers skip it. */
    PPROF_UNFINISHED = 1000,
};

enum { PPROF_TYPE_NAME = 1, PPROF_TYPE_UNIT };
enum { PPROF_SAMPLE_LOCATION = 1, PPROF_SAMPLE_VALUE, PPROF_SAMPLE_LABEL };
enum { PPROF_LABEL_KEY = 1, PPROF_LABEL_TEXT };
enum {
    PPROF_MAPPING_ID = 1,
    PPROF_MAPPING_FILE = 5,
    PPROF_MAPPING_HAS_FUNCTIONS = 7,
};
enum { PPROF_LOCATION_ID = 1, PPROF_LOCATION_MAPPING, PPROF_LOCATION_LINE = 4 };
enum { PPROF_LINE_FUNCTION = 1 };
enum { PPROF_FUNCTION_ID = 1, PPROF_FUNCTION_NAME, PPROF_FUNCTION_FILE = 4 };

#endif
