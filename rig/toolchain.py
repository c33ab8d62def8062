# SPDX-License-Identifier: GPL-2.0-or-later
"""The packages of the build root. Add to a list, and the next run installs it."""

from __future__ import annotations

from pathlib import Path

from .arch import ARCHES, FOREIGN, NATIVE
from .paths import STORE
from .steps import locked, run, say, write_if_changed

LIBRARIES = """
    libattr1-dev libbpf-dev libc6-dev libcap-ng-dev libelf-dev libfdt-dev libglib2.0-dev
    libiberty-dev libjson-glib-dev libmicrohttpd-dev libncurses-dev libpfm4-dev libseccomp-dev
    libsystemd-dev libtraceevent-dev libtracefs-dev liburing-dev pkgconf zlib1g-dev
""".split()

BUILD_TOOLS = f"""
    bpftool bzip2 clang dpkg-dev erofs-utils gcc gcc-{FOREIGN.triplet.replace("_", "-")} git
    kmod libjs-d3 llvm make meson ninja-build patch python3-pip python3-setuptools python3-venv
    python3-wheel qemu-system-data seabios util-linux xz-utils zstd
""".split()

# For this machine alone: only its programs get "virtio-perf libvirt".
NATIVE_LIBRARIES = "libvirt-dev libxml2-dev".split()

# Kept apart so that the demo does not wait for them.
TEST_TOOLS = """
    clang-tidy libclang-rt-dev mount mypy perl python3-pytest python3-pytest-xdist shellcheck
    sparse trace-cmd
""".split()

TYPESETTER = "lmodern texlive-latex-recommended".split()

INSTALLED = Path("/var/lib/rig/installed")


def _missing(packages: list[str]) -> list[str]:
    installed = INSTALLED.read_text().split() if INSTALLED.exists() else []
    return [package for package in packages if package not in installed]


def install(packages: list[str], what: str) -> None:
    if not _missing(packages):
        return
    with locked(INSTALLED):
        if missing := _missing(packages):
            say(f"installing {what} in the build root")
            # An earlier run may have been interrupted.
            run("dpkg", "--configure", "--pending")
            run("apt-get", "update")
            run("apt-get", "install", "--yes", *missing)
            run("apt-get", "clean")
            with INSTALLED.open("a") as record:
                print(*missing, sep="\n", file=record)


def gcc_16() -> Path | None:
    """The compiler that buildroot.py has fetched, made to use Debian's libraries."""
    compiler = STORE / f"gcc-16/bin/{NATIVE.gnu}-conda-linux-gnu-gcc"
    if not compiler.exists():
        return None
    # They add a run path to each program, with which a static one crashes.
    for specs in compiler.parents[1].glob("lib/gcc/*/*/specs"):
        specs.unlink(missing_ok=True)
    flags = f"--sysroot=/ -idirafter /usr/include/{NATIVE.triplet} -B/usr/lib/{NATIVE.triplet}"
    wrapper = Path("/usr/local/bin/gcc-16")
    write_if_changed(wrapper, f'#!/bin/sh\nexec {compiler} {flags} "$@"\n'.encode())
    wrapper.chmod(0o755)
    return wrapper


def install_build_tools() -> None:
    libraries = [f"{name}:{arch.debian}" for name in LIBRARIES for arch in ARCHES.values()]
    install(BUILD_TOOLS + NATIVE_LIBRARIES + libraries, "compilers and libraries")


def install_test_tools() -> None:
    install(TEST_TOOLS, "linters and test tools")
