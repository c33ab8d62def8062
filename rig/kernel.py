# SPDX-License-Identifier: GPL-2.0-or-later
"""Debian's stock kernels, unpacked, and our module built for them."""

from __future__ import annotations

import lzma
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import debian
from .arch import NATIVE, X86_64, Arch
from .paths import BUILD, IMAGES, SOURCE, STORE
from .steps import RigError, copy, digest, locked, produce, remove, run, say, update

SUITES = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie", "7.3": "trixie-backports"}
MODULE_SOURCE = SOURCE / "guest/virtio_perf"
BUILD_SCRIPT = SOURCE / "scripts/build-module"
BUILD_LOG = "build.log"
# Whole classes of drivers for hardware that no VM of ours has.
UNUSED_MODULES = """
    sound drivers/gpu drivers/media drivers/net drivers/infiniband drivers/iio drivers/scsi
    drivers/usb drivers/staging
""".split()


@dataclass(frozen=True)
class Kernel:
    series: str
    arch: Arch
    root: Path

    @property
    def release(self) -> str:
        return next((self.root / "usr/lib/modules").iterdir()).name

    @property
    def headers(self) -> Path:
        return self.root / f"usr/src/linux-headers-{self.release}"

    @property
    def image(self) -> Path:
        """The kernel, in the form that boots fastest."""
        return produce(
            IMAGES / f"linux-{self.release}", f"extracting Linux {self.release}", self._extract
        )

    @property
    def packaged_image(self) -> Path:
        """The kernel as Debian ships it, which kexec needs."""
        return produce(
            IMAGES / f"vmlinuz-{self.release}",
            f"copying Linux {self.release}",
            lambda target: copy(next(self.root.rglob("vmlinuz*")), target),
        )

    def _extract(self, target: Path) -> None:
        image = next(self.root.rglob("vmlinuz*")).read_bytes()
        target.write_bytes(_decompress_bzimage(image) if self.arch == X86_64 else image)

    def module_files(self, names: list[str]) -> list[Path]:
        """The files to load, in order, for those of `names` that are not built in."""
        listing = run(
            "modprobe", "-d", self.root, "-S", self.release, "--show-depends", "--all", *names
        )
        return [Path(name) for name in dict.fromkeys(re.findall(r"insmod (\S+)", listing))]


def read_module(path: Path) -> bytes:
    """Without its signature, which takes longer to check than the module does to load."""
    module = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    return module.removesuffix(b"~Module signature appended~\n")


def _decompress_bzimage(image: bytes) -> bytes:
    """QEMU boots the ELF file inside directly, which saves seconds of emulation."""
    # Fields of the x86 boot protocol: setup_sects, payload_offset, payload_length.
    start = (image[0x1F1] + 1) * 512 + int.from_bytes(image[0x248:0x24C], "little")
    length = int.from_bytes(image[0x24C:0x250], "little")
    # The payload ends with its decompressed size. zstd reads xz as well.
    payload = image[start : start + length - 4]
    return subprocess.run(["zstd", "-d"], input=payload, capture_output=True, check=True).stdout


def _versioned_dependencies(archive: debian.Archive, packages: list[str]) -> list[str]:
    found: list[str] = []
    pending = list(packages)
    while pending:
        for name in archive.dependencies(pending.pop()):
            if re.match(r"linux-[a-z]+-\d+\.\d+", name) and name not in found:
                found.append(name)
                pending.append(name)
    return found


def _unpack(series: str, arch: Arch, root: Path) -> None:
    with debian.archive(SUITES[series], arch) as archive:
        metapackages = [f"linux-image-{arch.debian}", f"linux-headers-{arch.debian}"]
        packages = _versioned_dependencies(archive, metapackages)
        if not any(re.search(rf"-{re.escape(series)}\D", name) for name in packages):
            raise RigError(f"Debian's {SUITES[series]} no longer has Linux {series}")
        # The helper programs of the module build run here, not in the guest.
        helpers = [name for name in packages if name.startswith("linux-kbuild-")]
        archive.unpack([n for n in packages if n not in helpers and "unsigned" not in n], root)
    with debian.archive(SUITES[series], NATIVE) as archive:
        archive.unpack(helpers, root)

    kernel = Kernel(series, arch, root)
    makefile = kernel.headers / "Makefile"
    makefile.write_text(
        makefile.read_text().replace("/usr/src/", f"{root.with_suffix('')}/usr/src/")
    )
    for name in UNUSED_MODULES:
        remove(root / "usr/lib/modules" / kernel.release / "kernel" / name)
    run("depmod", "-b", root, kernel.release)


def get(series: str, arch: Arch) -> Kernel:
    root = produce(
        STORE / f"linux-{series}-{arch.name}",
        f"downloading Linux {series} for {arch.name}",
        lambda partial: _unpack(series, arch, partial),
    )
    return Kernel(series, arch, root)


def make_module(kernel: Kernel, directory: Path, *variables: str) -> str:
    return run(
        BUILD_SCRIPT,
        kernel.headers,
        directory,
        f"ARCH={kernel.arch.linux}",
        f"CROSS_COMPILE={kernel.arch.triplet}-",
        f"CC={kernel.arch.triplet}-gcc",
        "KCFLAGS=-Werror",
        *variables,
    )


def module(kernel: Kernel) -> Path:
    directory = BUILD / "module" / kernel.release
    finished = directory / "finished/virtio_perf.ko"

    def build() -> None:
        say(f"building the module for Linux {kernel.release}")
        (directory / BUILD_LOG).write_text(make_module(kernel, directory))
        copy(directory / finished.name, Path(f"{finished}.partial"))
        Path(f"{finished}.partial").rename(finished)

    key = digest(MODULE_SOURCE, SOURCE / "include", BUILD_SCRIPT, BUILD_LOG)
    with locked(directory):
        update(directory / "stamp", key, build)
    return finished


def module_warnings(kernel: Kernel) -> list[str]:
    """Those that -Werror lets pass, such as objtool's and modpost's."""
    log = (module(kernel).parents[1] / BUILD_LOG).read_text()
    # The build root has one set of tools for all kernels.
    return [
        line
        for line in log.splitlines()
        if "warning:" in line.lower() and "differs from the one used" not in line
    ]
