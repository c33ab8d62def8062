# SPDX-License-Identifier: GPL-2.0-or-later
"""The whole `git am` series for QEMU, and a tree of Debian's QEMU that has it applied."""

from __future__ import annotations

import tempfile
from pathlib import Path

from . import qemu_source
from .paths import BUILD, SOURCE
from .steps import RigError, produce, remove, run

REPOSITORY = BUILD / "package/qemu.git"
TREE = BUILD / "package/qemu-source"
BASE = "base"

# Our own files come first, since nothing builds them until patches/qemu/ does.
FILE_COMMITS = {
    "include/standard-headers": (
        "standard-headers: add virtio_perf.h",
        "The wire format of the performance monitoring device, which it shares\n"
        "with the Linux driver. The device ID is provisional.",
    ),
    "hw/virtio/perf-lib": (
        "virtio-perf: add the device's core",
        "Its queues' logic, its policy and its host perf events. Other programs\n"
        "use the same code, so it has no QEMU in it.",
    ),
    "qapi": (
        "qapi: add the schema of virtio-perf",
        "A later patch includes it.",
    ),
    "hw include": (
        "virtio-perf: add the front end",
        "It opens perf events on the vCPU threads for a guest that has no PMU,\n"
        "as far as the operator's policy allows. A later patch builds it.",
    ),
    "tests": (
        "tests/qtest: add the virtio-perf tests",
        "A later patch runs them.",
    ),
}


def _changelog(field: str) -> str:
    return run("dpkg-parsechangelog", f"--show-field={field}", cwd=SOURCE).strip()


class _Git:
    """Commits as the packages' maintainer and at their date, so that a series repeats."""

    def __init__(self, repository: Path, tree: Path) -> None:
        name, _, address = _changelog("Maintainer").removesuffix(">").partition(" <")
        identity = {"NAME": name, "EMAIL": address, "DATE": _changelog("Date")}
        self._tree = tree
        self._variables = {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(tree)}
        for role in ("AUTHOR", "COMMITTER"):
            self._variables |= {f"GIT_{role}_{key}": value for key, value in identity.items()}

    def __call__(self, *words: str | Path) -> str:
        return run("git", "-c", "gc.auto=0", *words, cwd=self._tree, **self._variables)


def _import_debian(repository: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "qemu")
        qemu_source.STABLE.extract(tree)
        remove(tree / ".pc")
        run("git", "init", "--bare", repository)
        git = _Git(repository, tree)
        git("-c", "core.looseCompression=0", "add", "--all", "--force")
        git("commit", "--quiet", "--message=Debian's QEMU")
        git("tag", BASE)
    (repository / "index").unlink()


def _commit_series(repository: Path, tree: Path) -> None:
    git = _Git(repository, tree)
    git("checkout", "--quiet", "--force", "-B", "series", BASE)
    hooks = sorted(SOURCE.glob("patches/qemu/*.patch"))
    run(qemu_source.GRAFT_SCRIPT, tree)
    for patch in reversed(hooks):
        git("apply", "--reverse", patch)
    for paths, (subject, body) in FILE_COMMITS.items():
        git("add", "--force", *paths.split())
        git("commit", "--signoff", "-m", subject, "-m", body)
    if left_over := git("status", "--short"):
        raise RigError(f"FILE_COMMITS in {__file__} has no patch for:\n{left_over}")
    git("am", *hooks)


def write(directory: Path) -> None:
    """Also brings TREE up to date, touching only what changed. The caller holds a lock."""
    produce(REPOSITORY, "importing QEMU's source", _import_debian)
    with tempfile.TemporaryDirectory() as scratch:
        repository, tree = Path(scratch, "git"), Path(scratch, "tree")
        tree.mkdir()
        run("git", "clone", "--bare", "--shared", REPOSITORY, repository)
        _commit_series(repository, tree)
        git = _Git(repository, tree)
        git("format-patch", "--no-signature", "--zero-commit", f"-o{directory}", BASE)
        git("push", "--force", REPOSITORY, "series")
    TREE.mkdir(exist_ok=True)
    git = _Git(REPOSITORY, TREE)
    # After the build directory is copied, the index has wrong times for every file.
    git("update-index", "-q", "--refresh")
    git("read-tree", "--reset", "-u", "series")
