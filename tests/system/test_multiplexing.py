# SPDX-License-Identifier: GPL-2.0-or-later
"""More events than the host has counters. Its PMU has six, and one more for cycles."""

from perf_tool import NOT_SUPPORTED, STAT, WORKLOAD, distinct_events, parse_stat, stat
from pytest import approx

LENGTH = 2_000_000_000
LOOP = f"{WORKLOAD} loop {LENGTH}"
TOO_MANY = ",".join(distinct_events(12))


def test_scaled_counts_are_right(emulated_guest):
    counts = {count.event: count for count in stat(emulated_guest, f"-e {TOO_MANY} {LOOP}")}
    assert all(20 < count.running_percent < 100 for count in counts.values())
    for event in ("instructions:u", "cycles:u", "instructions:uk", "cycles:uk"):
        assert counts[event].value == approx(LENGTH, rel=0.02), event


def test_members_of_a_group_cover_the_same_time(emulated_guest):
    others = ",".join(distinct_events(12)[2:])
    arguments = f"--no-scale -e '{{instructions:u,cycles:u}},{others}' {LOOP}"
    instructions, cycles, *_ = stat(emulated_guest, arguments)
    assert instructions.running_percent < 90
    assert instructions.running_ns == cycles.running_ns
    assert instructions.value == approx(cycles.value, rel=0.0001)


def test_a_group_that_can_never_fit_fails_at_open(emulated_guest):
    result = emulated_guest.run(f"{STAT} -e '{{{TOO_MANY}}}' true", check=False)
    counts = parse_stat(result.stderr)
    assert counts[-1].value == NOT_SUPPORTED
    assert not any(isinstance(count.value, float) for count in counts)


def test_a_weak_group_that_can_never_fit_is_split(emulated_guest):
    instructions, *_ = stat(emulated_guest, f"-e '{{{TOO_MANY}}}:W' {LOOP}")
    assert instructions.value == approx(LENGTH, rel=0.03)


def test_a_pinned_event_is_never_rotated_out(emulated_guest):
    others = ",".join(distinct_events(12)[1:])
    pinned, *rest = stat(emulated_guest, f"-e instructions:uD,{others} {LOOP}")
    assert (pinned.value, pinned.running_percent) == (approx(LENGTH, rel=0.0001), 100)
    assert any(count.running_percent < 100 for count in rest)
