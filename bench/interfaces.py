# SPDX-License-Identifier: GPL-2.0-or-later
"""How long the occasional operations take, on small and large inputs."""

from __future__ import annotations

import json
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from rig import images, libvirt
from rig.arch import NATIVE
from rig.hosts import Host, start_host
from rig.machine import Machine
from rig.steps import say
from rig.vm import Vm

TIMER = "virtio-perf-bench-interfaces"
RUNS = 3
# An idle host skips to its next timer, so that this machine's load cannot lengthen a wait.
ICOUNT = "shift=0,sleep=off"

MANY_VCPUS = 64
# Guests that boot share the emulated host's one CPU, and spin while they wait for each other.
MANY_RUNNING_VCPUS = 4
MANY_GUESTS = 32
MANY_COUNTERS = 64

SMALL = "/tmp/small.conf"
LARGEST = "/tmp/largest.conf"
NAMED = "/tmp/named.conf"
POLICIES = {SMALL: "5-line policy", LARGEST: "largest policy", NAMED: "256 vendor names"}
ANY_RAW = "[raw all]\nmodel = any\nconfig = 0\nmask = 0\n"


@dataclass(frozen=True)
class Timing:
    operation: str
    case: str
    nanoseconds: float


def _times(machine: Machine, mode: str, count: int, *words: str) -> list[int]:
    return list(map(int, machine.run([TIMER, mode, str(count), *words]).stdout.split()))


def _median(machine: Machine, mode: str, *words: str) -> float:
    """The first run brings files into memory."""
    return statistics.median(_times(machine, mode, 1 + RUNS, *words)[1:])


def _write_policies(host: Host) -> None:
    host.write(SMALL, f"{ANY_RAW}may-set = edge\n")
    check = host.run(["virtio-perf", "policy", "check", SMALL]).stdout
    [model] = re.findall(r"on this host \((\S+)\)", check)
    names = "; ".join(["INST_RETIRED", "CPU_CYCLES", "BR_MIS_PRED", "L1D_CACHE"] * 64)
    host.write(NAMED, f"[raw named]\nmodel = {model}\nevents = {names}\n{ANY_RAW}")

    # 1,024 sections, full lists, and all but 1 MiB. The rule that matches is the last.
    globs = "; ".join(["*-*-*s", "L1-*", "*cycles*", "?*"] * 64)
    denied = "; ".join(f"r{0x4000 + number:x}" for number in range(256))
    models = "; ".join([*(f"AuthenticAMD-25-{number:X}" for number in range(48)), model])
    rules = (f"[raw r{n}]\nmodel = {models}\nconfig = {0x8000 + n:#x}\n" for n in range(1022))
    host.write(LARGEST, f"[events]\nallow = {globs}\ndeny = {denied}\n{''.join(rules)}{ANY_RAW}")


def _paused_qemu(host: Host, vcpus: int, *more: str) -> list[str]:
    machine = "-accel kvm -M virt,gic-version=3 -cpu host,pmu=off -m 32 -S"
    bare = "-nodefaults -display none -nic none"
    return [f"qemu-system-{host.arch.gnu}", *f"{machine} {bare} -smp {vcpus}".split(), *more]


def _qemu_start(host: Host) -> Iterator[Timing]:
    def start(case: str, vcpus: int, device: str | None) -> Timing:
        more = ["-device", f"virtio-perf-pci{device}"] if device is not None else []
        words = _paused_qemu(host, vcpus, "-qmp", "stdio", *more)
        return Timing("QEMU's start", f"{vcpus} vCPUs, {case}", _median(host, "start", *words))

    for vcpus in (1, MANY_VCPUS):
        yield start("no device", vcpus, None)
        yield start("device", vcpus, "")
        yield start("device, no broker", vcpus, ",broker=/nonexistent")
    for path in (LARGEST, NAMED):
        yield start(f"device, {POLICIES[path]}", 1, f",policy={path}")


def _policy_commands(host: Host) -> Iterator[Timing]:
    yield Timing("true", "for comparison", _median(host, "run", "true"))
    yield Timing("virtio-perf --version", "", _median(host, "run", "virtio-perf", "--version"))
    for command, *event in (["check"], ["explain", "r11"]):
        for path, case in POLICIES.items():
            time = _median(host, "run", "virtio-perf", "policy", command, path, *event)
            yield Timing(f"virtio-perf policy {command}", case, time)


def _guest_commands(host: Host) -> Iterator[Timing]:
    """Paused QEMUs answer as running ones do."""
    qemu = _paused_qemu(host, 1, "-device", f"virtio-perf-pci,policy={SMALL}", "-qmp", "stdio")
    with ExitStack() as guests:
        for count in range(1, MANY_GUESTS + 1):
            guests.enter_context(host.start([*qemu, "-name", f"g{count}"])).wait_for_output("QMP")
            if count in (1, MANY_GUESTS):
                for command in ("list", "list --json", "policy reload --all", "doctor --host"):
                    time = _median(host, "run", "virtio-perf", *command.split())
                    yield Timing(f"virtio-perf {command}", f"{count} guests", time)


def _qmp(host: Host, guest: Vm) -> Iterator[Timing]:
    def execute(command: str, case: str, **arguments: object) -> Timing:
        request = json.dumps({"execute": command, "arguments": arguments})
        time = _median(host, "qmp", f"{guest.directory}/qmp.sock", request)
        return Timing(f"QMP {command}", case, time)

    yield execute("query-status", "for comparison")
    for counters in (1, MANY_COUNTERS):
        with guest.start([TIMER, "hold", str(counters)]) as holder:
            holder.wait_for_output("holding")
            case = f"{counters} counters"
            yield execute("query-virtio-perf", case)
            yield execute("query-stats", case, target="vm", providers=[{"provider": "virtio-perf"}])
            for path in (LARGEST, SMALL):
                yield execute("virtio-perf-load-policy", f"{case}, {POLICIES[path]}", file=path)


def _first_steps(guest: Vm, case: str, with_module: bool) -> Iterator[Timing]:
    if with_module:
        # Brings its files into memory.
        guest.run("cat $(modinfo -n virtio_perf) >/dev/null; modprobe --dry-run virtio_perf")
        [time] = _times(guest, "run", 1, "modprobe", "virtio_perf")
        yield Timing("modprobe virtio_perf", case, time)
    first, *later = _times(guest, "open", MANY_COUNTERS)
    yield Timing("perf_event_open, the first", case, first)
    yield Timing("perf_event_open, each later event", case, statistics.median(later))


def _in_guest(host: Host, pmu: str, vcpus: int) -> Iterator[Timing]:
    case = f"{vcpus} vCPUs, {'vPMU' if pmu == 'vpmu' else 'device'}"
    policy = f"[events]\nallow = *\n{ANY_RAW}"
    with host.start_guest(pmu=pmu, smp=vcpus, policy=policy, load_module=False) as guest:
        yield from _first_steps(guest, case, with_module=pmu == "virtio")
        stat = ["perf", "stat", "--output=/dev/null", "true"]
        yield Timing("perf stat true", case, _median(guest, "run", *stat))
        yield Timing("perf list", case, _median(guest, "run", "perf", "list"))
        if pmu == "virtio" and vcpus == 1:
            time = _median(guest, "run", "virtio-perf", "doctor", "--guest")
            yield Timing("virtio-perf doctor --guest", "", time)
            yield from _qmp(host, guest)
            with guest.start(["virtio-perf-agent"]) as agent:
                # It opens its streams before it first sleeps in poll().
                asleep = f"grep -q poll /proc/{agent.pid}/wchan"
                guest.run(f"until {asleep}; do sleep 0.02; done", timeout=30)
                yield Timing("The agent's greeting", "", _median(host, "agent", guest.name))


def _libvirt() -> Iterator[Timing]:
    """Debian's libvirt, which the rig has for this machine's architecture only."""
    emulator = f"/usr/bin/qemu-system-{NATIVE.gnu}"
    domain = f"""
        <domain type='kvm'><name>web</name><memory unit='MiB'>32</memory>
          <os><type machine='{libvirt.MACHINE}'>hvm</type></os><cpu mode='host-passthrough'/>
          <devices><controller type='usb' model='none'/><memballoon model='none'/></devices>
        </domain>"""
    enable = ["virtio-perf", "libvirt", "enable", "web", f"--emulator={emulator}"]
    with start_host(
        "emulated", arch=NATIVE.name, packages=libvirt.HOST_PACKAGES, icount=ICOUNT
    ) as host:

        def start(case: str) -> Timing:
            times = []
            for _ in range(1 + RUNS):
                times += _times(host, "run", 1, "virsh", "start", "--paused", "web")
                host.run(["virsh", "destroy", "web"])
            return Timing("virsh start --paused", case, statistics.median(times[1:]))

        # As the package's script would.
        host.run("echo libvirt-qemu:x:64055:64055::/:/bin/false >>/etc/passwd")
        host.run("echo libvirt-qemu:x:64055: >>/etc/group")
        host.write("/tmp/web.xml", domain)
        host.run(f"cp --remove-destination {images.firmware()}/* /usr/share/qemu/")
        host.run("virtlogd --daemon && libvirtd --daemon && virsh define /tmp/web.xml")
        yield start("no device")
        yield Timing("virtio-perf libvirt enable", "", _median(host, "run", *enable))
        yield start("device")
        [time] = _times(host, "run", 1, "virtio-perf", "libvirt", "disable", "web")
        yield Timing("virtio-perf libvirt disable", "", time)


ON_ONE_HOST: dict[str, Callable[[Host], Iterator[Timing]]] = {
    "qemu": _qemu_start,
    "policy": _policy_commands,
    "guests": _guest_commands,
    **{
        f"{pmu}-{vcpus}": partial(_in_guest, pmu=pmu, vcpus=vcpus)
        for vcpus in (1, MANY_RUNNING_VCPUS)
        for pmu in ("vpmu", "virtio")
    },
}
GROUPS = [*ON_ONE_HOST, "libvirt"]


def _run(groups: Sequence[str]) -> Iterator[Timing]:
    if on_one_host := [group for group in groups if group in ON_ONE_HOST]:
        with start_host("emulated", icount=ICOUNT) as host:
            _write_policies(host)
            for group in on_one_host:
                yield from ON_ONE_HOST[group](host)
    if "libvirt" in groups:
        yield from _libvirt()


def _line(timing: Timing) -> str:
    case = re.sub(r"\b(1 \w+)s\b", r"\1", timing.case)
    return f"{timing.operation:<36}{case:<36}{timing.nanoseconds / 1e6:>9.2f}"


def measure(groups: Sequence[str]) -> list[Timing]:
    timings = []
    for timing in _run(groups):
        say(_line(timing))
        timings.append(timing)
    return timings


def as_table(timings: list[Timing]) -> str:
    order = [timing.operation for timing in timings]
    lines = map(_line, sorted(timings, key=lambda timing: order.index(timing.operation)))
    return "\n".join([*lines, "", "Milliseconds of an emulated host: 10^6 instructions each."])
