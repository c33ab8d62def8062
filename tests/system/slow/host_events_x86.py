# SPDX-License-Identifier: GPL-2.0-or-later
"""Host events under x86's KVM. Its clock is this machine's, so times are rough."""

import host_events
import pytest
from host_events import POLICY, TRACEFS

from rig.hosts import start_host


@pytest.fixture(scope="module")
def host():
    with start_host("emulated", arch="x86-64") as host:
        yield host


@pytest.fixture(scope="module")
def guest(host):
    return host.start_guest(policy=POLICY, smp=2)


def test_the_preset_fits_this_host(host):
    result = host.run("virtio-perf policy check /usr/share/virtio-perf/policies/developer.conf")
    assert not result.stderr


def test_both_vcpus_see_their_preemptions(host, guest):
    spin = f"{host_events.WORKLOAD} loop 3e8"
    events = host_events.trace(guest, "vcpu_preempt", f"taskset 1 {spin} & taskset 2 {spin}; wait")
    assert {event.cpu for event in events if event.number("length") > 1e6} == {0, 1}


def test_exits_have_reasons(guest):
    host_events.check_exit_reasons(guest, "io", "pci_conf1_read", exits_for_each=2)


def test_vm_exits_names_the_function(guest):
    host_events.check_exit_profile(guest, "pci_conf1_read", 60)


def test_vm_exits_leaves_out_the_devices_own(guest):
    host_events.check_own_exits_are_not_counted(guest, tolerance=1000)
    host_events.check_own_exits_are_not_sampled(guest, tolerance=1000)


def test_tracing_outlives_the_device_and_the_host(guest):
    def wait_for_exits_on_the_second_cpu():
        guest.run(f"echo >{TRACEFS}/trace")
        script = f"taskset 2 {host_events.WORKLOAD} exits 16; cat {TRACEFS}/per_cpu/cpu1/trace"
        guest.wait_until(lambda: "pci_conf1_read" in guest.run(script).stdout, "exits")

    guest.run(f"cd {TRACEFS}; echo 1 >tracing_on; echo 1 >events/virtio_perf/vm_exit/enable")
    guest.run(
        "cd /sys/bus/virtio/drivers/virtio_perf; device=$(echo virtio*); echo $device >unbind;"
        "cpu=/sys/devices/system/cpu/cpu1; echo 0 >$cpu/online;"
        "echo $device >bind; echo 1 >$cpu/online"
    )
    wait_for_exits_on_the_second_cpu()
    guest.migrate()
    wait_for_exits_on_the_second_cpu()
    host_events.check_own_exits_are_not_counted(guest, tolerance=1000)

    guest.run("rmmod virtio_perf")
    assert guest.qmp("query-virtio-perf")["host-trace"]["tracepoints"] == []
