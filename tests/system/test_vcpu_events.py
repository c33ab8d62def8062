# SPDX-License-Identifier: GPL-2.0-or-later
"""The events that only a host knows, which need no PMU."""

from perf_tool import (
    NOT_SUPPORTED,
    STAT,
    WORKLOAD,
    assert_split_has_its_callers,
    parse_stat,
    percentages,
    record,
    stat,
    values,
)
from pytest import approx

CLOCK = "virtio_perf/vcpu_clock/"
LOOP = f"{WORKLOAD} loop 2e8"


def test_the_clock_counts_under_tcg(tcg_guest):
    def clock(length):
        vcpu, task = stat(tcg_guest, f"-e {CLOCK},task-clock {WORKLOAD} loop {length}")
        # The guest's own clock also runs while the host has something else to do.
        assert 0 < vcpu.value < 1.05 * task.value
        assert vcpu.running_percent == 100
        return vcpu.value

    assert clock(3e8) > 3 * clock(1e6)


def test_the_clock_samples_under_tcg(tcg_guest):
    samples = record(tcg_guest, f"-g -e {CLOCK} -c 1000000 {WORKLOAD} split 5e8")
    shares = percentages(samples)
    assert shares["hot"] > shares["cold"] > 5
    assert_split_has_its_callers(samples)


def test_the_emulators_cycles_are_not_the_guests(tcg_guest):
    assert values(stat(tcg_guest, "-e cycles,instructions true")) == [NOT_SUPPORTED] * 2


def test_the_clock_is_the_time_that_the_vcpu_ran(emulated_guest):
    vcpu, task = values(stat(emulated_guest, f"-e {CLOCK},task-clock {LOOP}"))
    assert vcpu == approx(2e8, rel=0.05)
    assert vcpu == approx(task, rel=0.05)


def test_the_clock_stops_while_the_vcpu_sleeps(emulated_guest):
    [count] = stat(emulated_guest, f"-a -e {CLOCK} sleep 1")
    assert 0 < count.value < 0.1e9
    assert count.running_percent == 100


def test_a_name_without_a_pmu_counts_once(emulated_guest):
    *bare, named = values(stat(emulated_guest, f"-e vcpu_clock,{CLOCK} {LOOP}"))
    assert bare == [approx(named, rel=0.001)]


def test_a_name_without_a_pmu_samples_once(emulated_guest):
    samples = record(emulated_guest, f"-e vcpu_clock -c 1000000 {LOOP}")
    assert len(samples) == approx(200, rel=0.1)


def test_the_clock_joins_a_group_of_hardware_events(emulated_guest):
    result = emulated_guest.run(f"{STAT} -e '{{cycles,vcpu_clock}}' {LOOP}")
    assert "regrouped" not in result.stderr
    cycles, clock = parse_stat(result.stderr)
    assert cycles.running_ns == clock.running_ns
    assert (cycles.value, clock.value) == (approx(2e8, rel=0.05),) * 2


def test_a_sample_of_cycles_reads_the_clock(emulated_guest):
    samples = record(emulated_guest, f"-e '{{cycles,vcpu_clock}}:S' -c 1000000 {LOOP}")
    clock = [sample.period for sample in samples if "vcpu_clock" in sample.event]
    assert len(clock) == approx(200, rel=0.02)
    assert sum(clock) == approx(2e8, rel=0.1)
