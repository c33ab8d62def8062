/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <sys/ioctl.h>

#include "host.h"

void vperf_host_counter_free(VPerfHostCounter *counter)
{
    for (unsigned part = 0; counter && part < counter->parts; part++) {
        close(counter->fds[part]);
    }
    g_free(counter);
}

static void control(VPerfHostCounter *counter, unsigned long command,
                    void *argument)
{
    for (unsigned part = 0; part < counter->parts; part++) {
        ioctl(counter->fds[part], command, argument);
    }
}

void vperf_host_counter_set_period(VPerfHostCounter *counter, uint64_t period)
{
    control(counter, PERF_EVENT_IOC_PERIOD, &period);
}

void vperf_host_counter_enable(VPerfHostCounter *counter, bool enable)
{
    counter->enabled = enable;
    control(counter, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
            NULL);
}

bool vperf_host_counter_read(const VPerfHostCounter *counter,
                             struct virtio_perf_reading *reading)
{
    VPerfCount sum = { 0 };

    for (unsigned part = 0; part < counter->parts; part++) {
        VPerfCount host;

        if (read(counter->fds[part], &host, sizeof(host)) != sizeof(host)) {
            return false;
        }
        sum.value += host.value;
        sum.time_running += host.time_running;
        if (!part) {
            sum.time_enabled = host.time_enabled;
        }
    }
    reading->value = counter->base.value + sum.value;
    reading->time_enabled = counter->base.time_enabled + sum.time_enabled;
    reading->time_running = counter->base.time_running + sum.time_running;
    return true;
}
