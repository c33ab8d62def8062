# SPDX-License-Identifier: GPL-2.0-or-later
"""One QEMU process and the Linux system inside it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from signal import SIGKILL, SIGUSR1
from typing import Any, ClassVar, Self

from . import images
from .arch import ARM64, X86_64, Arch
from .images import Images
from .machine import DEFAULT_TIMEOUT, Machine, Process
from .qmp import Message, Qmp
from .steps import RigError

BOOT_TIMEOUT = 300
KERNEL_COMPLAINT = re.compile(
    # Linux warns that the emulated Zen 4 lacks the microcode against return stack overflows.
    r"(?<!Stack Overflow: )WARNING:|BUG:|Oops|Kernel panic|Internal error:|Unable to handle"
    r"|Call [Tt]race:|kernel BUG|NMI received for unknown reason"
)
# Level 5 prints warnings and nothing less: each character on the console costs an exit.
# The others skip work that takes seconds to emulate.
KERNEL_ARGUMENTS = "loglevel=5 cryptomgr.notests initcall_blacklist=jent_mod_init".split()
ARCH_KERNEL_ARGUMENTS = {
    X86_64: "console=ttyS0 no_timer_check tsc=reliable".split(),
    # The CPU does not need page-table isolation; only KASLR would turn it on.
    ARM64: "console=ttyAMA0 kpti=0".split(),
}


@dataclass(frozen=True)
class Hardware:
    """Everything that goes into QEMU's command line."""

    binary: str
    arch: Arch
    accelerator: str
    cpu: str
    images: Images
    smp: int | str
    memory_mib: int
    icount: str | None = None
    shares: Mapping[str, str] = field(default_factory=dict)
    qemu_args: Sequence[str] = ()
    kernel_args: Sequence[str] = ()

    def command(self, name: str, directory: str) -> list[str]:
        kernel_args = [*KERNEL_ARGUMENTS, *ARCH_KERNEL_ARGUMENTS[self.arch], *self.kernel_args]
        words = [self.binary, "-name", f"{name},debug-threads=on", "-nodefaults"]
        words += ["-display", "none", "-nic", "none", "-accel", self.accelerator]
        words += ["-cpu", self.cpu, "-smp", str(self.smp), "-m", str(self.memory_mib)]
        if self.arch == X86_64:
            words += ["-M", "q35,sata=off,smbus=off", "-L", str(images.firmware())]
        else:
            words += ["-M", "virt,gic-version=3,its=on"]
        if self.icount:
            words += ["-icount", self.icount]
        words += ["-kernel", str(self.images.kernel), "-initrd", str(self.images.initramfs)]
        words += ["-append", " ".join(kernel_args)]
        words += ["-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"]
        words += ["-qmp", f"unix:{directory}/qmp.sock,server=on,wait=off"]
        words += ["-chardev", f"socket,id=link,path={directory}/link.sock,server=on,wait=off"]
        words += ["-device", "virtio-serial-pci,max_ports=2,disable-legacy=on"]
        words += ["-device", "virtserialport,chardev=link,nr=1"]
        for node, disk in (("debian", self.images.debian), ("product", self.images.product)):
            backend = f"file,node-name={node},filename={disk},read-only=on,locking=off"
            words += ["-blockdev", backend]
            words += ["-device", f"virtio-blk-pci,drive={node},num-queues=1,disable-legacy=on"]
        for number, path in enumerate(self.shares):
            backend = f"local,id=fs{number},path={path},security_model=none,multidevs=remap"
            words += ["-fsdev", backend]
            words += ["-device", f"virtio-9p-pci,fsdev=fs{number},mount_tag=fs{number}"]
        return [*words, *self.qemu_args]

    def mount_commands(self) -> list[str]:
        """Each share, given with its mount options, has the same path inside."""
        commands = ["modprobe --all 9p 9pnet_virtio"] if self.shares else []
        for number, (path, options) in enumerate(self.shares.items()):
            options = f"trans=virtio,msize=512000,X-mount.mkdir,{options}"
            commands.append(f"mount -t 9p -o {options} fs{number} {path}")
        return commands


def _send_stream(source: Qmp, uri: str) -> None:
    events = {"capability": "events", "state": True}
    source.execute("migrate-set-capabilities", {"capabilities": [events]})
    # An emulated host is slow to copy, so let it finish with the guest paused.
    source.execute("migrate-set-parameters", {"downtime-limit": 600_000, "max-bandwidth": 1 << 40})
    source.execute("migrate", {"uri": uri})
    while (status := source.wait_for_event("MIGRATION")["data"]["status"]) != "completed":
        if status == "failed":
            raise RigError(f"the migration failed: {source.execute('query-migrate', {})}")


class Vm(Machine):
    """Leaving a `with` block stops it."""

    # Every VM whose console may still hold something that nobody has checked.
    unchecked: ClassVar[list[Vm]] = []

    def __init__(
        self,
        parent: Machine,
        name: str,
        hardware: Hardware,
        *,
        setup: Sequence[str] = (),
        user: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(name, [*parent.route, "in-guest", name], parent.environment)
        self.arch = hardware.arch
        self.hardware = hardware
        # On the parent: holds the sockets and the policy.
        self.directory = f"{parent.run_directory}/guests/{name}"
        self._parent = parent
        self._setup = [*hardware.mount_commands(), *setup]
        self._hub: Process | None = None
        self._qmp: Qmp | None = None
        self._earlier_console = ""
        self._checked_console = 0
        self._console_at_boot = 0
        self._stopped = False
        parent.run(["install", "-d", f"--owner={user or 'root'}", self.directory])
        self._command = hardware.command(name, self.directory)
        self._start_process = partial(parent.start, user=user, env=env)
        self.qemu = self._start_process(self._command)
        Vm.unchecked.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()

    @property
    def console(self) -> str:
        return self._earlier_console + self.qemu.stdout.replace("\r", "")

    @property
    def qemu_log(self) -> str:
        return self.qemu.stderr

    @property
    def qemu_pid(self) -> int:
        return self.qemu.pid

    def has_crashed(self) -> bool:
        panicked = "end Kernel panic" in self.console[self._console_at_boot :]
        return panicked or not self.qemu.running or self._parent.has_crashed()

    def diagnosis(self) -> str:
        return self.own_logs() + self._parent.diagnosis()

    def own_logs(self) -> str:
        console = "\n".join(self.console.splitlines()[-80:])
        return (
            f"--- console of {self.name} ---\n{console}\n"
            f"--- QEMU of {self.name} ---\n{self.qemu_log[-4000:]}\n"
        )

    def take_kernel_complaints(self) -> str:
        """The console from the first WARN or oops since the last call, if there is one."""
        console = self.console
        found = KERNEL_COMPLAINT.search(console, self._checked_console)
        self._checked_console = len(console)
        return console[found.start() :] if found else ""

    def connect(self) -> None:
        sockets = [f"{self.directory}/link.sock", f"{self.directory}/commands.sock"]
        hub = self._hub = self._parent.start(["rig-channel", "hub", *sockets])
        self.wait_until(lambda: "ready" in hub.stdout, "it to boot", BOOT_TIMEOUT)

    def disconnect(self) -> None:
        """Ends every command but those that have left their session."""
        if self._hub:
            self._hub.signal(SIGKILL)
            self._hub.wait(check=False)

    def _set_up(self) -> None:
        if self._setup:
            self.run(["sh", "-ec", "\n".join(self._setup)])

    @contextmanager
    def restarting(self) -> Iterator[None]:
        """Waits for the boot that the block sets off from inside, as with kexec."""
        hub = self._hub
        assert hub
        boots = hub.stdout.count("ready")
        yield
        self.wait_until(lambda: hub.stdout.count("ready") > boots, "it to restart", BOOT_TIMEOUT)
        self._set_up()

    def wait_for_boot(self) -> None:
        try:
            self.connect()
            self._set_up()
        except BaseException as error:
            if isinstance(error, RigError) and "--- console" not in str(error):
                error.add_note(self.diagnosis())
            self.stop()
            raise

    def reboot(self) -> None:
        """Reset the machine without warning. Files in it are lost."""
        self.qmp("stop")
        self.disconnect()
        self.qmp("system_reset")
        self.wait_for_event("RESET")
        self._console_at_boot = len(self.console)
        self.qmp("cont")
        self.wait_for_boot()

    def migrate(self, *qemu_args: str, live: bool = True) -> None:
        """Go on in a new QEMU with these further arguments; if not live, by way of a file.

        Commands that are running go on too, but must print nothing meanwhile.
        """
        assert self._hub
        uri = f"{'unix' if live else 'file'}:{self.directory}/stream"
        source, source_monitor = self.qemu, self._monitor()
        self._parent.run(["rm", "-f", f"{self.directory}/qmp.sock"])
        if not live:
            self.qmp("stop")
            _send_stream(source_monitor, uri)

        self._qmp = None
        self._earlier_console = self.console
        self.qemu = self._start_process([*self._command, "-S", "-incoming", "defer", *qemu_args])
        try:
            script = f"until [ -S {self.directory}/qmp.sock ]; do sleep 0.02; done"
            with self._parent.start(["sh", "-c", script]) as waiter:
                self.wait_until(lambda: not waiter.running, "the new QEMU")
            self.qmp("migrate-incoming", uri=uri)
            if live:
                source_monitor.execute("cont", {})
                _send_stream(source_monitor, uri)
            self.wait_until(lambda: self.qmp("query-status")["status"] != "inmigrate", "a stream")
            self._hub.signal(SIGUSR1)
            self.wait_until(self._link_is_connected, "the command channel")
        finally:
            source.signal(SIGKILL)
            source.wait(check=False)
            source_monitor.close()
            self._parent.run(["rm", "-f", f"{self.directory}/stream"])
        self.qmp("cont")

    def _link_is_connected(self) -> bool:
        [link] = [chardev for chardev in self.qmp("query-chardev") if chardev["label"] == "link"]
        return not link["filename"].startswith("disconnected")

    def qmp(self, command: str, arguments: Message | None = None, **more: Any) -> Any:
        return self._monitor().execute(command, {**(arguments or {}), **more})

    def wait_for_event(self, name: str, timeout: float = DEFAULT_TIMEOUT) -> Message:
        """Events are collected from the first QMP command on."""
        return self._monitor().wait_for_event(name, timeout)

    def _monitor(self) -> Qmp:
        self._qmp = self._qmp or Qmp(self._parent, f"{self.directory}/qmp.sock")
        return self._qmp

    def stop(self) -> None:
        """Pull the plug. QEMU is gone, with its perf events, when this returns."""
        if self._stopped:
            return
        self._stopped = True
        try:
            if self._parent.route and self.qemu.running and not self._parent.has_crashed():
                self.qemu.signal(SIGKILL)
                self.qemu.wait(check=False)
        finally:
            self.qemu.kill()
            if self._hub:
                self._hub.kill()
            if self._qmp:
                self._qmp.close()
