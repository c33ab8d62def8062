# SPDX-License-Identifier: GPL-2.0-or-later
"""What a host can see of its processes."""

import re
from collections import Counter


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
