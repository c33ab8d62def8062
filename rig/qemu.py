# SPDX-License-Identifier: GPL-2.0-or-later
"""Build QEMU: natively with TCG for both guests, and KVM-only for the other architecture."""

from __future__ import annotations

import os
from pathlib import Path

from . import debian, instrumentation, qemu_instrumented, qemu_source
from .arch import ARCHES, NATIVE, X86_64, Arch
from .paths import STORE
from .qemu_source import NEWEST, STABLE, Release
from .steps import copy, digest, locked, produce, run, say, update

QTEST = "tests/qtest/virtio-perf-test"

CONFIGURE_OPTIONS = """
    --without-default-features --without-default-devices --disable-download
    --disable-install-blobs --disable-debug-info --disable-docs --disable-tools
    --enable-werror --enable-kvm --enable-seccomp --enable-virtfs --enable-attr
    --enable-fdt=system --enable-trace-backends=log
""".split()


def _configure_options(runs_on: Arch, release: Release) -> list[str]:
    targets = list(ARCHES.values()) if runs_on.is_native and release.runs_machines else [runs_on]
    options = [
        *CONFIGURE_OPTIONS,
        "--target-list=" + ",".join(f"{arch.gnu}-softmmu" for arch in targets),
        *(f"--with-devices-{arch.gnu}={qemu_source.DEVICE_LIST}" for arch in targets),
    ]
    # As in the package, for record's stacks. On arm64 the compiler keeps them anyway.
    if runs_on == X86_64:
        options.append("--extra-cflags=-fno-omit-frame-pointer")
    if runs_on.is_native:
        return [*options, "--enable-tcg"]
    return [*options, "--disable-tcg", f"--cross-prefix={runs_on.triplet}-"]


def _unpack_python_modules(root: Path) -> None:
    for suite, package in (("trixie", "python3-pycotap"), (NEWEST.suites, "python3-qemu-qmp")):
        with debian.archive(suite, NATIVE) as archive:
            archive.unpack([package], root)


def _environment(release: Release) -> list[str]:
    """The start of a command line that gives the build what the build root lacks."""
    if release is STABLE:
        return []
    root = produce(
        STORE / "qemu-newest-python", "downloading QEMU's Python modules", _unpack_python_modules
    )
    return ["env", f"PYTHONPATH={root}/usr/lib/python3/dist-packages"]


def build_directory(runs_on: Arch, release: Release = STABLE) -> Path:
    return release.directory / runs_on.name


def _build(target: str, runs_on: Arch, release: Release, instrumented: bool = False) -> Path:
    directory = build_directory(runs_on, release)
    options = _configure_options(runs_on, release)
    key = digest(qemu_source.key(), options, *(qemu_instrumented.RECIPE if instrumented else []))
    # A copy that is replaced in one step, so that a VM can start during a link.
    shelf = instrumentation.DIRECTORY if instrumented else directory
    finished = shelf / "finished" / Path(target).name
    stamp = Path(f"{finished}.stamp")

    def configure() -> None:
        say(f"configuring QEMU for {runs_on.name} hosts")
        directory.mkdir(exist_ok=True)
        run(*_environment(release), release.tree / "configure", *options, cwd=directory)

    def compile_and_publish() -> None:
        release.synchronize()
        update(directory / "configure.stamp", digest(options), configure)
        say(f"building {finished.name} for {runs_on.name} hosts")
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        run(*_environment(release), "ninja", jobs, target, cwd=directory)
        built = qemu_instrumented.relink(directory, target) if instrumented else directory / target
        copy(built, Path(f"{finished}.partial"))
        Path(f"{finished}.partial").rename(finished)

    if not stamp.exists() or stamp.read_text() != key:
        with locked(release.directory):
            update(stamp, key, compile_and_publish)
    return finished


def binary(guest: Arch, runs_on: Arch = NATIVE, release: Release = STABLE) -> Path:
    instrumented = release is STABLE and instrumentation.applies_to(runs_on)
    return _build(f"qemu-system-{guest.gnu}", runs_on, release, instrumented)


def emulator(host: Arch) -> Path:
    """It runs an emulated host, and is not under test itself."""
    return _build(f"qemu-system-{host.gnu}", NATIVE, STABLE)


def qtest(release: Release = STABLE) -> Path:
    return _build(QTEST, NATIVE, release)
