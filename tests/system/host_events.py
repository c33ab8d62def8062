# SPDX-License-Identifier: GPL-2.0-or-later
"""Trace the host's events in a guest, and checks that hold on every architecture."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from perf_tool import WORKLOAD, percentages, record, stat, values
from pytest import approx

POLICY = (Path(__file__).parents[2] / "policies/developer.conf").read_text()
TRACEFS = "/sys/kernel/tracing"
EXITS = "virtio_perf/vm_exits/"
HOG = "while :; do :; done"
# The first wake-up brings in any records that were waiting for another event.
SETTLE = "sleep 0.05; sleep 0.05"


@dataclass(frozen=True)
class Event:
    cpu: int
    written_ns: int
    name: str
    text: str

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", self.text)[1]

    def number(self, name):
        return int(self.field(name), 0)

    @property
    def time_ns(self):
        return int(self.field("time").replace(".", ""))


def trace(guest, events, script):
    """What `trace-cmd report` shows of a shell script."""
    options = [word for name in events.split() for word in ("-e", f"virtio_perf:{name}")]
    output = ["-o", "/tmp/trace.dat", "--compression", "none"]
    guest.run(["trace-cmd", "record", *output, *options, "sh", "-c", script])
    report = guest.run("trace-cmd report -t -i /tmp/trace.dat").stdout
    lines = re.findall(r"\[(\d+)\] +\S* +(\d+)\.(\d{9}): (\w+): +(.*)", report)
    return [Event(int(cpu), int(whole + part), *rest) for cpu, whole, part, *rest in lines]


def gaps_with_their_preemptions(host, guest, nanoseconds):
    """Each jump of the clock that a program sees, and the events since the one before."""
    with host.start(HOG):
        watch = f"{WORKLOAD} gaps {nanoseconds} >{TRACEFS}/trace_marker"
        events = trace(guest, "vcpu_preempt", watch)
    found, since = [], []
    for event in events:
        if event.name == "print":
            found.append((event, since))
            since = []
        else:
            since.append(event)
    return found


def check_exit_reasons(guest, reason, function, exits_for_each=1):
    events = trace(guest, "vm_exit", f"{WORKLOAD} exits 320; {SETTLE}")
    places = Counter((it.field("reason"), it.field("ip").split("+")[0]) for it in events)
    assert places[reason, function] == 320 * exits_for_each
    own = ("vperf_write", "vperf_own_exits_start", "vperf_hypercall")
    assert not [place for place in places if place[1].startswith(own)]


def check_exit_profile(guest, function, caller, least_percent):
    samples = record(guest, f"-g -e {EXITS} {WORKLOAD} exits 1600")
    assert percentages(samples)[function] > least_percent
    stacks = [sample.stack for sample in samples if sample.function == function]
    assert sum(caller in stack for stack in stacks) > 0.9 * len(stacks)


def check_exits_by_mode(guest, exits_for_each=1):
    """The kernel makes these exits, and the host's timer interrupts the loop in user mode."""
    events = ",".join(f"{EXITS}{modes}" for modes in ("", "u", "k"))
    command = f"sh -c '{WORKLOAD} exits 1600; {WORKLOAD} loop 2e8'"
    both, user, kernel = values(stat(guest, f"-e '{{{events}}}' {command}"))
    assert user + kernel == both
    assert 10 < user < 1600 * exits_for_each <= kernel


def check_own_exits_are_left_out(guest, exits_for_each=1, period=1):
    """Every read() of a counter is an exit to the device. The other exits show that it counts."""
    others = 1600 * exits_for_each

    def count(command):
        return stat(guest, f"-e {EXITS} {command}")[0].value

    def count_by_samples(command):
        return len(record(guest, f"-c {period} -e {EXITS} {command}")) * period

    for measure in count, count_by_samples:
        # The first run also faults its pages in.
        _, without, with_reads = (
            measure(f"sh -c '{WORKLOAD} exits 1600; {WORKLOAD} reads {reads}'")
            for reads in (1, 1, 2000)
        )
        assert without == approx(others, rel=0.2)
        assert with_reads == approx(without, abs=100 * exits_for_each)
