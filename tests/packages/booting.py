# SPDX-License-Identifier: GPL-2.0-or-later
"""Boot a clean root, with systemd as process 1."""

import shutil

from rig import images, programs, userland, vm
from rig.arch import NATIVE
from rig.hosts import DEFAULT_ICOUNT, EMULATED_HOST_CPUS, TCG_CPUS
from rig.kernel import Kernel
from rig.options import DEFAULT_KERNEL
from rig.steps import run

SLOW = 1200
SYSTEMD_ARGUMENTS = [
    "rig_init=/usr/lib/systemd/systemd",
    # A loaded machine spoils the TSC's calibration, and systemd would then time out.
    "clocksource=hpet",
    "systemd.condition_needs_update=no",
    "systemd.condition_first_boot=no",
    "systemd.default_timeout_start_sec=900",
    "systemd.getty_auto=no",
    "systemd.mask=getty.target",
]
UNUSED = "proc|run|usr/(src/linux[^/]*|include|libexec/gcc|share/(doc|locale))|var/lib/apt/lists"


def make_images(root, directory, with_modules):
    """Of the four, only the last disk is the rig's: it has the command channel."""
    linux = Kernel(DEFAULT_KERNEL, NATIVE, root.path)
    shutil.copytree(programs.channel(NATIVE), directory / "rig/usr/bin", symlinks=True)
    userland.make_disk(directory / "rig", directory / "channel")
    unused = UNUSED if with_modules else f"{UNUSED}|usr/lib/modules/[^/]*/kernel"
    disk = directory / "root"
    run("mkfs.erofs", "-b4096", "-x-1", f"--exclude-regex=^({unused})/", disk, root.path)
    return images.Images(linux.image, images.initramfs(linux), disk, directory / "channel")


def boot(parent, name, qemu, boot_images, qemu_args, with_pmu=False):
    """Only the rig's own emulator has a PMU."""
    hardware = vm.Hardware(
        binary=str(qemu),
        arch=NATIVE,
        accelerator="tcg",
        cpu=EMULATED_HOST_CPUS[NATIVE] if with_pmu else f"{TCG_CPUS[NATIVE]},pmu=off",
        icount=DEFAULT_ICOUNT if with_pmu else None,
        images=boot_images,
        smp=1,
        memory_mib=3072,
        qemu_args=qemu_args,
        kernel_args=SYSTEMD_ARGUMENTS,
    )
    with vm.Vm(parent, name, hardware) as machine:
        machine.wait_for_boot()
        script = "until [ -S /run/systemd/private ]; do sleep 1; done"
        machine.run(f"{script}; systemctl is-system-running --wait", check=False, timeout=SLOW)
        yield machine
        assert machine.take_kernel_complaints() == ""


def state(machine, unit):
    return machine.run(["systemctl", "is-active", unit], check=False).stdout.strip()


def count(guest, event):
    """None if perf cannot count the event."""
    command = ["perf", "stat", "-x,", "-e", event, "sleep", "0.1"]
    lines = guest.run(command, check=False, timeout=SLOW).stderr.splitlines()
    values = [line.partition(",")[0] for line in lines if f",{event}," in line]
    return float(values[0]) if values and not values[0].startswith("<") else None
