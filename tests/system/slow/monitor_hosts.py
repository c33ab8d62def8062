# SPDX-License-Identifier: GPL-2.0-or-later
"""stat on several CPUs, and on the oldest and newest Linux."""

import pytest
from monitoring import simulated, stat, waits
from perf_tool import WORKLOAD
from pytest import approx

from rig.hosts import start_host


@pytest.mark.parametrize("kernel", ["6.1", "7.3"])
def test_kernels(kernel):
    """Before Linux 6.4, vhost workers are kernel threads."""
    always = ["-vcpu-load", "100000000"]
    with start_host("emulated", broker=False, kernel=kernel, cpus=2, icount=None) as host:
        host.run("modprobe vhost_vsock")
        with simulated(
            host,
            ["-name", "busy", "-smp", "3", *always],
            ["-name", "net", "-vhost", "10"],
        ):
            guests = stat(host, "--", "sh", "-c", f"{WORKLOAD} loop 1e8; sleep 2")
    busy, net = guests["guests"]["busy"], guests["guests"]["net"]
    assert net["vhost_percent"] > 0
    # Each of its vCPUs either runs or waits, on whichever CPU.
    assert busy["cpu_percent"] + busy["wait_percent"] == approx(300, rel=0.05)
    assert {"self", "virtio-perf-wor"} <= set(waits(busy))
