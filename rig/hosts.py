# SPDX-License-Identifier: GPL-2.0-or-later
"""The test hosts, and the guests that they start. See CONTRIBUTING.md."""

from __future__ import annotations

import itertools
import os
import shlex
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self

from . import images, programs, qemu
from .arch import ARCHES, ARM64, NATIVE, X86_64, Arch
from .machine import Machine, Process
from .options import DEFAULT_KERNEL
from .paths import IMAGES, SHARE
from .steps import RigError
from .vm import Hardware, Vm

AGENT = "virtio-perf-agent"
BROKER = "virtio-perf-broker"
BROKER_SOCKET = "/run/virtio-perf/broker.sock"
# The widest preset, so that a guest's own policy decides.
BROKER_CEILING = "usr/share/virtio-perf/policies/developer.conf"
DEVICE_ID = "perf0"
# One instruction is one nanosecond. With sleep=off an idle host would spin,
# and its clocks would race ahead of the test that drives it.
DEFAULT_ICOUNT = "shift=0,sleep=on"
TCG_CPUS = {X86_64: "max,la57=off", ARM64: "neoverse-n1"}
# Linux chooses its event codes by the model, so the x86 host says that it is a Zen 4.
EMULATED_HOST_CPUS = {
    X86_64: f"{TCG_CPUS[X86_64]},pmu=on,family=25,model=17,stepping=1,xlevel=0x80000022",
    ARM64: TCG_CPUS[ARM64],
}
# The host's own NMI watchdog would keep KVM from giving a guest the whole PMU.
MEDIATED_PMU_ARGUMENTS = ["kvm_amd.enable_mediated_pmu=1", "nmi_watchdog=0"]


def _agent_commands(consent: bool | str) -> list[str]:
    """Start the agent, with everything allowed or with the text as its consent file."""
    if isinstance(consent, str):
        write = f"printf %s {shlex.quote(consent)}"
    else:
        write = "cat /usr/share/virtio-perf/agent/allow-all.conf"
    return [
        f"{write} >/etc/virtio-perf/agent.conf",
        f"setsid {AGENT} </dev/null >/run/agent.log 2>&1 & echo $! >/run/agent.pid",
        # It opens its streams before it first sleeps in poll().
        "until grep -q poll /proc/$!/wchan; do kill -0 $!; sleep 0.02; done",
    ]


class Host(Machine):
    """Runs guests. Leaving a `with` block stops them all."""

    guest_kernel: ClassVar[str] = DEFAULT_KERNEL

    def __init__(
        self, kind: str, arch: Arch, machine: Machine, packages: Sequence[str], share: bool
    ) -> None:
        super().__init__(machine.name, machine.route, machine.environment)
        self.run_directory = machine.run_directory
        self.kind = kind
        self.arch = arch
        self.broker: Process | None = None
        self.guests: list[Vm] = []
        # For a guest that is started without `smp`.
        self.guest_vcpus = 1
        # The emulated host's own VM: its console, its QMP.
        self.vm = machine if isinstance(machine, Vm) else None
        self._packages = packages
        self._shares = {str(SHARE): "rw"} if share else {}
        self._guest_numbers = itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()

    def diagnosis(self) -> str:
        broker = f"--- broker ---\n{self.broker.stderr[-2000:]}\n" if self.broker else ""
        return broker + (self.vm.diagnosis() if self.vm else "")

    def has_crashed(self) -> bool:
        return self.vm is not None and self.vm.has_crashed()

    def stop(self) -> None:
        if self.vm:
            self.vm.stop()
        for guest in self.guests:
            guest.stop()
        if self.broker:
            self.broker.kill()
        shutil.rmtree(Path(self.environment["RIG_GUESTS"]).parent, ignore_errors=True)

    def start_broker(
        self, *arguments: str, env: Mapping[str, str] | None = None, wide_ceiling: bool = True
    ) -> Process:
        """Commands that run as a user have the group nogroup, and so may connect."""
        root = Path("/") if self.vm else programs.installed(self.arch)
        ceiling = [f"--policy={root / BROKER_CEILING}"] if wide_ceiling else []
        self.run(["rm", "-f", BROKER_SOCKET])
        broker = self.broker = self.start(
            [BROKER, "--group=nogroup", *ceiling, *arguments], env=env
        )
        script = f"until [ -S {BROKER_SOCKET} ]; do sleep 0.02; done"
        with self.start(["sh", "-c", script]) as waiter:
            self.wait_until(lambda: not (waiter.running and broker.running), "the broker", 60)
        if not broker.running:
            raise RigError(f"{BROKER} did not start:\n{broker.stderr}")
        return broker

    def stop_broker(self) -> None:
        """Kill it, and wait until it has gone."""
        if self.broker and self.broker.running:
            self.broker.signal(signal.SIGKILL)
            self.broker.wait(check=False)
            self.run(["rm", "-f", BROKER_SOCKET])
        self.broker = None

    def _guest_cpu(self, with_vpmu: bool) -> str:
        if with_vpmu and self.arch == X86_64 and self.kind == "tcg":
            raise RigError("an x86 guest has a PMU of its own only under KVM; use --host emulated")
        model = TCG_CPUS[self.arch] if self.kind == "tcg" else "host"
        return f"{model},pmu={'on' if with_vpmu else 'off'}"

    def start_guest(
        self,
        name: str | None = None,
        *,
        pmu: str = "virtio",
        policy: str | bytes | None = None,
        device_options: str = "",
        load_module: bool = True,
        agent: bool | str = False,
        kernel: str | None = None,
        packages: Sequence[str] = (),
        smp: int | str | None = None,
        memory_mib: int = 768,
        icount: str | None = None,
        one_thread: bool = False,
        qemu_args: Sequence[str] = (),
        kernel_args: Sequence[str] = (),
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Vm:
        """`pmu` is "virtio", "vpmu", "both" or "none", and `policy` the file's text.

        `agent` is True to allow everything, or the consent file's text. `user` and `env` are
        QEMU's; the tcg host has only the user nobody. Without `wait`, call wait_for_boot() on
        the result, or qemu.wait(check=False) if QEMU should refuse to start. With `one_thread`,
        TCG runs the vCPUs in turn, and the device can count on none of them.
        """
        if pmu not in ("virtio", "vpmu", "both", "none"):
            raise ValueError(f"unknown pmu {pmu!r}")
        name = name or f"guest{next(self._guest_numbers)}"
        kernel = kernel or self.guest_kernel
        cpu = self._guest_cpu(with_vpmu=pmu in ("vpmu", "both"))
        with_device = pmu in ("virtio", "both")
        if with_device:
            device = ["virtio-perf-pci", f"id={DEVICE_ID}"]
            if policy is not None:
                path = f"{self.run_directory}/guests/{name}/policy.conf"
                self.write(path, policy)
                device.append(f"policy={path}")
            qemu_args = [*qemu_args, "-device", ",".join(filter(None, [*device, device_options]))]

        tcg = "tcg,thread=single" if one_thread else "tcg"
        hardware = Hardware(
            binary=f"qemu-system-{self.arch.gnu}" if self.vm else str(qemu.binary(self.arch)),
            arch=self.arch,
            accelerator=tcg if self.kind == "tcg" else "kvm",
            cpu=cpu,
            images=images.for_guest(self.arch, kernel, [*self._packages, *packages], with_device),
            smp=smp or self.guest_vcpus,
            memory_mib=memory_mib,
            icount=icount,
            shares=self._shares,
            qemu_args=qemu_args,
            kernel_args=kernel_args,
        )
        setup = ["modprobe virtio_perf"] if with_device and load_module else []
        if agent and setup:
            setup += _agent_commands(agent)
        guest = Vm(self, name, hardware, setup=setup, user=user, env=env)
        self.guests.append(guest)
        if wait:
            guest.wait_for_boot()
        return guest


def _this_machine(with_tools: bool) -> Machine:
    path = [str(programs.channel(NATIVE)), os.environ["PATH"]]
    if with_tools:
        path[:0] = [str(programs.installed(NATIVE) / f"usr/{name}") for name in ("bin", "sbin")]
    directory = tempfile.mkdtemp(prefix="rig-", dir="/run")
    os.chmod(directory, 0o755)
    environment = {**os.environ, "PATH": ":".join(path), "RIG_GUESTS": f"{directory}/guests"}
    machine = Machine("this machine", [], environment)
    machine.run_directory = directory
    return machine


def _emulated_hardware(
    arch: Arch,
    kernel: str,
    packages: Sequence[str],
    cpus: int,
    memory_mib: int,
    icount: str | None,
    share: bool,
    kernel_args: Sequence[str],
) -> Hardware:
    return Hardware(
        binary=str(qemu.emulator(arch)),
        arch=arch,
        accelerator="tcg",
        cpu=EMULATED_HOST_CPUS[arch],
        images=images.for_host(arch, kernel, packages),
        smp=cpus,
        memory_mib=memory_mib,
        icount=icount,
        shares={str(IMAGES): "ro,cache=loose,access=any", **({str(SHARE): "rw"} if share else {})},
        qemu_args=["-M", "virtualization=on"] if arch == ARM64 else [],
        kernel_args=kernel_args,
    )


def start_host(
    kind: str,
    *,
    arch: str | None = None,
    broker: bool = True,
    packages: Sequence[str] = (),
    share: bool = False,
    cpus: int = 1,
    memory_mib: int = 4096,
    icount: str | None = DEFAULT_ICOUNT,
    kernel: str = DEFAULT_KERNEL,
    kernel_args: Sequence[str] = (),
) -> Host:
    """The options from `cpus` on describe an emulated host.

    Its PMU counts by means of `icount`, with which its CPUs take short turns, and its clock
    advances by a nanosecond for each instruction of any of them.
    """
    chosen = ARCHES[arch] if arch else {"tcg": X86_64, "emulated": ARM64, "kvm": NATIVE}[kind]
    if kind == "kvm" and not (chosen.is_native and os.access("/dev/kvm", os.R_OK | os.W_OK)):
        raise RigError(f"this machine has no KVM for {chosen.name}; use --host emulated")

    if kind == "emulated":
        hardware = _emulated_hardware(
            chosen, kernel, packages, cpus, memory_mib, icount, share, kernel_args
        )
        setup = [*(["modprobe kvm_amd"] if chosen == X86_64 else []), "chmod 666 /dev/kvm"]
        vm = Vm(_this_machine(with_tools=False), "host", hardware, setup=setup)
        vm.wait_for_boot()
        host = Host(kind, chosen, vm, packages, share)
    else:
        host = Host(kind, chosen, _this_machine(with_tools=True), packages, share)

    # Under TCG the broker has nothing to speed up, and would run on the real kernel.
    if broker and kind != "tcg":
        try:
            host.start_broker()
        except BaseException:
            host.stop()
            raise
    return host
