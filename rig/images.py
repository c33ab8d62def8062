# SPDX-License-Identifier: GPL-2.0-or-later
"""The four files that boot a VM: kernel, initramfs, Debian's disk and ours."""

from __future__ import annotations

import shutil
import stat
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import kernel, programs, qemu, userland
from .arch import ARM64, X86_64, Arch
from .kernel import Kernel
from .paths import IMAGES
from .steps import copy, digest, produce, remove_unused, run

# Images are made again when the code that makes them changes.
RECIPE = digest(Path(__file__), Path(kernel.__file__))
BOOT_MODULES = "virtio_pci virtio_blk virtio_console erofs overlay".split()
# For modprobe in the VM.
LATER_MODULES = {
    ARM64: "9p 9pnet_virtio vhost_vsock".split(),
    X86_64: "9p 9pnet_virtio kvm_amd msr vhost_vsock".split(),
}
X86_FIRMWARE = [
    Path("/usr/share/seabios/bios-256k.bin"),
    *(Path("/usr/share/qemu", name) for name in ("kvmvapic.bin", "linuxboot_dma.bin", "pvh.bin")),
]


@dataclass(frozen=True)
class Images:
    """Each is a file directly in IMAGES."""

    kernel: Path
    initramfs: Path
    debian: Path
    product: Path


def _cpio(files: dict[str, bytes]) -> bytes:
    archive = bytearray()
    for inode, (name, content) in enumerate([*files.items(), ("TRAILER!!!", b"")], start=1):
        mode = stat.S_IFREG | 0o755
        fields = (inode, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), content):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)


def initramfs(linux: Kernel) -> Path:
    init = programs.channel(linux.arch) / "rig-channel"

    def build(target: Path) -> None:
        files = {"init": init.read_bytes()}
        for order, module in enumerate(linux.module_files(BOOT_MODULES)):
            files[f"{order:02}-{module.name.removesuffix('.xz')}"] = kernel.read_module(module)
        target.write_bytes(_cpio(files))

    key = digest(str(init), linux.release, RECIPE)
    return produce(IMAGES / f"initramfs-{key}", f"packing an initramfs for {linux.release}", build)


def firmware() -> Path:
    def collect(directory: Path) -> None:
        for file in X86_FIRMWARE:
            copy(file, directory / file.name)

    return produce(IMAGES / f"firmware-{digest(X86_FIRMWARE)}", "collecting firmware", collect)


def _add_modules(linux: Kernel, root: Path) -> None:
    modules = Path("usr/lib/modules", linux.release)
    (root / modules / "kernel").mkdir(parents=True, exist_ok=True)
    for module in linux.module_files(LATER_MODULES[linux.arch]):
        target = root / modules / "kernel" / module.name.removesuffix(".xz")
        target.write_bytes(kernel.read_module(module))
    for name in ("modules.builtin", "modules.builtin.modinfo", "modules.order"):
        copy(linux.root / modules / name, root / modules / name)
    run("depmod", "-b", root / "usr", linux.release)


def _product(linux: Kernel, extras: dict[str, Path]) -> Path:
    installed = programs.installed(linux.arch)
    channel = programs.channel(linux.arch)

    def build(disk: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            shutil.copytree(installed, root, symlinks=True, dirs_exist_ok=True)
            shutil.copytree(channel, root / "usr/bin", symlinks=True, dirs_exist_ok=True)
            for name, file in extras.items():
                copy(file, root / name)
            _add_modules(linux, root)
            userland.make_disk(root, disk)
        remove_unused(IMAGES.glob("product-*"), programs.KEEP_SECONDS)

    key = digest(str(installed), str(channel), linux.release, RECIPE, *extras, *extras.values())
    return produce(IMAGES / f"product-{key}", f"packing a disk for {linux.arch.name}", build)


def _images(linux: Kernel, packages: Iterable[str], extras: dict[str, Path]) -> Images:
    return Images(
        kernel=linux.image,
        initramfs=initramfs(linux),
        debian=userland.disk(linux.arch, packages),
        product=_product(linux, extras),
    )


def for_guest(arch: Arch, series: str, packages: Iterable[str], with_module: bool) -> Images:
    linux = kernel.get(series, arch)
    extras = {}
    if with_module:
        extras[f"usr/lib/modules/{linux.release}/extra/virtio_perf.ko"] = kernel.module(linux)
    return _images(linux, packages, extras)


def for_host(arch: Arch, series: str, packages: Iterable[str]) -> Images:
    binary = qemu.binary(arch, runs_on=arch)
    return _images(kernel.get(series, arch), packages, {f"usr/bin/{binary.name}": binary})
