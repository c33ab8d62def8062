# SPDX-License-Identifier: GPL-2.0-or-later
"""The device in a guest that has KVM's vPMU too."""

import pytest
from perf_tool import SYSFS, WORKLOAD, assert_split_has_its_callers, record, stat, values
from pytest import approx

LOOP = f"{WORKLOAD} loop 1e9"
EXACT = approx(1e9, rel=0.0001)


@pytest.fixture(scope="module")
def guest(shared_machines, platform):
    with shared_machines.host(platform).start_guest(pmu="both") as started:
        yield started


def test_the_native_pmu_keeps_the_generic_events(guest):
    pmus = guest.run(["ls", SYSFS]).stdout.split()
    assert "virtio_perf" in pmus
    assert any(name.startswith("armv8") for name in pmus)
    assert "cpu" not in pmus
    assert values(stat(guest, f"-e instructions:u {LOOP}")) == [EXACT]


def test_both_count_the_same(guest):
    events = "instructions:u,virtio_perf/vcpu_instructions/u,vcpu_cycles:u,vcpu_clock"
    counts = values(stat(guest, f"-e {events} {LOOP}"))
    assert counts == [EXACT, EXACT, approx(1e9, rel=0.001), approx(1e9, rel=0.05)]


def test_both_sample_at_once(guest):
    events = "instructions:u,vcpu_instructions:u"
    samples = record(guest, f"-g -e {events} -c 1000000 {WORKLOAD} split 2e8")
    ours = [sample for sample in samples if "vcpu_" in sample.event]
    assert (len(ours), len(samples)) == (approx(200, rel=0.01), approx(400, rel=0.01))
    assert_split_has_its_callers(ours)
