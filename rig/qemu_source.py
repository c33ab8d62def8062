# SPDX-License-Identifier: GPL-2.0-or-later
"""Keep a QEMU tree equal to Debian's source plus our work, touching only what changed."""

from __future__ import annotations

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import debian
from .arch import ARM64, NATIVE, X86_64
from .paths import BUILD, SOURCE, STORE
from .steps import copy, digest, files_under, produce, remove, run, update, write_if_changed

GRAFT_SCRIPT = SOURCE / "scripts/graft-qemu"
RIG_PATCHES = SOURCE / "rig/patches"
GRAFT_INPUTS = [
    SOURCE / name for name in "patches/qemu hw include qapi lib tests/data tests/qtest".split()
]

DEVICE_LIST = "rig"
MACHINES = {X86_64: "Q35", ARM64: "ARM_VIRT"}
DEVICES = "PCI_BRIDGE PCIE_PORT VIRTIO_PCI VIRTIO_BLK VIRTIO_SERIAL VIRTIO_9P".split()


def _names_under(directory: Path) -> set[Path]:
    return {file.relative_to(directory) for file in files_under(directory)}


def key() -> str:
    """A digest of everything that we put into a tree."""
    return digest(*GRAFT_INPUTS, GRAFT_SCRIPT, RIG_PATCHES, MACHINES, DEVICES)


@dataclass(frozen=True)
class Release:
    """The newest QEMU of some Debian suites."""

    name: str
    suites: str
    # Holds the tree and its builds.
    directory: Path
    # Whether it runs the rig's machines, and so needs the rig's patches.
    runs_machines: bool

    @property
    def tree(self) -> Path:
        return self.directory / "source"

    @property
    def _originals(self) -> Path:
        """Debian's version of each file that a patch or a graft has ever replaced."""
        return self.directory / "originals"

    @property
    def _grafted(self) -> Path:
        """Our files and the patched ones, as last copied into the tree."""
        return self.directory / "grafted"

    def _download(self, directory: Path) -> None:
        directory.mkdir()
        with debian.archive(self.suites, NATIVE, "deb-src") as archive:
            archive.download_source("qemu", directory)

    def extract(self, tree: Path) -> None:
        download = produce(
            STORE / f"qemu-{self.name}-source", "downloading QEMU's source", self._download
        )
        run("dpkg-source", "--no-copy", "--extract", next(download.glob("*.dsc")), tree)
        # Firmware source is most of the tree, and we use Debian's binaries.
        remove(tree / "roms")

    def _original(self, name: Path) -> Path | None:
        if not (self._originals / name).exists():
            if (self._grafted / name).exists() or not (self.tree / name).exists():
                return None
            copy(self.tree / name, self._originals / name)
        return self._originals / name

    def _stage(self, staging: Path) -> None:
        """Graft onto a sparse copy of the tree: just the files that patches name."""
        rig_patches = sorted(RIG_PATCHES.glob("*.patch")) if self.runs_machines else []
        names = ["VERSION"]
        for patch in (*rig_patches, *SOURCE.glob("patches/qemu/*.patch")):
            names += re.findall(r"^--- a/(\S+)", patch.read_text(), re.MULTILINE)
        for name in names:
            if original := self._original(Path(name)):
                copy(original, staging / name)

        run(GRAFT_SCRIPT, staging)
        for patch in rig_patches:
            run("patch", "-p1", "--batch", "--no-backup-if-mismatch", "-i", patch, cwd=staging)

        for arch, machine in MACHINES.items():
            symbols = [machine, *DEVICES, "VIRTIO_PERF"]
            write_if_changed(
                staging / f"configs/devices/{arch.gnu}-softmmu/{DEVICE_LIST}.mak",
                "".join(f"CONFIG_{symbol}=y\n" for symbol in symbols).encode(),
            )

    def _graft(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            staging = Path(scratch)
            self._stage(staging)
            wanted = _names_under(staging)
            for name in _names_under(self._grafted) - wanted:
                if original := self._original(name):
                    write_if_changed(self.tree / name, original.read_bytes())
                else:
                    remove(self.tree / name)
                remove(self._grafted / name)
            for name in wanted:
                self._original(name)
                copy(staging / name, self._grafted / name)
                write_if_changed(self.tree / name, (staging / name).read_bytes())
                shutil.copymode(staging / name, self.tree / name)

    def unpack(self) -> Path:
        return produce(self.tree, "unpacking QEMU", self.extract)

    def synchronize(self) -> None:
        """The caller holds the lock on the directory."""
        self.unpack()
        update(self.directory / "grafted.stamp", key(), self._graft)


STABLE = Release("10.0", "trixie trixie-security", BUILD / "qemu", runs_machines=True)
NEWEST = Release("newest", "trixie-backports", BUILD / "qemu-newest", runs_machines=False)
