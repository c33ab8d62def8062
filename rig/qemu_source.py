# SPDX-License-Identifier: GPL-2.0-or-later
"""Keep a QEMU tree equal to Debian's source plus our work, touching only what changed."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path

from .arch import ARM64, X86_64
from .paths import BUILD, SOURCE, STORE
from .steps import copy, digest, files_under, produce, remove, run, update, write_if_changed

TREE = BUILD / "qemu/source"
# Debian's version of each file that a patch or a graft has ever replaced.
ORIGINALS = BUILD / "qemu/originals"
# Our files and the patched ones, as last copied into the tree.
GRAFTED = BUILD / "qemu/grafted"

GRAFT_SCRIPT = SOURCE / "scripts/graft-qemu"
RIG_PATCHES = SOURCE / "rig/patches"
GRAFT_INPUTS = [SOURCE / name for name in "patches/qemu hw include qapi lib tests/qtest".split()]

DEVICE_LIST = "rig"
MACHINES = {X86_64: "Q35", ARM64: "ARM_VIRT"}
DEVICES = "PCI_BRIDGE PCIE_PORT VIRTIO_PCI VIRTIO_BLK VIRTIO_SERIAL VIRTIO_9P".split()


def _download(directory: Path) -> None:
    directory.mkdir()
    run("apt-get", "update")
    run("apt-get", "source", "--download-only", "qemu", cwd=directory)


def _unpack(tree: Path) -> None:
    download = produce(STORE / "qemu-10.0-source", "downloading QEMU's source", _download)
    run("dpkg-source", "--no-copy", "--extract", next(download.glob("*.dsc")), tree)
    # Firmware source is most of the tree, and we use Debian's binaries.
    remove(tree / "roms")


def _original(name: Path) -> Path | None:
    if not (ORIGINALS / name).exists():
        if (GRAFTED / name).exists() or not (TREE / name).exists():
            return None
        copy(TREE / name, ORIGINALS / name)
    return ORIGINALS / name


def _stage(staging: Path) -> None:
    """Graft onto a sparse copy of the tree: just the files that patches name."""
    rig_patches = sorted(RIG_PATCHES.glob("*.patch"))
    names = ["VERSION", "hw/virtio/Kconfig"]
    for patch in (*rig_patches, *SOURCE.glob("patches/qemu/*.patch")):
        names += re.findall(r"^--- a/(\S+)", patch.read_text(), re.MULTILINE)
    for name in names:
        if original := _original(Path(name)):
            copy(original, staging / name)

    run(GRAFT_SCRIPT, staging)
    for patch in rig_patches:
        run("patch", "-p1", "--batch", "--no-backup-if-mismatch", "-i", patch, cwd=staging)

    hooked = "config VIRTIO_PERF" in (staging / "hw/virtio/Kconfig").read_text()
    for arch, machine in MACHINES.items():
        symbols = [machine, *DEVICES, *(["VIRTIO_PERF"] if hooked else [])]
        write_if_changed(
            staging / f"configs/devices/{arch.gnu}-softmmu/{DEVICE_LIST}.mak",
            "".join(f"CONFIG_{symbol}=y\n" for symbol in symbols).encode(),
        )


def _names_under(directory: Path) -> set[Path]:
    return {file.relative_to(directory) for file in files_under(directory)}


def _graft() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        staging = Path(scratch)
        _stage(staging)
        wanted = _names_under(staging)
        for name in _names_under(GRAFTED) - wanted:
            if original := _original(name):
                write_if_changed(TREE / name, original.read_bytes())
            else:
                remove(TREE / name)
            remove(GRAFTED / name)
        for name in wanted:
            _original(name)
            copy(staging / name, GRAFTED / name)
            write_if_changed(TREE / name, (staging / name).read_bytes())
            shutil.copymode(staging / name, TREE / name)


def key() -> str:
    """A digest of everything that we put into the tree."""
    return digest(*GRAFT_INPUTS, GRAFT_SCRIPT, RIG_PATCHES, MACHINES, DEVICES)


def unpack() -> Path:
    return produce(TREE, "unpacking QEMU", _unpack)


def synchronize() -> None:
    """The caller holds the lock on QEMU's builds."""
    unpack()
    update(BUILD / "qemu/grafted.stamp", key(), _graft)
