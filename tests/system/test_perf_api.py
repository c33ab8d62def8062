# SPDX-License-Identifier: GPL-2.0-or-later
"""perf_event_open() and its ioctls. The scenarios are in programs/api.c."""

import errno

import pytest
from platforms import on_both_hosts
from pytest import approx

UNIT = 1_000_000
# The client's own instructions between its loops: printing, and signal handlers.
OVERHEAD = 10_000


def run(guest, scenario):
    lines = guest.run(["virtio-perf-api", scenario]).stdout.splitlines()
    return {name: int(value) for name, value in map(str.split, lines)}


def units(count):
    return approx(count * UNIT, abs=OVERHEAD)


def test_enable_disable_and_reset(emulated_guest):
    assert run(emulated_guest, "enable-disable-reset") == {
        "before_enable": 0,
        "after_disable": units(2),
        "while_enabled_again": units(5),
        "after_reset": units(1),
    }


def test_equal_events_are_independent(emulated_guest):
    assert run(emulated_guest, "equal-events") == {"first": units(4), "second": units(14)}


def test_a_new_period_applies_at_once(emulated_guest):
    seen = run(emulated_guest, "change-period")
    assert seen["samples_before"] == 20
    # Native PMUs may overflow once more when the period changes.
    assert seen["samples_after"] in (10, 11)


def test_each_overflow_signals(emulated_guest):
    assert run(emulated_guest, "overflow-signals") == {
        "count": units(20.5),
        "signals": 20,
        "hangups": 0,
        "count_at_last_signal": units(20),
    }


def test_each_overflow_traps(emulated_guest):
    seen = run(emulated_guest, "sigtrap")
    assert (seen["signals"], seen["count_at_last_signal"]) == (20, units(20))


def test_refresh_stops_the_event_after_its_overflows(emulated_guest):
    seen = run(emulated_guest, "refresh")
    assert (seen["signals"], seen["hangups"], seen["count"]) == (6, 2, units(6))


def test_a_one_shot_sample_leaves_the_counter_counting(emulated_guest):
    assert run(emulated_guest, "one-shot") == {
        "count": units(20),
        "signals": 1,
        "hangups": 0,
        "count_at_last_signal": units(3),
        "samples": 1,
    }


@on_both_hosts
@pytest.mark.parametrize(
    ("scenario", "counts", "periods"),
    [
        ("sampled-group", [1, 2, 3], [1, 1, 1]),
        ("sampled-group-refresh", [1, 2, 3, 4], [1, 1, 1, 1]),
        ("sampled-group-period", [1, 3.5, 5.5], [1, 2, 2]),
    ],
)
def test_the_counts_inside_samples(emulated_guest, scenario, counts, periods):
    expected = {"samples": len(counts), "wrong_fields": 0}
    for number, (count, period) in enumerate(zip(counts, periods, strict=True), 1):
        expected[f"leader_{number}"] = expected[f"member_{number}"] = units(count)
        expected[f"period_{number}"] = period * UNIT
    assert run(emulated_guest, scenario) == expected


def test_enable_on_exec(emulated_guest):
    assert run(emulated_guest, "enable-on-exec")["count"] == approx(20 * UNIT, rel=0.002)


def test_a_group_grows_until_it_could_never_fit(emulated_guest):
    seen = run(emulated_guest, "largest-group")
    assert seen["errno"] == errno.EINVAL
    assert seen["members"] in (6, 7)
    assert seen["count"] == units(20)


def test_features_of_real_hardware_are_refused(emulated_guest):
    assert run(emulated_guest, "hardware-features") == {
        "precise_errno": errno.EOPNOTSUPP,
        "branch_stack_errno": errno.EOPNOTSUPP,
        "cap_user_rdpmc": 0,
    }
