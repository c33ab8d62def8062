/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "perf.h"

bool vperf_read_number(const char *path, uint64_t *number)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char text[32] = "";
    char *end;
    ssize_t size;

    if (fd < 0) {
        return false;
    }
    size = read(fd, text, sizeof(text) - 1);
    close(fd);
    *number = g_ascii_strtoull(text, &end, 0);
    if (size <= 0 || end == text) {
        errno = EINVAL;
        return false;
    }
    return true;
}

bool vperf_read_pmu_number(const char *pmu, const char *file, uint64_t *number)
{
    g_autofree char *path = g_build_filename(VPERF_PMU_DIRECTORY, pmu, file,
                                             NULL);

    return vperf_read_number(path, number);
}
