# SPDX-License-Identifier: GPL-2.0-or-later
"""stat on other hosts: Debian's own QEMU, x86, several CPUs, and the oldest and newest Linux."""

import pytest
from monitoring import simulated, stat, waits
from perf_tool import WORKLOAD
from pytest import approx

from rig.hosts import start_host


def test_a_stock_qemu_on_x86():
    """Its guest is the firmware, which looks for a disk for ever."""
    qemu = "exec qemu-system-i386 -accel kvm -smp 2 -nodefaults -nic none -display none"
    qemu += " -name stock -boot reboot-timeout=0 -monitor none -debugcon stdio"
    qemu += " -global isa-debugcon.iobase=0x402"
    with start_host("emulated", arch="x86-64", broker=False, packages=["qemu-system-x86"]) as host:
        # The rig's QEMU lies over Debian's qemu-system-x86_64.
        assert "Debian" in host.run("qemu-system-i386 --version").stdout
        with host.start(qemu) as stock:
            stock.wait_for_output("SeaBIOS")
            guest = stat(host, "--", "sleep", "1")["guests"]["stock"]
    assert (guest["vcpus"], guest["kvm"]) == (2, True)
    assert min(guest["guest_percent"], guest["hypervisor_percent"], guest["exits_per_second"]) > 0
    assert guest["missing"]["ipc"] == "not supported"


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
