# SPDX-License-Identifier: GPL-2.0-or-later
"""The two architectures, under each of the names that tools give them."""

from __future__ import annotations

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Arch:
    name: str
    debian: str
    gnu: str
    linux: str
    conda: str

    @property
    def triplet(self) -> str:
        return f"{self.gnu}-linux-gnu"

    @property
    def is_native(self) -> bool:
        return platform.machine() == self.gnu


X86_64 = Arch(name="x86-64", debian="amd64", gnu="x86_64", linux="x86", conda="linux-64")
ARM64 = Arch(name="arm64", debian="arm64", gnu="aarch64", linux="arm64", conda="linux-aarch64")
ARCHES = {arch.name: arch for arch in (X86_64, ARM64)}
NATIVE, FOREIGN = (ARM64, X86_64) if ARM64.is_native else (X86_64, ARM64)
