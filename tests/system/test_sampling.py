# SPDX-License-Identifier: GPL-2.0-or-later
"""Profiles of programs whose profile is known."""

from statistics import median

import pytest
from host_view import MAX_SAMPLE_RATE
from perf_tool import (
    DATA,
    RECORD,
    WORKLOAD,
    assert_split_has_its_callers,
    parse_report,
    percentages,
    read_samples,
    record,
)
from platforms import arm64_then_x86, everywhere
from pytest import approx

pytestmark = everywhere

SPLIT = f"{WORKLOAD} split 1.5e8"


def assert_three_to_one(shares):
    assert (shares["hot"], shares["cold"]) == (approx(75, abs=3), approx(25, abs=3))


def test_bare_perf_record(emulated_guest):
    report = emulated_guest.run(f"cd /tmp; perf record {SPLIT}; perf report --stdio").stdout
    # perf asks for the highest precision, and falls back by itself.
    assert "of event 'cycles:P'" in report
    assert "Total Lost Samples: 0" in report
    assert_three_to_one(parse_report(report))


def test_callers_by_frame_pointer(emulated_guest):
    samples = record(emulated_guest, f"-g {SPLIT}")
    assert_three_to_one(percentages(samples))
    assert_split_has_its_callers(samples)


@arm64_then_x86
def test_callers_by_dwarf(emulated_guest):
    arguments = f"--call-graph dwarf,1024 -e instructions:u -c 1000000 {WORKLOAD} split 5e7"
    assert_split_has_its_callers(record(emulated_guest, arguments))


def test_kernel_samples_have_kernel_and_user_callers(emulated_guest):
    samples = record(emulated_guest, f"-g -e instructions:k -c 20011 {WORKLOAD} exits 8000")
    stacks = [sample.stack for sample in samples if sample.function == "pci_read_config"]
    assert stacks
    assert all("vfs_read" in stack and "main" in stack for stack in stacks)


@arm64_then_x86
def test_perf_top(emulated_guest):
    # It ends when its input does.
    with emulated_guest.start("sleep 1000 | stdbuf -oL perf top --stdio -d 1 -E 20") as top:
        # perf top drops the samples that it is late for, as while it loads the kernel's symbols.
        top.wait_for_output("[k]")
        emulated_guest.run(f"for _ in $(seq 10); do {WORKLOAD} split 3e7; done")
        enough = top.stdout.count("PerfTop") + 3
        emulated_guest.wait_until(lambda: top.stdout.count("PerfTop") >= enough, "perf top")
        screen = top.stdout.split("PerfTop")[enough - 1]
    shares = parse_report(screen)
    assert "cycles" in screen
    # perf top shows its own work too.
    assert 100 * shares["hot"] / (shares["hot"] + shares["cold"]) == approx(75, abs=3)


@pytest.mark.parametrize(
    ("event", "period"),
    [("instructions:u", 100_000), ("cycles:u", 100_000), ("instructions:u", 5_000_000)],
)
def test_one_sample_for_each_period(emulated_guest, event, period):
    samples = record(emulated_guest, f"-e {event} -c {period} {WORKLOAD} loop {300 * period}")
    assert len(samples) == approx(300, rel=0.01)
    assert percentages(samples)["loop"] > 99


def test_a_period_counts_only_its_own_task(emulated_guest):
    # Two tasks take turns, and no time slice is as long as the period. Each has its own
    # perf, since Linux lets the tasks of one trade their events, with what is left of a period.
    files = ["/tmp/first.data", "/tmp/second.data"]
    half = f"-e instructions:u -c 10000000 {WORKLOAD} loop 2.05e8"
    emulated_guest.run("".join(f"{RECORD} -o {file} {half} & " for file in files) + "wait")
    for file in files:
        assert [sample.function for sample in read_samples(emulated_guest, file)] == ["loop"] * 20


def samples_per_second(guest, options):
    """Without the first samples, by which the kernel finds the right period on any PMU."""
    guest.run(f"{RECORD} -o {DATA} {options} {WORKLOAD} loop 1e8")
    times = guest.run(f"perf script -i {DATA} -F time").stdout.replace(":", "").split()
    times = [float(time) for time in times[20:]]
    return (len(times) - 1) / (times[-1] - times[0])


@arm64_then_x86
@pytest.mark.parametrize(("frequency", "stacks"), [(4000, ""), (10_000, ""), (4000, "-g")])
def test_a_frequency_is_kept(emulated_guest, frequency, stacks):
    rate = samples_per_second(emulated_guest, f"-F {frequency} {stacks}")
    assert rate == approx(frequency, rel=0.1)


@arm64_then_x86
def test_a_frequency_is_kept_where_the_host_throttles(emulated_host, emulated_guest):
    before = emulated_host.read(MAX_SAMPLE_RATE)
    emulated_host.run(f"echo 2000 >{MAX_SAMPLE_RATE}")
    try:
        assert 1500 < samples_per_second(emulated_guest, "-F 4000") < 4400
    finally:
        emulated_host.run(f"echo {int(before)} >{MAX_SAMPLE_RATE}")


@arm64_then_x86
def test_the_periods_of_a_frequency_add_up(emulated_guest):
    samples = record(emulated_guest, f"-e cycles:u -F 1000 {WORKLOAD} loop 2e8")
    # The kernel starts from a short period, and takes some samples to find the right one.
    assert median(sample.period for sample in samples) == approx(1_000_000, rel=0.1)
    assert sum(sample.period for sample in samples) == approx(2e8, rel=0.02)


def test_the_hosts_sample_rate_is_unchanged(emulated_host, emulated_guest):
    """Linux lowers it for everybody if the PMU's interrupts take long."""
    before = emulated_host.read(MAX_SAMPLE_RATE)
    loop = f"{WORKLOAD} loop 2e7"
    for events in ("instructions:u -c 1000", "instructions,cycles,instructions:k -c 50000"):
        emulated_guest.run(f"{RECORD} -o /dev/null -e {events} {loop}")
    # Events that share a counter cannot be batched.
    inner = f"{RECORD} -o /dev/null -e instructions:k -c 70000 {WORKLOAD} exits 2000"
    emulated_guest.run(f"{RECORD} -o /dev/null -e instructions:k -c 50000 {inner}")
    assert emulated_host.read(MAX_SAMPLE_RATE) == before


def test_a_leader_samples_its_group(emulated_guest):
    samples = record(emulated_guest, f"-e '{{cycles:u,instructions:u}}:S' -c 1000000 {SPLIT}")
    members = [sample for sample in samples if sample.event.startswith("instructions")]
    assert len(members) == approx(150, rel=0.01)
    assert [sample.period for sample in members] == [approx(1_000_000, rel=0.01)] * len(members)
    assert_three_to_one(percentages(members))


def test_precision_that_is_insisted_on_is_refused(emulated_guest):
    result = emulated_guest.run(f"{RECORD} -o /dev/null -e cycles:pp true", check=False)
    assert result.status != 0
    assert "doesn't support" in result.stderr
