# SPDX-License-Identifier: GPL-2.0-or-later
"""Put tests/doubles/host-pmu.c between the host's kernel and whoever opens events.

That is the broker, or QEMU if it has none:

    host.start_guest(device_options="broker=", env=host_pmu.environment(host, mediated=1))
    host.start_broker(env=host_pmu.environment(host, log="/tmp/calls"))
"""

from pathlib import Path

from rig import programs


def environment(host, **settings):
    """Each setting is one of the double's HOST_PMU_* variables, in lower case."""
    root = Path("/") if host.vm else programs.installed(host.arch)
    variables = {f"HOST_PMU_{name.upper()}": str(value) for name, value in settings.items()}
    return {"LD_PRELOAD": str(root / programs.HOST_PMU_DOUBLE), **variables}


def calls(host, log):
    """Each logged perf_event_open, as a dictionary of numbers."""
    return [
        {name: int(value, 0) for name, value in (word.split("=") for word in line.split())}
        for line in host.read(log).decode().splitlines()
    ]
