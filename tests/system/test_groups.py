# SPDX-License-Identifier: GPL-2.0-or-later
"""A group opens if the host can run it beside its pinned events, and only then."""

from contextlib import contextmanager

import host_pmu
import pytest
from perf_tool import NOT_SUPPORTED, STAT, SYSFS, WORKLOAD, distinct_events, parse_stat, stat
from platforms import on
from pytest import approx

pytestmark = on("x86")

LENGTH = 60_000_000
LOOP = f"{WORKLOAD} loop {LENGTH}"
GENERAL = [f"{name}:{mode}" for name in ("branches", "branch-misses") for mode in ("u", "k", "uk")]
CACHES = ("L1-dcache", "dTLB", "iTLB")
LOW = [f"{cache}-{kind}:u" for cache in CACHES for kind in ("loads", "load-misses")]
FIXED = ["instructions:u", "cycles:u", "ref-cycles:u"]


def group(events):
    return f"'{{{','.join(events)}}}'"


def runs(guest, events):
    """True if the group counts all the time, and False if it is refused. Nothing else will do."""
    counts = parse_stat(guest.run(f"{STAT} -e {group(events)} {LOOP}", check=False).stderr)
    if counts[-1].value == NOT_SUPPORTED:
        assert b"too few free counters" in guest.read(f"{SYSFS}/virtio_perf/last_refusal")
        return False
    assert [count.running_percent for count in counts] == [100] * len(events)
    return True


@contextmanager
def without_watchdog(host):
    host.run("sysctl kernel.nmi_watchdog=0")
    try:
        yield
    finally:
        host.run("sysctl kernel.nmi_watchdog=1")


def test_the_hosts_watchdog_keeps_a_counter(emulated_host, emulated_guest):
    five, six = (distinct_events(count, is_x86=True) for count in (5, 6))
    assert runs(emulated_guest, five)
    assert stat(emulated_guest, f"-e {group(five)} {LOOP}")[0].value == approx(LENGTH, rel=0.001)
    assert not runs(emulated_guest, six)
    assert emulated_guest.read(f"{SYSFS}/virtio_perf/slots") == b"5\n"

    with without_watchdog(emulated_host):
        assert runs(emulated_guest, six)
        assert not runs(emulated_guest, distinct_events(7, is_x86=True))
    assert not runs(emulated_guest, six)


def holding(host, events):
    operator = host.start(f"{STAT} -a -e {','.join(events)} sh -c 'echo holding; exec sleep 1000'")
    operator.wait_for_output("holding")
    return operator


def test_only_the_operators_pinned_events_refuse_a_group(emulated_host, emulated_guest):
    four = f"{STAT} -e {group(distinct_events(4, is_x86=True))} true"
    for events, opens in (GENERAL[:3], True), (["branches:D", "branch-misses:D"], False):
        with holding(emulated_host, events):
            last = parse_stat(emulated_guest.run(four, check=False).stderr)[-1]
        assert (last.value != NOT_SUPPORTED) == opens
    assert runs(emulated_guest, distinct_events(5, is_x86=True))


def test_asking_again_and_again_takes_nothing_from_the_operator(emulated_host, emulated_guest):
    ask = f"{STAT} -o /dev/null -e {group(distinct_events(5, is_x86=True))} true"
    often = f"in-guest {emulated_guest.name} bash -c \"for _ in {{1..20}}; do {ask}; done\""
    [count] = stat(emulated_host, f"-a -e cycles {often}")
    assert count.running_percent >= 99


def test_groups_take_turns_whole(emulated_guest):
    first, second = ["instructions:u", "cycles:u", *GENERAL[:1]], GENERAL[1:4]
    arguments = f"--no-scale -e {group(first)},{group(second)} {LOOP}"
    instructions, cycles, *_ = counts = stat(emulated_guest, arguments)
    assert instructions.value == cycles.value
    assert counts[0].running_percent + counts[-1].running_percent == approx(100, abs=1)


@pytest.fixture
def intel_guest(emulated_host, cleanup):
    def start(**settings):
        double = host_pmu.environment(emulated_host, **settings)
        return cleanup(
            emulated_host.start_guest(device_options="broker=", env=double, memory_mib=256)
        )

    return start


@on(also=["x86"])
def test_skylake_has_three_fixed_counters(intel_guest):
    guest = intel_guest(model="skylake")
    full = [*FIXED, *GENERAL[:4]]
    assert runs(guest, full)
    assert not runs(guest, [*full, "cycles:k"])
    assert not runs(guest, ["ref-cycles:u", "ref-cycles:k"])
    apart = stat(guest, f"-e {','.join(full)} {LOOP}")
    assert {count.running_percent for count in apart} == {100}


def test_skylakes_watchdog_takes_the_fixed_counter_of_cycles(intel_guest):
    guest = intel_guest(model="skylake", watchdog=1)
    assert not runs(guest, [*GENERAL[:4], "cycles:u"])
    assert runs(guest, [*GENERAL[:4], "instructions:u"])
    assert runs(guest, [*FIXED, *GENERAL[:3]])


@on(also=["x86"])
def test_icelake_counts_caches_on_four_of_its_counters(intel_guest):
    guest = intel_guest(model="icelake")
    assert runs(guest, [*FIXED, *LOW[:4], *GENERAL[:4]])
    assert not runs(guest, LOW[:5])
    # The double would count both at once, so only the guest can make them take turns.
    counts = stat(guest, f"-e {group(LOW[:3])},{group(LOW[3:])} {LOOP}")
    assert counts[0].running_percent + counts[-1].running_percent == approx(100, abs=1)
