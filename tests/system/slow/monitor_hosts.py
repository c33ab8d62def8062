# SPDX-License-Identifier: GPL-2.0-or-later
"""stat while a guest migrates, on several CPUs, and on the oldest and newest Linux."""

import json

import pytest
from monitoring import STAT, simulated, stat, waits
from perf_tool import WORKLOAD
from pytest import approx

from rig.hosts import start_host


def test_a_guest_that_migrates(cleanup):
    host = cleanup(start_host("emulated"))
    guest = host.start_guest("mover", memory_mib=256, agent=True)
    source = guest.qemu_pid
    with simulated(host, ["-name", "steady", "-vcpu-load", "1000", "-period", "20000"]):
        counting = cleanup(host.start([*STAT, "--by=program", "--json", "-I", "500"]))
        counting.wait_for_output('"programs"')
        guest.migrate()
        destination = guest.qemu_pid

        def rows():
            lines = counting.stdout.split("\n")[:-1]
            return [row for line in lines for row in json.loads(line)["guests"]]

        def is_split_again():
            return any(row["pid"] == destination and "programs" in row for row in rows())

        host.wait_until(is_split_again, "programs on the destination")
        seen = rows()
    assert [row["ended"] for row in seen if row["pid"] == source][-1]
    steady = [row for row in seen if row["name"] == "steady"]
    assert sum(row["cpu_percent"] for row in steady) / len(steady) == approx(5, abs=0.5)


@pytest.mark.parametrize("kernel", ["6.1", "7.3"])
def test_kernels(kernel):
    """Before Linux 6.4, vhost workers are kernel threads."""
    always = ["-vcpu-load", "100000000"]
    with start_host("emulated", broker=False, kernel=kernel, cpus=2) as host:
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
