# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-perf trace and trace-cmd, beside a ring buffer that nobody reads.

The peer should be trace-cmd agent, but that of Debian 13 (3.3.1) reads its
request after freeing it, and never starts. trace-cmd record has the same
reader.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from rig.hosts import Host, start_host
from rig.machine import Machine, Process
from rig.steps import RigError, say
from rig.vm import Vm

EVENTS = 10**6
# In the ring buffer, with its header.
EVENT_SIZE = 44
EVENT = "syscalls:sys_enter_lseek"
BUFFER_KB = "4096"
TRACEFS = "/sys/kernel/tracing"
OUTPUT = "/tmp/traces"
ENABLE = f"{TRACEFS}/events/{EVENT.replace(':', '/')}/enable"
SIZE_BUFFER = f"echo {BUFFER_KB} >{TRACEFS}/buffer_size_kb"


@dataclass
class Tracer:
    name: str
    events_per_second: float
    # Added to each event: elapsed nanoseconds, and the guest's own instructions.
    cost: float
    guest_instructions: float
    lost: int
    # Of the guest's samples, the percentage in any process but the traced one.
    reader_share: float


@dataclass
class Figures:
    tracers: list[Tracer]
    # The peaks of the tool and of the agent's session, by the number of events.
    memory_kib: dict[int, tuple[int, int]]


def _seeks(count: int) -> list[str]:
    return f"virtio-perf-bench command 0 1 virtio-perf-workload seeks {count}".split()


def _run(guest: Vm) -> tuple[int, int]:
    """Nanoseconds and instructions."""
    result = guest.run(["perf", "stat", "-x,", "-a", "-e", "instructions", *_seeks(EVENTS)])
    nanoseconds = re.findall(r"nanoseconds=(\d+)", result.stdout)[0]
    return int(nanoseconds), int(result.stderr.split(",")[0])


def _reader_share(guest: Vm) -> float:
    record = "perf record -a -e instructions -c 100003 --no-buildid --no-bpf-event -o /tmp/p"
    guest.run([*record.split(), *_seeks(EVENTS // 4)])
    listing = guest.run("perf script -i /tmp/p -F comm").stdout.split()
    ours = [name for name in listing if not name.startswith(("perf", "virtio-perf-ben"))]
    return 100 - 100 * ours.count("virtio-perf-wor") / len(ours)


def _await_tracing(guest: Vm) -> None:
    guest.run(f"while grep -q 0 {TRACEFS}/tracing_on {ENABLE}; do sleep 0.5; done")


def _check_size(machine: Machine, events: int) -> None:
    size = int(machine.run(f"cat {OUTPUT}/* | wc -c; rm {OUTPUT}/*").stdout)
    if size < events * EVENT_SIZE:
        raise RigError(f"{size} bytes cannot hold {events} events")


@contextmanager
def _ring_buffer(_host: Host, guest: Vm) -> Iterator[str | None]:
    guest.run(f"{SIZE_BUFFER}; echo 1 >{ENABLE}")
    yield None
    guest.run(f"echo 0 >{ENABLE}; echo >{TRACEFS}/trace")


@contextmanager
def _start_trace(host: Host, guest: Vm) -> Iterator[Process]:
    options = ["-e", EVENT, "-b", BUFFER_KB, "-o", f"{OUTPUT}/trace.dat"]
    with host.start(["virtio-perf", "trace", *options, f"pid:{guest.qemu_pid}"]) as tool:
        tool.wait_for_output("tracing;")
        yield tool
        tool.signal(signal.SIGINT)
        tool.wait()


@contextmanager
def _virtio_perf(host: Host, guest: Vm) -> Iterator[str | None]:
    with _start_trace(host, guest):
        yield f"{TRACEFS}/instances/*"
    _check_size(host, EVENTS)


@contextmanager
def _trace_cmd(_host: Host, guest: Vm) -> Iterator[str | None]:
    guest.run(f"mkdir -p {OUTPUT}; {SIZE_BUFFER}")
    with guest.start(["trace-cmd", "record", "-o", f"{OUTPUT}/trace.dat", "-e", EVENT]):
        _await_tracing(guest)
        yield TRACEFS
        _check_size(guest, EVENTS)


# Each gives the directory of the ring buffer that it reads.
TRACERS: dict[str, Callable[[Host, Vm], AbstractContextManager[str | None]]] = {
    "ring buffer alone": _ring_buffer,
    "virtio-perf trace": _virtio_perf,
    "trace-cmd record": _trace_cmd,
}


def _measure(host: Host, guest: Vm, name: str, untraced: tuple[int, int]) -> Tracer:
    say(f"measuring {name}")
    lost = 0
    with TRACERS[name](host, guest) as directory:
        nanoseconds, instructions = _run(guest)
        if directory:
            stats = guest.run(f"cat {directory}/per_cpu/cpu0/stats").stdout
            lost = sum(map(int, re.findall(r"(?:overrun|dropped events): (\d+)", stats)))
        share = _reader_share(guest)
    return Tracer(
        name,
        events_per_second=(EVENTS - lost) / nanoseconds * 1e9,
        cost=(nanoseconds - untraced[0]) / EVENTS,
        guest_instructions=(instructions - untraced[1]) / EVENTS,
        lost=lost,
        reader_share=share,
    )


def _peak_memory(host: Host, guest: Vm) -> dict[int, tuple[int, int]]:
    say("measuring the memory of virtio-perf trace")
    peak = "awk '/VmHWM/ {{ print $2 }}' /proc/{}/status"
    session = "$(pgrep -P $(cat /run/agent.pid))"
    peaks, done = {}, 0
    with _start_trace(host, guest) as tool:
        for total in (EVENTS // 10, EVENTS):
            guest.run(_seeks(total - done))
            done = total
            peaks[total] = (
                int(host.run(peak.format(tool.pid)).stdout),
                int(guest.run(peak.format(session)).stdout),
            )
    _check_size(host, EVENTS)
    return peaks


def measure() -> Figures:
    """Always on the emulated host, where trace-cmd may take over ftrace."""
    with start_host("emulated") as host:
        host.run(["mkdir", OUTPUT])
        guest = host.start_guest(agent=True)
        guest.run(_seeks(1))
        untraced = _run(guest)
        memory = _peak_memory(host, guest)
        return Figures([_measure(host, guest, name, untraced) for name in TRACERS], memory)


def as_table(figures: Figures) -> str:
    line = "  {:<20}{:>12}{:>14}{:>14}{:>10}{:>18}"
    lines = [
        f"Tracing {EVENTS:,} system calls, in emulated instructions (a second is 10^9 of them).",
        line.format("", "events/s", "added: all", "in the guest", "lost", "reader's samples"),
    ]
    for tracer in figures.tracers:
        counts = (tracer.events_per_second, tracer.cost, tracer.guest_instructions, tracer.lost)
        columns = [f"{count:,.0f}" for count in counts]
        lines.append(line.format(tracer.name, *columns, f"{tracer.reader_share:.1f}%"))
    for events, (tool, agent) in figures.memory_kib.items():
        lines.append(f"  Peak KiB after {events:,} events: tool {tool:,}, agent {agent:,}")
    return "\n".join(lines)
