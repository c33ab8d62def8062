# SPDX-License-Identifier: GPL-2.0-or-later
"""The command line of ./dev."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from .arch import ARCHES

HOSTS = ("tcg", "emulated", "kvm")
PMUS = ("virtio", "vpmu", "mediated", "none")
KERNELS = ("6.1", "6.12", "7.3")
HOST_KERNELS = ("5.10", *KERNELS)
MEDIATED_PMU_KERNEL = "7.3"
DEFAULT_KERNEL = "6.12"
SUITES = ("lint", "unit", "fuzz", "qtest", "qtest-kvm", "spec-driver", "system", "conformance")
# These run only when they are named.
EXTRA_SUITES = tuple("coverage sanitizers kernels platforms qtest-newest libvirt packages".split())
TARGETS = ("programs", "module", "qemu")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def _count(text: str) -> int:
    return 0 if text == "0" else _positive(text)


def _add_host_options(parser: argparse.ArgumentParser, hosts: tuple[str, ...]) -> None:
    add = parser.add_argument
    add("--host", choices=hosts, help=f"what runs the guests ({hosts[0]})")
    add("--arch", choices=ARCHES, help="tcg: x86-64; emulated: arm64; kvm: this machine's")
    add("--host-kernel", choices=HOST_KERNELS, help=f"an emulated host's Linux ({DEFAULT_KERNEL})")
    parser.set_defaults(usual_host=hosts[0])


def _settle_host(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """Fills in what the other options imply."""
    implied = {"host": "emulated"} if arguments.host_kernel else {}
    cause = "--host-kernel"
    if getattr(arguments, "pmu", None) == "mediated":
        implied = {"host": "emulated", "arch": "x86-64", "host_kernel": MEDIATED_PMU_KERNEL}
        cause = "--pmu mediated"
    for name, value in implied.items():
        if getattr(arguments, name) not in (None, value):
            parser.error(f"{cause} needs --{name.replace('_', '-')} {value}")
        setattr(arguments, name, value)
    arguments.host = arguments.host or arguments.usual_host
    arguments.host_kernel = arguments.host_kernel or DEFAULT_KERNEL


def _add_machine_options(parser: argparse.ArgumentParser, hosts: tuple[str, ...]) -> None:
    _add_host_options(parser, hosts)
    add = parser.add_argument
    add("--pmu", choices=PMUS, default="virtio", help="the guest's counters (%(default)s)")
    add("--policy", type=Path, metavar="FILE", help="the device's policy")
    add("--kernel", choices=KERNELS, default=DEFAULT_KERNEL, help="guest Linux (%(default)s)")
    add("--smp", type=_positive, default=1, metavar="N", help="vCPUs per guest, and host CPUs (1)")
    add("--share", type=Path, metavar="DIR", help="appears, writable, at /mnt/share")
    add("--no-broker", action="store_true", help="do not start the broker on the host")
    add("--package", action="append", default=[], metavar="NAME", help="add a Debian package")
    add("--timeout", type=_positive, metavar="SECONDS", help="give up on CMD after this long")
    add("--console", action="store_true", help="copy consoles and QEMU's log to stderr")
    add("words", nargs="*", metavar="-- CMD", help="the command; a shell if there is none")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev", description="Build, run and test virtio-perf.")
    parser.set_defaults(share=None, policy=None)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="profile a real program in a guest")
    demo.add_argument("--host", choices=("emulated", "kvm"), help="kvm if it has a PMU")
    demo.add_argument("--pmu", choices=("virtio", "vpmu"), default="virtio")

    test = commands.add_parser("test", help="run the linters and all tests, or one suite")
    test.add_argument("suite", nargs="?", choices=SUITES + EXTRA_SUITES)
    test.add_argument("words", nargs=argparse.REMAINDER, metavar="ARG", help="for its runner")

    vm = commands.add_parser("vm", help="run a command in a guest")
    _add_machine_options(vm, HOSTS)

    host = commands.add_parser("host", help="run a command on the host of some guests")
    host.add_argument("--guests", type=_count, default=1, metavar="N", help="how many (1)")
    _add_machine_options(host, ("emulated", "tcg", "kvm"))

    bench = commands.add_parser("bench", help="measure costs beside the peers")
    bench.add_argument("--json", action="store_true", help="print JSON, not a table")
    _add_host_options(bench, ("emulated", "kvm"))
    bench.add_argument("--rows", metavar="GLOB,...", help="only these rows")
    bench.add_argument("--peers", metavar="NAME,...", help="only these peers")
    bench.add_argument("--no-exits", action="store_true", help="skip the pass that counts exits")
    bench.add_argument("--chart", metavar="FILE", help="also draw an SVG file in the checkout")
    bench.add_argument("--scale", action="store_true", help="measure many vCPUs, tasks and guests")
    bench.add_argument("--top", action="store_true", help="measure top on 200 simulated guests")
    bench.add_argument("--tracing", action="store_true", help="only tracing, beside trace-cmd")
    bench.add_argument("--profiling", action="store_true", help="measure record and report")
    bench.add_argument("--interfaces", action="store_true", help="time start-up, QMP and the CLI")
    bench.add_argument("--list", action="store_true", help="name the rows and peers")

    build = commands.add_parser("build", help="build without running anything")
    build.add_argument("target", nargs="?", choices=TARGETS)
    build.add_argument("--arch", choices=ARCHES, help="only for this architecture")

    package = commands.add_parser("package", help="write the .deb files and the patch series")
    package.add_argument("share", type=Path, metavar="DIR", help="is created if need be")

    commands.add_parser("spec", help="write the specification to spec/virtio-perf.pdf")

    shell = commands.add_parser("shell", help="run a command in the build root")
    shell.add_argument("words", nargs="*", metavar="-- CMD")

    arguments = parser.parse_args(sys.argv[1:])
    if "usual_host" in arguments:
        _settle_host(parser, arguments)
    return arguments
