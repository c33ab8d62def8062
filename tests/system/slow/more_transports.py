# SPDX-License-Identifier: GPL-2.0-or-later
"""The driver behind an IOMMU, and with too few interrupts."""

import re

from host_events import TRACEFS
from perf_tool import RECORD, SYSFS, WORKLOAD
from transports import ACCESS_PLATFORM, CLOCK, assert_counts, assert_every_queue_works, features

from rig.hosts import start_host


def assert_switches_map_nothing(guest):
    """A mapping can allocate, which deadlocks under the run queue's lock if memory is short."""
    iommu = f"{TRACEFS}/events/iommu"
    guest.run(f"cd {iommu}; echo stacktrace | tee map/trigger unmap/trigger")
    # Tasks that take turns with different periods make the driver set alarms as it switches.
    recorders = [
        f"{RECORD} -g -e {CLOCK} -c {period} -o /tmp/{period} {WORKLOAD} yield 5000 &"
        for period in (700_000, 2_900_000)
    ]
    guest.run(" ".join([*recorders, "wait"]))
    stacks = guest.run(f"cat {TRACEFS}/trace").stdout.split("<stack trace>")
    assert sum("vperf_eventq_interrupt" in stack for stack in stacks) > 10
    # An interrupt may come just after a switch, when the lock is free again.
    switch = re.compile("perf_event_task_sched|perf_event_context_sched|on_switch")
    assert not [stack for stack in stacks if switch.search(stack.split("_interrupt")[0])]


def test_behind_an_iommu(tmp_path):
    with start_host("tcg", arch="arm64") as host:
        guest = host.start_guest(
            agent=True,
            qemu_args=["-M", "iommu=smmuv3"],
            device_options="iommu_platform=on",
        )
        assert ACCESS_PLATFORM in features(guest)
        assert_every_queue_works(host, guest, tmp_path)
        assert_switches_map_nothing(guest)


def test_with_too_few_vectors_it_only_counts(tcg_host):
    with tcg_host.start_guest(smp=2, device_options="vectors=2") as guest:
        assert "needs 5 MSI-X vectors" in guest.run("dmesg").stdout
        assert_counts(guest)
        assert guest.run(f"{RECORD} -o /tmp/p -e {CLOCK} true", check=False).status
        enable = f"echo 1 >{TRACEFS}/events/virtio_perf/vcpu_preempt/enable"
        assert guest.run(enable, check=False).status
        assert b"an interrupt for each CPU" in guest.read(f"{SYSFS}/virtio_perf/last_refusal")
