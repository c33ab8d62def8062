# SPDX-License-Identifier: GPL-2.0-or-later
"""Show the results, for people or for programs."""

from __future__ import annotations

import json
from dataclasses import asdict

from .measure import Cost
from .rows import Row

# For each row and peer, a cost or why there is none.
Results = dict[Row, dict[str, Cost | str]]

UNITS = {"emulated": "emulated instructions", "kvm": "nanoseconds"}
LINE = "  {:<18}{:>13}{:>13}{:>10}{:>10}{:>16}"


def _times_cheaper(peer: str, costs: dict[str, Cost | str]) -> float | None:
    ours, theirs = costs[peer], costs.get("vpmu")
    if not peer.startswith("virtio") or isinstance(ours, str) or not isinstance(theirs, Cost):
        return None
    return theirs.median / ours.median if ours.median > 0 else None


def _exits(count: float | None) -> str:
    # Adding zero turns -0.0 into 0.0.
    return "-" if count is None else f"{round(count, 1) + 0.0:,.1f}"


def as_table(results: Results, host: str) -> str:
    lines = [
        f"Cost added to each operation, in {UNITS[host]}, host and guest together.",
        "",
        LINE.format("", "median", "worst", "exits", "to QEMU", "times cheaper"),
    ]
    for row, costs in results.items():
        lines.append(f"{row.title} ({row.name})")
        for peer, cost in costs.items():
            if isinstance(cost, str):
                lines.append(f"  {peer:<18}failed: {cost.strip().splitlines()[-1]}")
                continue
            ratio = _times_cheaper(peer, costs)
            verdict = "" if ratio is None else f"{ratio:.1f}"
            if peer == "virtio" and verdict:
                verdict += f" (goal {row.goal:g})"
            figures = [f"{round(cost.median):,}", f"{round(cost.worst):,}"]
            line = LINE.format(peer, *figures, _exits(cost.exits), _exits(cost.user_exits), verdict)
            if cost.samples is not None:
                line += f"  {cost.samples:,} samples of {cost.events} events"
            lines.append(line.rstrip())
    return "\n".join(lines)


def _fields(peer: str, costs: dict[str, Cost | str]) -> dict[str, object]:
    cost = costs[peer]
    if isinstance(cost, str):
        return {"error": cost}
    return {**asdict(cost), "times_cheaper": _times_cheaper(peer, costs)}


def as_json(results: Results, host: str, **more: object) -> str:
    rows = [
        {
            "name": row.name,
            "title": row.title,
            "goal": row.goal,
            "peers": {peer: _fields(peer, costs) for peer in costs},
        }
        for row, costs in results.items()
    ]
    return json.dumps({"host": host, "unit": UNITS[host], "rows": rows, **more}, indent=2)
