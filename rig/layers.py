# SPDX-License-Identifier: GPL-2.0-or-later
"""Keep the product's folders apart, and its calls going one way.

A folder is a component. Its public header has the folder's own name, and other folders include
no other header of it. docs/architecture.md says what each folder is for.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from .paths import SOURCE
from .steps import files_under, run

# Each folder, and those that it may include. It may also include what those may, and so on.
USES = {
    "include/standard-headers/linux": "",
    "include/uapi": "",
    "lib/base": "",
    "lib/frontend": "",
    "lib/page": "include/standard-headers/linux",
    "lib/perf": "lib/base",
    "lib/config": "lib/base",
    "lib/control": "lib/base",
    "lib/event": "lib/config include/standard-headers/linux",
    "lib/host": "lib/event lib/page lib/perf",
    "lib/policy": "lib/host",
    "lib/broker": "lib/host",
    "lib/device/vm": "lib/frontend lib/policy",
    "lib/device/migration": "lib/host",
    "lib/device/link": "lib/device/vm lib/broker",
    "lib/device/samples": "lib/device/vm lib/device/migration",
    "lib/device/counters": "lib/device/link lib/device/samples",
    "lib/device/trace": "lib/device/link",
    "lib/device/streams": "lib/device/vm",
    "lib/device": "lib/device/counters lib/device/streams lib/device/trace lib/control",
    "lib/agent": "lib/base",
    "lib/service": "lib/agent lib/config include/uapi",
    "lib/ftrace": "lib/service",
    "lib/symbols": "lib/perf",
    "include/hw/virtio": "lib/device",
    "hw/virtio": "include/hw/virtio",
    "guest/agent": "lib/ftrace lib/host lib/symbols",
    "tools/broker": "lib/broker lib/policy",
    "tools/libvirt": "lib/policy",
    "tools/cli/common": "lib/event",
    "tools/cli/guests": "tools/cli/common lib/agent lib/control",
    "tools/cli/doctor": "tools/cli/guests lib/broker",
    "tools/cli/manage": "tools/cli/guests tools/libvirt",
    "tools/cli/monitor": "tools/cli/guests lib/host",
    "tools/cli/profile": "tools/cli/guests lib/host lib/symbols",
    "tools/cli/trace": "tools/cli/guests lib/ftrace",
    "tools/cli": "tools/cli/doctor tools/cli/manage tools/cli/monitor tools/cli/profile"
    " tools/cli/trace",
    "guest/virtio_perf/compat": "",
    "guest/virtio_perf/transport": "guest/virtio_perf/compat include/standard-headers/linux",
    "guest/virtio_perf/offer": "guest/virtio_perf/transport",
    "guest/virtio_perf/trace": "guest/virtio_perf/offer",
    "guest/virtio_perf/cpu": "guest/virtio_perf/trace",
    "guest/virtio_perf/pmu": "guest/virtio_perf/cpu",
    "guest/virtio_perf/agent": "guest/virtio_perf/cpu include/uapi",
    "guest/virtio_perf": "guest/virtio_perf/agent guest/virtio_perf/pmu",
}
ROOTS = "guest hw include lib tools".split()
GENERATED = r"\.(inc|skel\.h)$"
GRAFTED_AS = re.compile(r"^(hw/virtio/)?perf-lib/")


def _reaches(user: str, folder: str) -> bool:
    return any(folder == used or _reaches(used, folder) for used in USES[user].split())


def _may_use(folder: str, user: str) -> bool:
    is_hidden = folder.startswith("lib/device/") and not user.startswith("lib/device")
    return _reaches(user, folder) and not is_hidden


def _find_header(file: Path, name: str) -> Path | None:
    """None for a generated header, or one of QEMU's."""
    name = GRAFTED_AS.sub("", name)
    bases = (file.parent, SOURCE / "lib", SOURCE / "include")
    found = (Path(os.path.normpath(base / name)) for base in bases if (base / name).is_file())
    return next(found, None)


def _folder(file: Path) -> str:
    return str(file.parent.relative_to(SOURCE))


def include_faults() -> Iterator[str]:
    try:
        TopologicalSorter({name: used.split() for name, used in USES.items()}).prepare()
    except CycleError as cycle:
        yield f"USES in rig/layers.py has a circle: {' <- '.join(cycle.args[1])}"
        return
    for file in files_under(*(SOURCE / root for root in ROOTS)):
        if file.suffix not in (".c", ".h"):
            continue
        user, shown = _folder(file), file.relative_to(SOURCE)
        if user not in USES:
            yield f"{shown}: add its folder to USES in rig/layers.py"
            continue
        for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
            header = _find_header(file, name)
            if header is None and not user.endswith("hw/virtio") and not re.search(GENERATED, name):
                yield f"{shown}: {name} is not one of our headers"
            elif header is None or (folder := _folder(header)) == user:
                continue
            elif not _may_use(folder, user):
                yield f"{shown}: {user}/ may not use {folder}/; see USES in rig/layers.py"
            elif header.stem != header.parent.name and not folder.startswith("include/"):
                yield f"{shown}: {name} is private to its folder"


def _calls(objects: dict[str, Path]) -> dict[str, set[str]]:
    """By source file, the others whose functions or variables it uses."""
    owners: dict[str, str] = {}
    needs: dict[str, set[str]] = {source: set() for source in objects}
    for source, path in objects.items():
        for symbol, kind, *_ in map(str.split, run("nm", "-gP", path).splitlines()):
            if kind == "U":
                needs[source].add(symbol)
            else:
                owners[symbol] = source
    return {source: {owners[it] for it in needs[source] if it in owners} for source in objects}


def call_faults(objects: dict[str, Path]) -> Iterator[str]:
    """`objects` has the object file of each source file."""
    if not objects:
        yield "found no object files"
    try:
        TopologicalSorter(_calls(objects)).prepare()
    except CycleError as cycle:
        yield f"these files call each other in a circle: {' <- '.join(cycle.args[1])}"


def graft_faults(objects: dict[str, Path]) -> Iterator[str]:
    """`objects` has QEMU's front end and all that is grafted with it."""
    used = {callee for callees in _calls(objects).values() for callee in callees}
    for source in objects:
        if "/perf-lib/" in source and source not in used:
            yield f"the device does not link {source}; take it out of lib/device-sources.txt"


def compiled_in(directory: Path, *prefixes: Path) -> dict[str, Path]:
    """The objects that a meson build has made of the files whose paths start so."""
    found = {}
    for entry in json.loads((directory / "compile_commands.json").read_text()):
        source = os.path.normpath(directory / entry["file"])
        output = directory / entry["output"]
        is_for_test = entry["output"].startswith(("tests/", "bench/"))
        if source.startswith(tuple(map(str, prefixes))) and output.exists() and not is_for_test:
            found[source] = output
    return found
