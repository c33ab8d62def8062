# SPDX-License-Identifier: GPL-2.0-or-later
"""Samples without a stack wait in a batch, and still say when and whose they were."""

from itertools import pairwise

import pytest
from perf_tool import DATA, RECORD, WORKLOAD
from platforms import everywhere
from pytest import approx

pytestmark = everywhere

PERIOD = 200_000
EVENT = f"-e instructions:u -c {PERIOD}"


def script(guest, fields):
    result = guest.run(f"perf script -i {DATA} --ns -F {fields}")
    assert "out of order" not in result.stderr
    return [line.split() for line in result.stdout.splitlines()]


def interrupts(guest):
    lines = guest.read("/proc/interrupts").decode().splitlines()
    cpus = len(lines[0].split())
    rows = [line.split() for line in lines if line.endswith("eventq")]
    return sum(int(count) for row in rows for count in row[1 : 1 + cpus])


def device_samples(guest):
    return guest.qmp("query-virtio-perf")["totals"]["samples"]


def test_few_interrupts_and_each_sample_has_its_own_time(emulated_guest):
    before = interrupts(emulated_guest), device_samples(emulated_guest)
    emulated_guest.run(f"{RECORD} -o {DATA} {EVENT} {WORKLOAD} loop {500 * PERIOD}")
    times = [float(time[:-1]) * 1e9 for (time,) in script(emulated_guest, "time")]

    assert len(times) == approx(500, abs=2)
    # No more than 64 in a row may come without one.
    assert 500 // 65 <= interrupts(emulated_guest) - before[0] < 50
    assert device_samples(emulated_guest) - before[1] == approx(500, abs=10)
    # An instruction takes a nanosecond, and the host and the guest's kernel add a few.
    gaps = sorted(later - earlier for earlier, later in pairwise(times))
    assert gaps[5] > PERIOD
    assert gaps[len(gaps) * 3 // 4] < 1.2 * PERIOD


@pytest.mark.parametrize("scope", ["", "-a"])
def test_samples_keep_their_task_and_mapping(emulated_guest, scope):
    """Each shell and each program runs for less than the time between two ticks."""
    emulated_guest.run(f"for name in one two; do cp $(which {WORKLOAD}) /tmp/$name; done")
    busy = "for ((i = 0; i < 100; i++)); do :; done"
    once = f"({busy}; exec /tmp/one loop {10 * PERIOD}); /tmp/two split {15 * PERIOD}"
    command = f"bash -c 'for _ in {{1..8}}; do {once}; done'"
    before = interrupts(emulated_guest)
    emulated_guest.run(f"{RECORD} -o {DATA} {scope} {EVENT} {command}")
    samples = script(emulated_guest, "comm,ip,sym,dso")

    def of(comm):
        return [(sample[2], sample[-1]) for sample in samples if sample[0] == comm]

    assert interrupts(emulated_guest) - before < len(samples) / 2
    assert {dso for _, dso in of("one")} == {"(/tmp/one)"}
    assert {dso for _, dso in of("two")} == {"(/tmp/two)"}
    assert of("one").count(("loop", "(/tmp/one)")) == approx(80, abs=8)
    assert sum(function in ("hot", "cold") for function, _ in of("two")) == approx(120, abs=8)
    assert of("bash")
    assert all("/usr/" in dso for _, dso in of("bash"))


def test_a_stack_is_never_batched(emulated_guest):
    before = interrupts(emulated_guest)
    emulated_guest.run(f"{RECORD} -o {DATA} -g {EVENT} {WORKLOAD} loop {50 * PERIOD}")
    assert interrupts(emulated_guest) - before >= 50
