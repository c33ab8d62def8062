# SPDX-License-Identifier: GPL-2.0-or-later
"""Fetch and unpack Debian packages of any suite and architecture, without installing them."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .arch import Arch
from .steps import run

DEFAULT_SECURITY_MIRROR = "http://deb.debian.org/debian-security"


def _mirror(suite: str) -> str:
    """Security updates are in an archive of their own, which many mirrors lack."""
    if suite.endswith("-security"):
        return os.environ.get("VIRTIO_PERF_SECURITY_MIRROR") or DEFAULT_SECURITY_MIRROR
    return Path("/etc/apt/sources.list").read_text().split()[1]


class Archive:
    """A private apt that believes that nothing is installed."""

    def __init__(self, suites: str, arch: Arch, state: Path, kind: str) -> None:
        self._downloads = state / "archives"
        (self._downloads / "partial").mkdir(parents=True)
        (state / "lists/partial").mkdir(parents=True)
        sources = [f"{kind} {_mirror(suite)} {suite} main\n" for suite in suites.split()]
        (state / "sources.list").write_text("".join(sources))
        settings = {
            "APT::Architecture": arch.debian,
            "APT::Architectures": arch.debian,
            "APT::Sandbox::User": "root",
            "Acquire::Retries": 3,
            "Dir::Cache": state,
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::State": state,
            "Dir::State::status": "/dev/null",
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        run("apt-get", *self._options, "update", "--error-on=any")

    def dependencies(self, package: str) -> list[str]:
        listing = run("apt-cache", *self._options, "depends", package)
        return re.findall(r"Depends: ([a-z0-9][^\s:]*)", listing)

    def unpack(self, packages: list[str], root: Path) -> None:
        run("apt-get", *self._options, "download", *packages, cwd=self._downloads)
        self._extract(root)

    def unpack_with_dependencies(self, packages: list[str], root: Path) -> None:
        run("apt-get", *self._options, "install", "--yes", "--download-only", *packages)
        self._extract(root)

    def download_source(self, package: str, directory: Path) -> None:
        """The newest version, from an archive of kind "deb-src"."""
        run("apt-get", *self._options, "source", "--download-only", package, cwd=directory)

    def _extract(self, root: Path) -> None:
        # Older packages still ship files in /lib.
        for name in ("bin", "lib", "sbin"):
            (root / "usr" / name).mkdir(parents=True, exist_ok=True)
            if not (root / name).is_symlink():
                (root / name).symlink_to(f"usr/{name}")
        script = 'dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink -C "$2"'
        for package in sorted(self._downloads.glob("*.deb")):
            run("bash", "-o", "pipefail", "-c", script, "extract", package, root)
            package.unlink()


@contextmanager
def archive(suites: str, arch: Arch, kind: str = "deb") -> Iterator[Archive]:
    """Several suites have spaces between them."""
    with tempfile.TemporaryDirectory() as state:
        yield Archive(suites, arch, Path(state), kind)
