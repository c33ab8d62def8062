# SPDX-License-Identifier: GPL-2.0-or-later
"""Two vCPUs that are busy at the same time, each on a host CPU of its own."""

from collections import Counter

import monitoring
import profile_tool
import pytest
from perf_tool import WORKLOAD, assert_split_has_its_callers, record, stat
from platforms import on
from pytest import approx
from test_batching import interrupts
from test_masked_interrupts import CALLERS, MASKED

pytestmark = on("x86-smp", also=["arm64-smp"])

LENGTHS = (100_000_000, 140_000_000)
PERIOD = 500_000


def on_each(first, second):
    return f"sh -c 'taskset -c 0 {WORKLOAD} {first} & taskset -c 1 {WORKLOAD} {second}; wait'"


LOOPS = on_each(*(f"loop {length}" for length in LENGTHS))


@pytest.fixture(scope="module")
def guest(shared_machines, platform):
    host = shared_machines.host(platform)
    with host.start_guest(agent=True, memory_mib=256) as started:
        for vcpu in started.qmp("query-cpus-fast"):
            host.run(f"taskset --cpu-list --pid {vcpu['cpu-index']} {vcpu['thread-id']}")
        yield started


def test_each_counts_only_its_own(guest):
    def count(command):
        return stat(guest, f"-a -A -e instructions:u {command}", labelled=True)

    starts = sum(each.value for each in count(on_each("loop 1", "loop 1")))
    counts = count(LOOPS)
    beyond_loops = [each.value - length for each, length in zip(counts, LENGTHS, strict=True)]
    assert [each.running_percent for each in counts] == [100, 100]
    assert min(beyond_loops) >= 0
    assert sum(beyond_loops) == approx(starts, abs=1e5)


def test_each_batches_its_own_samples(guest):
    before = interrupts(guest)
    samples = record(guest, f"--sample-cpu -e instructions:u -c {PERIOD} {LOOPS}")
    found = Counter(sample.cpu for sample in samples if sample.function == "loop")
    assert found == {cpu: approx(length / PERIOD, abs=2) for cpu, length in enumerate(LENGTHS)}
    assert interrupts(guest) - before < len(samples) / 5


def test_each_has_its_own_stacks(guest):
    both = on_each("split 1e8", "loop 1e8")
    samples = record(guest, f"--sample-cpu -g -e cycles:u -c {PERIOD} {both}")
    assert_split_has_its_callers([sample for sample in samples if sample.cpu == 0])
    found = Counter((sample.function, sample.cpu) for sample in samples)
    assert (found["hot", 0], found["cold", 0], found["loop", 1]) == approx((150, 50, 200), abs=7)
    assert found["hot", 1] == found["loop", 0] == 0


@on("x86-smp")
def test_each_gets_its_own_nmis(guest):
    both = on_each("yield 20000", "yield 20000")
    samples = record(guest, f"--sample-cpu -g -e instructions:k -c 100003 {both}")
    for cpu in (0, 1):
        stacks = [each.stack for each in samples if each.function in MASKED and each.cpu == cpu]
        with_callers = [stack for stack in stacks if CALLERS & set(stack) and "main" in stack]
        assert len(with_callers) > max(10, 0.8 * len(stacks))


def test_the_host_sees_both(emulated_host, guest, tmp_path):
    # Reading programs from disk takes time in which neither vCPU runs.
    emulated_host.run(f"in-guest {guest.name} {on_each('loop 1', 'loop 1')}")
    command = ["--", "sh", "-c", f"in-guest {guest.name} {LOOPS}"]
    row = monitoring.stat(emulated_host, "-e", "instructions:u", *command)["guests"][guest.name]
    assert row["counts"]["instructions:u"] == approx(sum(LENGTHS), rel=0.02)
    assert row["guest_percent"] > 150

    recording = profile_tool.record(emulated_host, tmp_path, "-g", "-c", str(PERIOD), *command)
    rows = recording.rows("vcpu,cpu,function")
    for cpu, length in enumerate(LENGTHS):
        assert rows[str(cpu), str(cpu), "loop", WORKLOAD] == approx(length / PERIOD, rel=0.05)
