# SPDX-License-Identifier: GPL-2.0-or-later
"""How much memory a QEMU uses, leaving out what its allocator only keeps."""

import re
import uuid
from pathlib import Path

from rig import programs


class MemoryGauge:
    """Start one guest with `env=gauge.environment`."""

    def __init__(self, host):
        root = Path("/") if host.vm else programs.installed(host.arch)
        library = (root / programs.HOST_PMU_DOUBLE).with_name("trim-memory.so")
        self._host = host
        self._fifo = f"{host.run_directory}/trim-{uuid.uuid4()}"
        host.run(["mkfifo", self._fifo])
        self.environment = {"LD_PRELOAD": str(library), "TRIM_MEMORY_FIFO": self._fifo}

    def kib(self, guest, guest_mib):
        """Resident and anonymous, outside the guest's RAM."""
        self._host.run(["cat", self._fifo])
        text = self._host.read(f"/proc/{guest.qemu_pid}/smaps").decode()
        sizes = re.findall(r"^Size: +(\d+) kB.*?^Anonymous: +(\d+) kB", text, re.M | re.S)
        return sum(int(used) for size, used in sizes if int(size) < guest_mib * 1024)
