# SPDX-License-Identifier: GPL-2.0-or-later
"""Draw each row's cost as a share of the vPMU's."""

from __future__ import annotations

from html import escape

from .measure import Cost
from .report import UNITS, Results

LEFT, BAR, ROW, TOP, RIGHT = 440, 320, 24, 58, 130
TEXT, GREY, BLUE = "#1f2328", "#d0d7de", "#0969da"


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:.0f}" height="14" fill="{colour}"/>'


def as_svg(results: Results, host: str) -> str:
    shapes = [
        _text(12, 22, f"Cost of virtio-perf as a share of KVM's vPMU, in {UNITS[host]}"),
        _bar(LEFT, 32, 14, BLUE),
        _text(LEFT + 20, 44, "virtio-perf"),
        _bar(LEFT + 110, 32, 14, GREY),
        _text(LEFT + 130, 44, "vPMU"),
    ]
    y = TOP
    for row, costs in results.items():
        ours, theirs = costs.get("virtio"), costs.get("vpmu")
        if isinstance(ours, Cost) and isinstance(theirs, Cost) and ours.median > 0:
            share = ours.median / theirs.median
            shapes += [
                _text(LEFT - 10, y + 12, row.title, "end"),
                _bar(LEFT, y, BAR, GREY),
                _bar(LEFT, y, BAR * share, BLUE),
                _text(LEFT + BAR * max(share, 1) + 8, y + 12, f"{1 / share:.3g} times cheaper"),
            ]
            y += ROW
    size = f'width="{LEFT + BAR + RIGHT}" height="{y + 4}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif"'
            f' font-size="12" fill="{TEXT}">',
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
