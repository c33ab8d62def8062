# SPDX-License-Identifier: GPL-2.0-or-later
"""./dev demo: stock perf on a real program, inside a guest."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ..hosts import start_host

HOST_DESCRIPTIONS = {
    "kvm": "this machine's own KVM and hardware counters",
    "emulated": (
        "an emulated arm64 machine with a PMU, running Linux and KVM.\n"
        "      It counts instructions exactly; each takes one cycle and one nanosecond."
    ),
}
GUEST_DESCRIPTIONS = {
    "virtio": "no PMU of its own, and a virtio-perf device",
    "vpmu": "KVM's emulated PMU",
}
COMMANDS = (
    "perf stat -e cycles,instructions,instructions:u,instructions:k xz -k bash",
    "perf record xz -kf bash",
    "perf report --stdio --sort comm,dso",
)
# What perf report prints that is not about the profile.
HINTS = ("# To display", "# (")


def _has_kvm_and_pmu() -> bool:
    pmus = Path("/sys/bus/event_source/devices")
    counts_instructions = any(
        any(pmus.glob(pattern)) for pattern in ("cpu*/events/instructions", "*/events/inst_retired")
    )
    return counts_instructions and os.access("/dev/kvm", os.R_OK | os.W_OK)


def main(arguments: argparse.Namespace) -> int:
    kind = arguments.host or ("kvm" if _has_kvm_and_pmu() else "emulated")
    print(f"Host: {HOST_DESCRIPTIONS[kind]}", flush=True)
    with start_host(kind) as host:
        guest = host.start_guest(pmu=arguments.pmu)
        print(f"Guest: Debian 13 under KVM, with {GUEST_DESCRIPTIONS[arguments.pmu]}.")
        guest.run("cp /usr/bin/bash . && xz --version")
        for command in COMMANDS:
            print(f"\nguest# {command}", flush=True)
            output = guest.run(f"{command} 2>&1").stdout
            lines = [line.rstrip() for line in output.splitlines() if line.strip("# ")]
            print(*(line for line in lines if not line.startswith(HINTS)), sep="\n", flush=True)
    return 0
