# SPDX-License-Identifier: GPL-2.0-or-later
"""What a host can see of its processes."""

import re
from collections import Counter
from contextlib import contextmanager

MAX_SAMPLE_RATE = "/proc/sys/kernel/perf_event_max_sample_rate"


def broker_pids(host):
    """The supervisor, and then its workers."""
    workers = host.run(f"pgrep --parent {host.broker.pid}", check=False).stdout
    return [host.broker.pid, *map(int, workers.split())]


@contextmanager
def stalled_broker(host):
    pids = [str(pid) for pid in broker_pids(host)]
    host.run(["kill", "-STOP", *pids])
    try:
        yield
    finally:
        host.run(["kill", "-CONT", *pids])


def perf_descriptors(host, pid):
    return host.run(["ls", "-l", f"/proc/{pid}/fd"], check=False).stdout.count("[perf_event]")


def perf_rings(host, pid):
    return host.read(f"/proc/{pid}/maps").count(b"[perf_event]")


def heap_kib(host, pid):
    """Includes what a guest has touched of its memory."""
    return int(host.run(["awk", "/^RssAnon/ { print $2 }", f"/proc/{pid}/status"]).stdout)


def descriptors(host, pid):
    """How many there are of each kind. A file's kind is its path."""
    listing = host.run(["find", f"/proc/{pid}/fd", "-type", "l", "-printf", r"%l\n"], check=False)
    return Counter(re.sub(r":\[\d+\]", "", line) for line in listing.stdout.splitlines())
