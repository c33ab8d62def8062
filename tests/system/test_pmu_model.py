# SPDX-License-Identifier: GPL-2.0-or-later
"""The emulated x86 PMU counts the same for Linux's own driver, KVM's vPMU and the device."""

import pytest
from perf_tool import STAT, WORKLOAD, parse_stat, record, values
from platforms import on
from pytest import approx

pytestmark = on(also=["x86"])

ROUNDS = 1_000_000
# What a round of the workload adds to each.
EVENTS = {
    "instructions:u": 3,
    "branches:u": 1,
    "branch-misses:u": 0,
    "L1-dcache-loads:u": 1,
    "L1-dcache-load-misses:u": 1,
}


def assert_counts_are_exact(machine):
    def count(rounds):
        # Without random addresses, the program's start is the same in each run.
        command = f"{STAT} -e {','.join(EVENTS)} {WORKLOAD} loads {rounds}"
        return values(parse_stat(machine.run(f"setarch --addr-no-randomize {command}").stderr))

    added = [more - less for less, more in zip(count(ROUNDS), count(2 * ROUNDS), strict=True)]
    instructions, branches, mispredictions, loads, misses = added
    assert (instructions, branches, loads) == (3 * ROUNDS, ROUNDS, ROUNDS)
    assert (mispredictions, misses) == approx((0, ROUNDS), abs=ROUNDS / 100)


@pytest.fixture(params=["native", "vpmu", "virtio"])
def machine(request, emulated_host, emulated_guest, cleanup):
    if request.param == "vpmu":
        return cleanup(emulated_host.start_guest(pmu="vpmu", memory_mib=256))
    return emulated_host if request.param == "native" else emulated_guest


def test_counts_and_samples(machine):
    assert_counts_are_exact(machine)
    for event in ("branches:u", "L1-dcache-load-misses:u"):
        samples = record(machine, f"-e {event} -c 50000 {WORKLOAD} loads 5e6")
        assert [sample.function for sample in samples].count("loads") == approx(100, abs=1)


@pytest.mark.parametrize("event", ["L1-dcache-loads", "L1-dcache-load-misses", "branches", "r40"])
def test_the_shortest_period_outlasts_the_drivers_handler(emulated_guest, event):
    samples = record(emulated_guest, f"-g -e {event} -c 128 {WORKLOAD} loads 2e6")
    in_handler = [sample for sample in samples if "vperf_eventq_interrupt" in sample.stack]
    in_workload = [sample for sample in samples if sample.function == "loads"]
    assert len(in_handler) < len(in_workload) / 20
