# SPDX-License-Identifier: GPL-2.0-or-later
"""A host with two core types, on which an event counts on one type only."""

import host_pmu
import pytest
from perf_tool import STAT, WORKLOAD, parse_stat, stat
from pytest import approx

from rig.hosts import start_host

CALLS = "/tmp/perf-event-open.log"
CORE_TYPES = {1000, 1001}
INSTRUCTIONS = 2e8


@pytest.fixture(scope="module")
def host():
    with start_host("emulated", cpus=2, broker=False) as started:
        started.start_broker(env=host_pmu.environment(started, core_types=2, log=CALLS))
        yield started


@pytest.fixture(scope="module")
def guest(host):
    return host.start_guest(env=host_pmu.environment(host, core_types=2))


def move_vcpu(host, guest, cpu):
    [vcpu] = guest.qmp("query-cpus-fast")
    host.run(f"taskset --pid --cpu-list {cpu} {vcpu['thread-id']}")


def test_the_second_core_type_runs_all_the_time(host, guest):
    """Its time is read a moment after the first's. An interrupt can stretch that moment."""
    move_vcpu(host, guest, 1)
    runs = (stat(guest, f"-e instructions:u {WORKLOAD} nap 30") for _ in range(5))
    assert any(count.running_percent == 100 for [count] in runs)


@pytest.mark.parametrize("filler", ["kernel", "qemu"])
def test_a_vcpu_keeps_counting_as_it_moves(host, guest, filler):
    if filler == "qemu":
        host.stop_broker()
    # One event stays open while the vCPU does a third of the work on each CPU in turn.
    cpus = [0, 1, 0]
    guest.run("rm -f /tmp/go && mkfifo /tmp/go")
    loop = f"{WORKLOAD} loop {INSTRUCTIONS / len(cpus)}"
    script = "".join(f"echo step{i}; read _ </tmp/go; {loop}; " for i in range(len(cpus)))

    with guest.start(f"{STAT} -e instructions:u sh -c '{script}'") as perf:
        for step, cpu in enumerate(cpus):
            perf.wait_for_output(f"step{step}")
            move_vcpu(host, guest, cpu)
            assert guest.qmp("query-virtio-perf")["filler"] == filler
            guest.run("echo >/tmp/go")
        [count] = parse_stat(perf.wait().stderr)

    # Scaling would make up for a missed core type, but the time would be 67% at most.
    assert count.running_percent > 95
    assert count.value == approx(INSTRUCTIONS, rel=0.01)
    opened = [call for call in host_pmu.calls(host, CALLS) if call["exclude_host"]]
    assert {call["config"] >> 32 for call in opened} == CORE_TYPES
