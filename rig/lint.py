# SPDX-License-Identifier: GPL-2.0-or-later
"""Hold each directory to its upstream's manners."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain
from pathlib import Path

from . import debian, kernel, layers, programs, qemu, qemu_source
from .arch import ARCHES, NATIVE, X86_64
from .options import DEFAULT_KERNEL
from .outcome import Tally
from .paths import BUILD, SOURCE, STORE
from .steps import (
    RigError,
    digest,
    files_under,
    locked,
    produce,
    remove_unused,
    run,
    write_if_changed,
)

# buildroot.py installs it, since Debian has no package.
RUFF = STORE / "ruff/bin/ruff"
# An empty file for each check that has passed, named after all that went into it.
PASSED = STORE / "lint-passed"
KEEP_PASSES_SECONDS = 30 * 24 * 3600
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


def _check_each(
    command: list[str], inputs: Mapping[str, object], is_finding: Callable[[str], bool] = bool
) -> None:
    """`inputs` has each file, with whatever else but the command decides its result."""
    PASSED.mkdir(exist_ok=True)

    def findings(file: str) -> list[str]:
        stamp = PASSED / digest(command, file, SOURCE / file, inputs[file])
        if not stamp.exists():
            result = subprocess.run([*command, file], cwd=SOURCE, capture_output=True, text=True)
            lines = (result.stdout + result.stderr).splitlines()
            if result.returncode < 0 or (result.returncode and not lines):
                return [f"{file}: {command[0]} ended with status {result.returncode}"]
            if result.returncode and any(map(is_finding, lines)):
                return list(filter(is_finding, lines))
        stamp.touch()
        return []

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        report = "\n".join(chain.from_iterable(pool.map(findings, inputs)))
    remove_unused(PASSED.iterdir(), KEEP_PASSES_SECONDS)
    if report:
        raise RigError(report)


def _qemu_checkpatch() -> None:
    def is_finding(line: str) -> bool:
        return bool(line) and not (line.startswith("total:") or ADVICE_FOR_QEMU_ONLY.match(line))

    script = qemu_source.STABLE.unpack() / "scripts/checkpatch.pl"
    command = ["perl", str(script), "--no-tree", "--terse", "--color=never", "--file"]
    linter = digest(script, ADVICE_FOR_QEMU_ONLY.pattern)
    _check_each(command, dict.fromkeys(_sources(C_DIRECTORIES, ".c", ".h"), linter), is_finding)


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
    ignored = "LINUX_VERSION_CODE,CONSTANT_COMPARISON,MACRO_ARG_REUSE,MACRO_ARG_PRECEDENCE"
    command += [f"--ignore={ignored}", "--file"]
    files = _sources("guest/virtio_perf", ".c", ".h")
    # TRACE_EVENT() has a layout of its own, which --strict does not know.
    events = [file for file in files if file.endswith("-events.h")]
    others = [file for file in files if file not in events]
    _check_each(command, dict.fromkeys(events, digest(scripts)))
    _check_each([*command, "--strict"], dict.fromkeys(others, digest(scripts)))


def _included_files(database: Path) -> dict[str, list[str]]:
    """By object file: its source, and each header that clang reads for it."""
    scanner = Path("/usr/bin/clang-tidy").resolve().with_name("clang-scan-deps")
    rules = run(scanner, f"--compilation-database={database}").replace("\\\n", " ")
    return {
        target: files.split()
        for target, _, files in (rule.partition(":") for rule in rules.splitlines())
    }


def _tidy(directory: Path, prefix: Path) -> None:
    def is_finding(line: str) -> bool:
        # The notes retrace each path step by step, and bury the findings.
        return ": note: " not in line and not line.startswith(" ")

    # clang-tidy would check a file once for each program that compiles it.
    entries: dict[str, dict[str, str]] = {}
    for entry in json.loads((directory / "compile_commands.json").read_text()):
        file = os.path.normpath(directory / entry["file"])
        if file.startswith(str(prefix)):
            entries.setdefault(file, {**entry, "command": entry["command"] + " -Wno-everything"})
    database = directory / "lint/compile_commands.json"
    write_if_changed(database, json.dumps(list(entries.values())).encode())

    config = SOURCE / ".clang-tidy"
    linter = digest(run("clang-tidy", "--version"), config)
    included = _included_files(database)
    content = cache(lambda name: digest(directory / name))
    inputs = {
        file: [linter, entry["command"], *map(content, included[entry["output"]])]
        for file, entry in sorted(entries.items())
    }
    command = ["clang-tidy", "--quiet", f"--config-file={config}", f"-p={database.parent}"]
    _check_each(command, inputs, is_finding)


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
        output = kernel.make_module(kernel.get(DEFAULT_KERNEL, X86_64), directory, "C=2", "W=1")
    # What it finds in the kernel's own headers is not ours to mend.
    findings = [
        line
        for line in output.splitlines()
        if line.startswith(str(directory)) and (" warning: " in line or " error: " in line)
    ]
    if findings or "CHECK" not in output:
        raise RigError("\n".join(findings) or f"sparse did not run:\n{output}")


def _layers() -> None:
    programs.installed(NATIVE)
    qemu.binary(NATIVE)
    device = layers.compiled_in(
        qemu.build_directory(NATIVE),
        *(qemu_source.STABLE.tree / "hw/virtio" / name for name in ("virtio-perf", "perf-lib")),
    )
    groups = [device, layers.compiled_in(programs.build_directory(NATIVE), SOURCE)]
    for arch in ARCHES.values():
        built = kernel.module(kernel.get(DEFAULT_KERNEL, arch)).parents[1] / "module-source"
        objects = [it.with_suffix(".o") for it in built.rglob("*.c") if ".mod" not in it.suffixes]
        groups.append({str(it.relative_to(built)): it for it in objects if it.exists()})
    faults = [*layers.include_faults(), *layers.graft_faults(device)]
    faults += chain.from_iterable(map(layers.call_faults, groups))
    if faults:
        raise RigError("\n".join(faults))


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
    "layers": _layers,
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
