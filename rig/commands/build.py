# SPDX-License-Identifier: GPL-2.0-or-later
"""./dev build: compile, without starting anything."""

from __future__ import annotations

import argparse

from .. import kernel, programs, qemu
from ..arch import ARCHES
from ..options import DEFAULT_KERNEL, TARGETS


def main(arguments: argparse.Namespace) -> int:
    targets = [arguments.target] if arguments.target else TARGETS
    for arch in [ARCHES[arguments.arch]] if arguments.arch else ARCHES.values():
        if "programs" in targets:
            programs.installed(arch)
        if "module" in targets:
            kernel.module(kernel.get(DEFAULT_KERNEL, arch))
        if "qemu" in targets:
            qemu.binary(arch)
            qemu.binary(arch, runs_on=arch)
    return 0
