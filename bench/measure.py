# SPDX-License-Identifier: GPL-2.0-or-later
"""Measure one row on one machine."""

from __future__ import annotations

import re
import statistics
from dataclasses import dataclass
from functools import cached_property

from rig.hosts import Host
from rig.machine import Machine, Result
from rig.steps import RigError
from rig.vm import Vm

from .rows import Row

RUNS = 3
STAT_EVENTS = ("cycles", "instructions")
RECORD_FILE = "/tmp/bench.data"
# These shorten perf's own start and end, which are not measured.
QUICK_RECORD = ("--no-buildid", "--no-buildid-cache", "--no-bpf-event", "--synth=no")
# Real hardware is fast and noisy, so it does more of everything.
REAL_TIME_SCALE = 20


@dataclass
class Cost:
    """What one operation adds, in nanoseconds: on the emulated host, instructions."""

    median: float
    worst: float
    # The same work without events, for each operation.
    baseline: float
    operations: int
    exits: float | None = None
    user_exits: float | None = None
    # Of perf record: how many events it had, and how many samples they gave.
    events: int | None = None
    samples: int | None = None


def figures(result: Result) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", result.stdout)}


class Subject:
    """A host, or one of its guests."""

    def __init__(self, host: Host, guest: Vm | None) -> None:
        self._host = host
        self._guest = guest
        self._machine: Machine = guest or host
        self._scale = REAL_TIME_SCALE if host.kind == "kvm" else 1

    @cached_property
    def _slot_events(self) -> list[str]:
        return self._machine.run(["virtio-perf-bench", "slots"]).stdout.split()

    def _words(self, row: Row, with_events: bool) -> list[str]:
        events = row.events if with_events else 0
        words = ["virtio-perf-bench", row.workload, str(events), str(row.size * self._scale)]
        words += row.command.split()
        if with_events and row.under == "stat":
            return ["perf", "stat", "-x,", "-e", ",".join(STAT_EVENTS), "--", *words]
        if with_events and row.under == "record":
            options = ["-F1000", "-a", "-o", RECORD_FILE, *QUICK_RECORD]
            return ["perf", "record", *options, "-e", ",".join(self._slot_events), "--", *words]
        return words

    def _time(self, row: Row, with_events: bool) -> dict[str, int]:
        result = self._machine.run(self._words(row, with_events))
        found = figures(result)
        if "nanoseconds" not in found:
            raise RigError(f"the workload failed: {result.stderr}")
        if with_events and row.under == "stat":
            _verify_counts(result.stderr)
        if with_events and row.under == "record":
            found["samples"] = self._count_samples(found["nanoseconds"])
        return found

    def _count_samples(self, nanoseconds: int) -> int:
        listing = self._machine.run(["perf", "report", "--stats", "-i", RECORD_FILE]).stdout
        total, *each = map(int, re.findall(r"SAMPLE events: +(\d+)", listing) or [0])
        # An event of the kernel alone may fall short of 1,000 a second; the others may not.
        if len(each) < len(self._slot_events) or total < len(each) / 2 * nanoseconds / 1e6:
            raise RigError(f"perf record took {each} samples in {nanoseconds // 10**6} ms")
        return total

    def cost(self, row: Row) -> Cost:
        # Both kernels go on cleaning up for a second after the last row's events close.
        self._machine.run(["sleep", "2"])
        if row.workload == "command":
            # Brings the command's files into memory.
            self._time(row, with_events=False)
        baseline = statistics.median(
            self._time(row, with_events=False)["nanoseconds"] for _ in range(RUNS)
        )
        runs = [self._time(row, with_events=True) for _ in range(RUNS)]
        added = [(run["nanoseconds"] - baseline) / run["operations"] for run in runs]
        operations = statistics.median_low(run["operations"] for run in runs)
        cost = Cost(statistics.median(added), max(added), baseline / operations, operations)
        if row.under == "record":
            cost.events = len(self._slot_events)
            cost.samples = statistics.median_low(run["samples"] for run in runs)
        return cost

    def add_exits(self, row: Row, cost: Cost) -> None:
        """A pass of its own, since the host's tracepoints cost instructions too."""
        if not self._guest:
            return
        counter = ["virtio-perf-bench-exits", str(self._guest.qemu_pid)]
        counter += ["in-guest", self._guest.name, "env", "BENCH_MARKS=1"]
        without, with_events = (
            figures(self._host.run([*counter, *self._words(row, events)]))
            for events in (False, True)
        )
        cost.exits, cost.user_exits = (
            (with_events[name] - without[name]) / with_events["operations"]
            for name in ("exits", "user_exits")
        )


def _verify_counts(report: str) -> None:
    for event in STAT_EVENTS:
        found = re.search(rf"^[1-9]\d*,,\S*{event}\S*?,\d+,([\d.]+)", report, re.MULTILINE)
        if not found or float(found[1]) < 98:
            raise RigError(f"perf stat did not count {event} throughout:\n{report}")
