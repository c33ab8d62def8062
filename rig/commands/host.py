# SPDX-License-Identifier: GPL-2.0-or-later
"""./dev host: run a command on a host with guests."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..hosts import MEDIATED_PMU_ARGUMENTS, Host, start_host
from ..paths import POLICY
from ..vm import Vm


def _show_logs(everything: bool) -> None:
    for vm in Vm.unchecked:
        log = vm.console + vm.qemu_log if everything else vm.take_kernel_complaints()
        if log:
            print(f"--- {vm.name} ---\n{log}", file=sys.stderr)


@contextmanager
def host_with_guests(
    arguments: argparse.Namespace, count: int, agent: bool = False
) -> Iterator[Host]:
    is_mediated = arguments.pmu == "mediated"
    with start_host(
        arguments.host,
        arch=arguments.arch,
        broker=not arguments.no_broker,
        packages=arguments.package,
        share=arguments.share is not None,
        cpus=arguments.smp,
        memory_mib=max(4096, 1024 * (count + 1)),
        kernel=arguments.host_kernel,
        kernel_args=MEDIATED_PMU_ARGUMENTS if is_mediated else (),
    ) as host:
        for _ in range(count):
            host.start_guest(
                pmu="vpmu" if is_mediated else arguments.pmu,
                policy=POLICY.read_bytes() if arguments.policy else None,
                kernel=arguments.kernel,
                smp=arguments.smp,
                agent=agent,
            )
        yield host
        _show_logs(arguments.console)


def main(arguments: argparse.Namespace) -> int:
    with host_with_guests(arguments, arguments.guests, agent=True) as host:
        return host.attach(arguments.words or ["bash"], arguments.timeout)
