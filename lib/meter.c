/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "meter.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

void vperf_meter_free(VPerfMeter *meter)
{
    if (!meter) {
        return;
    }
    g_clear_pointer(&meter->kick, vperf_kick_free);
    if (meter->ring) {
        vperf_ring_unmap(meter->ring);
    }
    for (unsigned part = 0; part < meter->parts; part++) {
        close(meter->fds[part]);
    }
    g_free(meter);
}

static void set_file_flags(VPerfMeter *meter, int flags)
{
    for (unsigned part = 0; part < meter->parts; part++) {
        fcntl(meter->fds[part], F_SETFL, flags);
    }
}

static bool signal_samples(int fd, pid_t thread, int signal)
{
    struct f_owner_ex owner = { .type = F_OWNER_TID, .pid = thread };

    return !fcntl(fd, F_SETOWN_EX, &owner) && !fcntl(fd, F_SETSIG, signal) &&
           !fcntl(fd, F_SETFL, O_ASYNC);
}

bool vperf_meter_prepare_sampling(VPerfMeter *meter, pid_t thread, int signal,
                                  GError **error)
{
    meter->programmed = VPERF_PERIOD_NEVER;
    meter->ring = vperf_ring_map(meter->fds[0]);
    if (!meter->ring) {
        g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_LIMIT,
                    "the host cannot lock memory for samples (%s); raise "
                    "QEMU's RLIMIT_MEMLOCK", g_strerror(errno));
        return false;
    }
    for (unsigned part = 0; part < meter->parts; part++) {
        int fd = meter->fds[part];

        if ((part && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, meter->fds[0])) ||
            (signal && !signal_samples(fd, thread, signal))) {
            g_set_error(error, VPERF_ERROR, VIRTIO_PERF_S_CANNOT_COUNT,
                        "the host cannot route its samples (%s)",
                        g_strerror(errno));
            return false;
        }
    }
    /* Other events can overflow outside KVM_RUN, where a kick gets lost. */
    meter->may_kick = signal && meter->event.flags & (VIRTIO_PERF_EVENT_USER |
                                                      VIRTIO_PERF_EVENT_KERNEL);
    return true;
}

void vperf_meter_try_kicks(VPerfMeter *meter)
{
    meter->may_kick = false;
    meter->kick = vperf_kick_new(meter->fds[0]);
    if (meter->kick) {
        set_file_flags(meter, 0);
    }
}

void vperf_meter_acknowledge(VPerfMeter *meter)
{
    if (meter->kick && !vperf_kick_acknowledge(meter->kick)) {
        set_file_flags(meter, O_ASYNC);
    }
}

static void control(VPerfMeter *meter, unsigned long command, void *argument)
{
    for (unsigned part = 0; part < meter->parts; part++) {
        ioctl(meter->fds[part], command, argument);
    }
}

void vperf_meter_program(VPerfMeter *meter, uint64_t period)
{
    meter->programmed = period;
    control(meter, PERF_EVENT_IOC_PERIOD, &period);
}

void vperf_meter_enable(VPerfMeter *meter, bool enable)
{
    meter->enabled = enable;
    control(meter, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
            NULL);
}

bool vperf_meter_read(const VPerfMeter *meter,
                      struct virtio_perf_reading *reading)
{
    VPerfCount sum = { 0 };

    for (unsigned part = 0; part < meter->parts; part++) {
        VPerfCount host;

        if (read(meter->fds[part], &host, sizeof(host)) != sizeof(host)) {
            return false;
        }
        sum.value += host.value;
        sum.time_running += host.time_running;
        if (!part) {
            sum.time_enabled = host.time_enabled;
        }
    }
    reading->value = meter->base.value + sum.value;
    reading->time_enabled = meter->base.time_enabled + sum.time_enabled;
    reading->time_running = meter->base.time_running + sum.time_running;
    return true;
}
