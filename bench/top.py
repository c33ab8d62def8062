# SPDX-License-Identifier: GPL-2.0-or-later
"""What "virtio-perf top" costs beside many guests, on the emulated host."""

from __future__ import annotations

import os
import select
import termios

from rig.hosts import Host, start_host

GUESTS = 200
SECONDS = 6
# Ten times a second, each of a guest's two vCPUs and its I/O thread wake and run briefly.
GUEST = "/usr/lib/virtio-perf-tests/qemu-system-simulated -smp 2 -vcpu-load 100 -io-load 50"
STATISTICS = "/proc/sys/kernel/bpf_stats_enabled"
# Nanoseconds: the host's, top's own, and those of its BPF programs.
CLOCKS = """
    date +%s%N
    cat $top/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f\\n", sum }'
    cat $top/fdinfo/* | awk '/^run_time_ns/ { sum += $2 } END { printf "%.0f\\n", sum }'
"""
TITLES = {
    "process": f"top on {GUESTS} guests",
    "kernel": f"Its BPF programs, at {GUESTS * 30:,} wake-ups a second",
}


def _watch(host: Host, screen: int) -> dict[str, float]:
    shown = bytearray()

    def read() -> bytearray:
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 65536))
        return shown

    host.wait_until(lambda: f"{GUESTS} guests".encode() in read(), "top's first table")
    script = f"top=/proc/$(pgrep -x virtio-perf); echo 1 >{STATISTICS}; sleep 1"
    with host.start(f"{script}{CLOCKS}sleep {SECONDS}{CLOCKS}") as probe:
        host.wait_until(lambda: bool(read()) and not probe.running, "the measurement", 1800)
        clocks = [int(word) for word in probe.wait().stdout.split()]
    elapsed, process, kernel = (clocks[index + 3] - clocks[index] for index in range(3))
    return {"process": 100 * process / elapsed, "kernel": 100 * kernel / elapsed}


def measure() -> dict[str, float]:
    """Percentages of a core that runs one instruction in a nanosecond."""
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (50, 160))
    with start_host("emulated", broker=False) as host:
        guests = host.start(f"for n in $(seq {GUESTS}); do {GUEST} -name guest$n & done; wait")
        host.wait_until(lambda: guests.stdout.count("ready") == GUESTS, "the guests", 1800)
        top = host.spawn(["env", "TERM=xterm", "virtio-perf", "top"], terminal, terminal, terminal)
        try:
            return _watch(host, screen)
        finally:
            top.kill()
            guests.kill()


def as_table(costs: dict[str, float]) -> str:
    lines = [f"{TITLES[name]:<48}{percent:6.2f}%" for name, percent in costs.items()]
    return "\n".join([*lines, "\nOf an emulated core that runs 10^9 instructions a second."])
