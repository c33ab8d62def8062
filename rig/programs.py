# SPDX-License-Identifier: GPL-2.0-or-later
"""Build what the top-level meson.build describes, and the rig's own program."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from . import instrumentation, toolchain
from .arch import Arch
from .paths import BUILD, SOURCE, STORE
from .steps import digest, files_under, locked, produce, remove, remove_unused, run, say, update

# Anything else in the checkout may be something that meson reads.
NOT_INPUTS = ".* *.md LICENSES build* debian docs hw out patches qapi rig spec".split()
CHANNEL_SOURCE = SOURCE / "rig/channel"
# In the installed tree.
HOST_PMU_DOUBLE = "usr/lib/virtio-perf-tests/host-pmu.so"
# The tests' own programs stay as they are: some have their instructions counted.
INSTRUMENTED_PROGRAMS = ("virtio-perf", "virtio-perf-agent", "virtio-perf-broker")
KEEP_SECONDS = 6 * 3600


def _is_input(file: Path) -> bool:
    """Kbuild has the module, QEMU the qtests, and only tools/ has Python that the build runs."""
    if file.suffix in (".py", ".pyc"):
        return file.is_relative_to(SOURCE / "tools")
    return not any(file.is_relative_to(SOURCE / it) for it in ("guest/virtio_perf", "tests/qtest"))


def _source_digests() -> dict[str, str]:
    inputs = [path for path in SOURCE.iterdir() if not any(map(path.match, NOT_INPUTS))]
    return {str(file): digest(file) for file in files_under(*inputs) if _is_input(file)}


def _touch_changed(digests: dict[str, str], record: Path) -> None:
    """Ninja goes by time, but another checkout's different file may well be older."""
    if record.exists():
        before = json.loads(record.read_text())
        built = record.stat().st_mtime
        for name, value in digests.items():
            if before.get(name) != value and Path(name).stat().st_mtime < built:
                Path(name).touch()
    record.write_text(json.dumps(digests))


def _cross_file(arch: Arch) -> Path:
    path = BUILD / f"programs/{arch.name}.ini"
    tools = {"c": "gcc", "ar": "ar", "strip": "strip", "pkg-config": "pkg-config"}
    path.write_text(
        "[binaries]\n"
        + "".join(f"{role} = '{arch.triplet}-{tool}'\n" for role, tool in tools.items())
        + "[host_machine]\nsystem = 'linux'\nendian = 'little'\n"
        + f"cpu_family = '{arch.gnu}'\ncpu = '{arch.gnu}'\n"
    )
    return path


def _compiler_options(arch: Arch, instrumented: bool) -> list[str]:
    """Only Debian's GCC cross-compiles, and shares its coverage counters with QEMU's objects."""
    if instrumented:
        return [*instrumentation.MESON_OPTIONS, "-Dolder_gcc=true"]
    if not arch.is_native:
        return [f"--cross-file={_cross_file(arch)}", "-Dolder_gcc=true"]
    if not (compiler := toolchain.gcc_16()):
        say("using Debian's older GCC; install micromamba, and ./dev fetches GCC 16")
        return ["-Dolder_gcc=true"]
    native_file = BUILD / "programs/native.ini"
    native_file.write_text(f"[binaries]\nc = '{compiler}'\n")
    return [f"--native-file={native_file}"]


def build_directory(arch: Arch, instrumented: bool = False) -> Path:
    if instrumented:
        return instrumentation.DIRECTORY / "programs"
    return BUILD / "programs" / arch.name


def _instrumented_programs(directory: Path) -> dict[Path, Path]:
    """Where each is in the build directory, and where in the installed tree."""
    places = json.loads((directory / "meson-info/intro-installed.json").read_text())
    return {
        Path(built).relative_to(directory): Path(place).relative_to("/")
        for built, place in places.items()
        if Path(built).name in INSTRUMENTED_PROGRAMS and Path(built).is_relative_to(directory)
    }


def compile_all(arch: Arch, instrumented: bool = False) -> None:
    """The caller holds the lock on the build directory."""
    directory = build_directory(arch, instrumented)
    record = Path(f"{directory}.sources")
    _touch_changed(_source_digests(), record)
    key = digest(instrumentation.key() if instrumented else "", str(toolchain.gcc_16()))
    update(Path(f"{directory}.stamp"), key, lambda: remove(directory))
    try:
        if not (directory / "build.ninja").exists():
            remove(directory)
            options = _compiler_options(arch, instrumented)
            run("meson", "setup", "--prefix=/usr", *options, directory, SOURCE)
        run("ninja", "-C", directory, *(_instrumented_programs(directory) if instrumented else []))
    finally:
        record.touch()


def _with_instrumented_programs(arch: Arch, plain: Path) -> Path:
    directory = build_directory(arch, instrumented=True)

    def overlay(root: Path) -> None:
        shutil.copytree(plain, root, symlinks=True)
        with locked(directory):
            compile_all(arch, instrumented=True)
            for built, place in _instrumented_programs(directory).items():
                shutil.copy(directory / built, root / place)

    name = f"{plain.name}-{instrumentation.key()}"
    return produce(plain.with_name(name), "building the instrumented tools", overlay)


def installed(arch: Arch) -> Path:
    """The tree that `meson install` makes."""

    def install(root: Path) -> None:
        root.mkdir()
        with locked(build_directory(arch)):
            compile_all(arch)
            run("meson", "install", "-C", build_directory(arch), "--no-rebuild", "--destdir", root)
        remove_unused(root.parent.iterdir(), KEEP_SECONDS)

    key = digest(_source_digests(), str(toolchain.gcc_16()))
    plain = produce(
        BUILD / f"programs/installed/{arch.name}-{key}",
        f"building the tools and tests for {arch.name}",
        install,
    )
    return _with_instrumented_programs(arch, plain) if instrumentation.applies_to(arch) else plain


def channel(arch: Arch) -> Path:
    """A directory that holds rig-channel and in-guest."""

    def build(directory: Path) -> None:
        directory.mkdir()
        flags = "-std=gnu23 -D_GNU_SOURCE -O2 -Wall -Werror -static".split()
        sources = sorted(CHANNEL_SOURCE.glob("*.c"))
        run(f"{arch.triplet}-gcc", *flags, *sources, "-o", directory / "rig-channel")
        (directory / "in-guest").symlink_to("rig-channel")

    return produce(
        STORE / f"channel-{arch.name}-{digest(CHANNEL_SOURCE)}",
        f"building the command channel for {arch.name}",
        build,
    )
