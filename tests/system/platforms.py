# SPDX-License-Identifier: GPL-2.0-or-later
"""The emulated hosts that a test can run on, and the marks that choose among them."""

from dataclasses import dataclass

import pytest

from rig.hosts import start_host


@dataclass(frozen=True)
class Platform:
    arch: str
    # Of the host, and of each guest.
    cpus: int

    @property
    def is_x86(self):
        return self.arch == "x86-64"

    @property
    def slots(self):
        """Each PMU has six general counters. On x86 the host's NMI watchdog keeps one."""
        return 5 if self.is_x86 else 6

    def start_host(self, **options):
        host = start_host("emulated", arch=self.arch, cpus=self.cpus, **options)
        host.guest_vcpus = self.cpus
        return host


PLATFORMS = {
    "arm64": Platform("arm64", 1),
    "arm64-smp": Platform("arm64", 2),
    "x86": Platform("x86-64", 1),
    "x86-smp": Platform("x86-64", 2),
}

# A test runs on these hosts in CI, and on those in `also` in the suite "platforms".
on = pytest.mark.platforms
on_both_hosts = on("arm64", "x86")
everywhere = on("arm64", "x86", also=["x86-smp"])
arm64_then_x86 = on("arm64", also=["x86", "x86-smp"])
