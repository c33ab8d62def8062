# SPDX-License-Identifier: GPL-2.0-or-later
"""./dev bench: every row on every peer, on one host."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

from bench import chart, interfaces, profiling, report, scale, top, tracing
from bench.measure import Subject
from bench.rows import ROWS, Row

from .. import toolchain
from ..hosts import Host, start_host
from ..steps import RigError, say

# With the PMU that each one's guest has.
PEERS = {"native": None, "vpmu": "vpmu", "virtio": "virtio", "virtio-no-broker": "virtio"}


def _select(names: list[str], patterns: str | None, what: str) -> list[str]:
    wanted = (patterns or "*").split(",")
    for pattern in wanted:
        if not any(fnmatch(name, pattern) for name in names):
            raise RigError(f'no {what} matches "{pattern}"; there are {", ".join(names)}')
    return [name for name in names if any(fnmatch(name, pattern) for pattern in wanted)]


@contextmanager
def _subject(host: Host, peer: str) -> Iterator[Subject]:
    """The broker runs for one peer only: its BPF program would slow the others' exits."""
    pmu = PEERS[peer]
    if pmu is None:
        yield Subject(host, None)
        return
    if peer == "virtio":
        host.start_broker()
    try:
        with host.start_guest(pmu=pmu) as guest:
            yield Subject(host, guest)
    finally:
        host.stop_broker()


def _measure_peer(
    host: Host, peer: str, rows: list[Row], with_exits: bool, results: report.Results
) -> None:
    with _subject(host, peer) as subject:
        for row in rows:
            say(f"measuring {row.name} on {peer}")
            try:
                cost = subject.cost(row)
                if with_exits:
                    subject.add_exits(row, cost)
            except RigError as error:
                say(str(error))
                results[row][peer] = str(error)
            else:
                results[row][peer] = cost


def _show_scale(arguments: argparse.Namespace) -> int:
    results, unit = scale.measure(arguments.host), report.UNITS[arguments.host]
    if arguments.json:
        print(json.dumps({"unit": unit, "series": list(map(asdict, results))}, indent=2))
    else:
        print(scale.as_table(results, unit))
    return 0


def _show_tracing(arguments: argparse.Namespace) -> int:
    figures = tracing.measure()
    print(json.dumps(asdict(figures), indent=2) if arguments.json else tracing.as_table(figures))
    return 0


def _show_profiling(arguments: argparse.Namespace) -> int:
    figures = profiling.measure(arguments.host)
    if arguments.json:
        print(json.dumps({"host": arguments.host, "figures": list(map(asdict, figures))}, indent=2))
    else:
        print(profiling.as_table(figures))
    return 0


def _show_interfaces(arguments: argparse.Namespace) -> int:
    timings = interfaces.measure(_select(interfaces.GROUPS, arguments.rows, "group"))
    if arguments.json:
        print(json.dumps(list(map(asdict, timings)), indent=2))
    else:
        print(interfaces.as_table(timings))
    return 0


def main(arguments: argparse.Namespace) -> int:
    if arguments.interfaces:
        return _show_interfaces(arguments)
    if arguments.scale:
        return _show_scale(arguments)
    if arguments.top:
        shares = top.measure()
        print(json.dumps(shares, indent=2) if arguments.json else top.as_table(shares))
        return 0
    if arguments.tracing:
        return _show_tracing(arguments)
    if arguments.profiling:
        return _show_profiling(arguments)
    if arguments.list:
        print(*(f"{row.name:<18}{row.title}" for row in ROWS), sep="\n")
        print(f"\nPeers: {', '.join(PEERS)}")
        return 0
    names = _select([row.name for row in ROWS], arguments.rows, "row")
    rows = [row for row in ROWS if row.name in names]
    peers = _select(list(PEERS), arguments.peers, "peer")
    if arguments.host == "kvm":
        toolchain.install(["linux-perf"], "perf")

    results: report.Results = {row: {} for row in rows}
    options = {"arch": arguments.arch, "kernel": arguments.host_kernel}
    with start_host(arguments.host, broker=False, **options) as host:
        for peer in peers:
            try:
                _measure_peer(host, peer, rows, not arguments.no_exits, results)
            except RigError as error:
                say(str(error))
                for costs in results.values():
                    costs.setdefault(peer, str(error).splitlines()[0])

    is_whole = arguments.host == "emulated" and not (arguments.rows or arguments.peers)
    traced = tracing.measure() if is_whole else None
    if arguments.json:
        more = {"tracing": asdict(traced)} if traced else {}
        print(report.as_json(results, arguments.host, **more))
    else:
        print(report.as_table(results, arguments.host))
        if traced:
            print(f"\n{tracing.as_table(traced)}")
    if arguments.chart:
        Path(arguments.chart).write_text(chart.as_svg(results, arguments.host))
    failed = any(isinstance(cost, str) for costs in results.values() for cost in costs.values())
    return 1 if failed else 0
