# SPDX-License-Identifier: GPL-2.0-or-later
"""Hold each directory to its upstream's manners."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import debian, kernel, programs, qemu, qemu_source
from .arch import NATIVE, X86_64
from .options import DEFAULT_KERNEL
from .outcome import Tally
from .paths import BUILD, SOURCE, STORE
from .steps import RigError, digest, files_under, locked, produce, run

# buildroot.py installs it, since Debian has no package.
RUFF = STORE / "ruff/bin/ruff"
PASSED = BUILD / "lint-passed"
# All but the module, which has Linux's manners.
C_DIRECTORIES = "bench guest/agent hw lib rig tests tools"
# Code that is built outside QEMU cannot call QEMU's helpers or use its arch macros.
ADVICE_FOR_QEMU_ONLY = re.compile(
    r"(?!hw/|tests/qtest/)\S+ \w+: .*(\bqemu_\w+|architecture specific|signal is not portable)"
)


class Unavailable(Exception):
    """The linter cannot run on this system."""


def _sources(directories: str, *suffixes: str) -> list[str]:
    files = files_under(*(SOURCE / name for name in directories.split()))
    return [str(file.relative_to(SOURCE)) for file in files if file.suffix in suffixes]


def _check_each(command: list[str], files: list[str], *inputs: Path) -> None:
    """A file that has passed is checked again once it, the command or an input changes."""
    key = digest(command, *inputs)
    PASSED.mkdir(exist_ok=True)

    def findings(file: str) -> str:
        stamp = PASSED / digest(key, file, SOURCE / file)
        if stamp.exists():
            return ""
        result = subprocess.run([*command, file], cwd=SOURCE, capture_output=True, text=True)
        if not result.returncode:
            stamp.touch()
            return ""
        lines = (result.stdout + result.stderr).splitlines() or [f"{file}: {command[0]} failed"]
        # clang-tidy's notes retrace each path step by step, and bury the findings.
        return "".join(f"{line}\n" for line in lines if ": note: " not in line and line[:1] != " ")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        if report := "".join(pool.map(findings, files)):
            raise RigError(report)


def _qemu_checkpatch() -> None:
    script = str(qemu_source.STABLE.unpack() / "scripts/checkpatch.pl")
    command = ["perl", script, "--no-tree", "--terse", "--color=never", "--file"]
    try:
        _check_each(command, _sources(C_DIRECTORIES, ".c", ".h"))
    except RigError as error:
        findings = [
            line
            for line in str(error).splitlines()
            if line and not line.startswith("total:") and not ADVICE_FOR_QEMU_ONLY.match(line)
        ]
        if findings:
            raise RigError("\n".join(findings)) from None


def _fetch_linux_checkpatch(directory: Path) -> None:
    """Debian ships it only inside the kernel's source."""
    directory.mkdir()
    name = f"linux-source-{DEFAULT_KERNEL}"
    files = ("checkpatch.pl", "const_structs.checkpatch", "spelling.txt")
    with tempfile.TemporaryDirectory() as scratch, debian.archive("trixie", NATIVE) as archive:
        archive.unpack([name], Path(scratch))
        tar = ["tar", "-xf", f"{scratch}/usr/src/{name}.tar.xz", "--strip-components=2"]
        run(*tar, *(f"{name}/scripts/{file}" for file in files), cwd=directory)


def _linux_checkpatch() -> None:
    scripts = produce(STORE / "checkpatch", "fetching Linux's checkpatch", _fetch_linux_checkpatch)
    script = str(scripts / "checkpatch.pl")
    command = ["perl", script, "--no-tree", "--terse", "--show-types", "--color=never"]
    # An out-of-tree module has to tell kernel versions apart.
    command += ["--ignore=LINUX_VERSION_CODE,CONSTANT_COMPARISON", "--file"]
    _check_each(command, _sources("guest/virtio_perf", ".c", ".h"))


def _tidy(directory: Path, prefix: Path) -> None:
    entries = json.loads((directory / "compile_commands.json").read_text())
    files = {os.path.normpath(directory / entry["file"]) for entry in entries}
    command = ["clang-tidy", "--quiet", f"--config-file={SOURCE}/.clang-tidy", f"-p={directory}"]
    command += ["--extra-arg=-Wno-everything"]
    headers = [SOURCE / name for name in _sources(C_DIRECTORIES + " include", ".h")]
    chosen = sorted(file for file in files if file.startswith(str(prefix)))
    _check_each(command, chosen, SOURCE / ".clang-tidy", SOURCE / "qapi", *headers)


def _clang_tidy() -> None:
    directory = programs.build_directory(NATIVE)
    with locked(directory):
        programs.compile_all(NATIVE)
    _tidy(directory, SOURCE)


def _clang_tidy_device() -> None:
    qemu.binary(NATIVE)
    _tidy(qemu.build_directory(NATIVE), qemu_source.STABLE.tree / "hw/virtio/virtio-perf")


def _sparse() -> None:
    directory = BUILD / "module/sparse"
    with locked(directory):
        output = kernel.make_module(kernel.get(DEFAULT_KERNEL, X86_64), directory, "C=2")
    # What it finds in the kernel's own headers is not ours to mend.
    findings = [
        line
        for line in output.splitlines()
        if line.startswith(str(directory)) and (" warning: " in line or " error: " in line)
    ]
    if findings or "CHECK" not in output:
        raise RigError("\n".join(findings) or f"sparse did not run:\n{output}")


def _shellcheck() -> None:
    scripts = _sources("scripts .ci", "") + _sources("bench guest tests tools", ".sh", ".bash")
    scripts += ["debian/qemu/build", *_sources("debian", ".postinst", ".prerm", ".postrm")]
    run("shellcheck", *scripts, cwd=SOURCE)


def _ruff() -> None:
    if not RUFF.exists():
        raise Unavailable("Debian has no ruff; install micromamba, and ./dev test fetches it")
    run(RUFF, "check", "--no-cache", "--output-format=concise", cwd=SOURCE)


def _mypy() -> None:
    files = _sources("rig bench tools", ".py")
    run("mypy", f"--cache-dir={BUILD}/mypy-cache", *files, cwd=SOURCE)


LINTERS: dict[str, Callable[[], None]] = {
    "qemu-checkpatch": _qemu_checkpatch,
    "linux-checkpatch": _linux_checkpatch,
    "clang-tidy": _clang_tidy,
    "clang-tidy-device": _clang_tidy_device,
    "sparse": _sparse,
    "shellcheck": _shellcheck,
    "ruff": _ruff,
    "mypy": _mypy,
}


def run_all(tally: Tally, names: list[str]) -> None:
    if unknown := [name for name in names if name not in LINTERS]:
        raise RigError(f"no linter is named {unknown[0]}; there are {', '.join(LINTERS)}")
    for name in names or LINTERS:
        try:
            LINTERS[name]()
        except Unavailable as reason:
            tally.skip(name, str(reason))
        except RigError as error:
            tally.record(name, False, str(error))
        else:
            tally.record(name, True)
