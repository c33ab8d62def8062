# SPDX-License-Identifier: GPL-2.0-or-later
"""rr, which replays a program only if it can stop it at an exact count of branches."""

from perf_tool import WORKLOAD
from platforms import on

POLICY = """
[events]
allow = cycles

[raw rr-branches]
model = AuthenticAMD-25-11
config = 0xd1

[raw rr-locks]
model = AuthenticAMD-25-11
config = 0x825
"""
# The loops make no system call, so only a counter's overflow lets rr switch between them.
RACE = f"for name in a b; do ({WORKLOAD} loop 8e6; echo $name) & done; wait; od -N16 /dev/urandom"


@on("x86", "x86-smp")
def test_a_race_replays(emulated_host, cleanup):
    guest = cleanup(emulated_host.start_guest(policy=POLICY, packages=["rr"]))
    guest.run("sysctl kernel.perf_event_paranoid=1")
    recorded = guest.run(["rr", "record", "-o", "/tmp/trace", "sh", "-c", RACE], user="user").stdout

    assert sorted(recorded.split()[:2]) == ["a", "b"]
    assert "event:`SCHED'" in guest.run("rr dump /tmp/trace").stdout
    # For each of those, rr stops at a breakpoint some 10,000 times.
    replay = guest.run("rr replay --autopilot /tmp/trace", user="user", timeout=900)
    assert replay.stdout == recorded
