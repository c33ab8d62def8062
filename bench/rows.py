# SPDX-License-Identifier: GPL-2.0-or-later
"""The operations that are measured."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    # How many times cheaper than the vPMU virtio-perf aims to be.
    goal: float
    # These three and the command are the arguments of virtio-perf-bench.
    workload: str
    events: int
    size: int
    command: str = ""
    # The perf command that supplies the events, if the workload opens none.
    under: Literal["stat", "record"] | None = None


ROWS = (
    Row("switch-1", "Task switch out and in, 1 counter", 6, "switch", 1, 500),
    Row("switch-4", "Task switch out and in, 4 counters", 11, "switch", 4, 500),
    Row(
        "switch-threads",
        "Task switch among 500 threads, each with a fixed-period sampling event",
        goal=1.5,
        workload="switch-threads",
        events=1,
        size=1000,
        command="500",
    ),
    Row("read-1", "read(), 1 event", 1, "read", 1, 2000),
    Row("read-4", "read(), group of 4", 2, "read", 4, 2000),
    Row("sample", "Sample without a stack", 5, "sample", 1, 400),
    Row("sample-callchain", "Sample with a call chain", 2, "sample-callchain", 1, 400),
    Row(
        "sample-signal",
        "Sample, then RESET and REFRESH from a signal handler",
        goal=2,
        workload="sample-signal",
        events=1,
        size=200,
    ),
    Row("rotate", "Multiplexing rotation, 10 events", 5, "rotate", 10, 60),
    Row("fork", "Fork and exit under perf stat", 3, "fork", 0, 100, under="stat"),
    Row(
        "stat-messaging",
        "perf stat on a run of perf bench sched messaging",
        goal=8,
        workload="command",
        events=0,
        size=2,
        command="perf bench sched messaging --group 1 --nr_loops 20",
        under="stat",
    ),
    Row(
        "record-xz",
        "perf record -F 1000 -a on a run of xz, an event in every slot",
        goal=4,
        workload="command",
        events=0,
        size=1,
        command="xz -c /usr/bin/dash",
        under="record",
    ),
)
