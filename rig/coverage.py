# SPDX-License-Identifier: GPL-2.0-or-later
"""Which lines of lib/ and hw/ the instrumented programs have run."""

from __future__ import annotations

import io
import json
import os
import subprocess
import tarfile
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from .instrumentation import DIRECTORY
from .machine import Machine
from .outcome import Tally
from .paths import SOURCE
from .qemu_source import STABLE
from .steps import RigError, copy, files_under, remove

PARTS = ("lib", "hw")
# The agent's libraries run in guests, in the system tests, from where no counts come back.
UNMEASURED = ("lib/ftrace/", "lib/service/", "lib/symbols/")
LEAST_PERCENT = 90
FETCHED = DIRECTORY / "fetched"
# Where the compilers found our files, and what they are called in the checkout.
ORIGINS = {
    f"{STABLE.tree}/hw/virtio/perf-lib/": "lib/",
    f"{STABLE.tree}/": "",
    f"{SOURCE}/": "",
}

# By file and by line, whether it ran.
Lines = dict[str, dict[int, bool]]


def forget_counts() -> None:
    remove(FETCHED)
    for counts in DIRECTORY.rglob("*.gcda"):
        counts.unlink()


def fetch_counts(vm: Machine) -> None:
    """Programs in a VM write to the same paths as here."""
    archive = vm.run(["tar", "-C", str(DIRECTORY), "-c", "."]).stdout_bytes
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(FETCHED, filter="data")
    for counts in FETCHED.rglob("*.gcda"):
        notes = counts.with_suffix(".gcno")
        copy(DIRECTORY / notes.relative_to(FETCHED), notes)


def _name_in_checkout(path: str) -> str:
    origin = next((origin for origin in ORIGINS if path.startswith(origin)), None)
    return path if origin is None else ORIGINS[origin] + path.removeprefix(origin)


def _read_lines() -> Lines:
    """A line that several programs have counts as run if one of them ran it."""
    lines: Lines = defaultdict(lambda: defaultdict(bool))
    notes = [file for file in DIRECTORY.rglob("*.gcno") if "meson-private" not in file.parts]
    # It remarks on stderr on each file that no program has run.
    gcov = subprocess.run(["gcov", "--json-format", "--stdout", *notes], capture_output=True)
    if gcov.returncode:
        raise RigError(f"gcov failed:\n{gcov.stderr.decode()[-2000:]}")
    for unit in map(json.loads, gcov.stdout.splitlines()):
        for file in unit["files"]:
            path = os.path.normpath(Path(unit["current_working_directory"], file["file"]))
            for line in file["lines"]:
                lines[_name_in_checkout(path)][line["line_number"]] |= line["count"] > 0
    return lines


def _gaps(lines: dict[int, bool]) -> str:
    runs = [list(numbers) for ran, numbers in groupby(sorted(lines), lines.get) if not ran]
    return " ".join(f"{gap[0]}-{gap[-1]}" if gap[1:] else str(gap[0]) for gap in runs)


def report(tally: Tally) -> None:
    lines = _read_lines()
    for part in PARTS:
        names = [str(file.relative_to(SOURCE)) for file in files_under(SOURCE / part)]
        names = [name for name in names if not name.startswith(UNMEASURED)]
        for name in names:
            if gaps := _gaps(lines[name]):
                print(f"{name}: not run: {gaps}")
        results = [ran for name in names for ran in lines[name].values()]
        unbuilt = [name for name in names if name.endswith(".c") and not lines[name]]
        percent = 100 * sum(results) / max(len(results), 1)
        tally.record(
            f"coverage of {part}/: {percent:.1f}%, {sum(results)} of {len(results)} lines",
            percent >= LEAST_PERCENT and not unbuilt,
            f"not measured: {' '.join(unbuilt)}" if unbuilt else f"it needs {LEAST_PERCENT}%",
        )
